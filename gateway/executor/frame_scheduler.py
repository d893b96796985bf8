"""The scheduler for frame models and scripts. Each iteration steps the streams that have a frame."""

import asyncio
import heapq
import itertools
import math
import time
from collections import Counter, deque
from collections.abc import Sequence
from typing import Any

from gateway.engines.base import EngineStream, FrameEngine, PolledFrameEngine, StepError
from gateway.executor.capacity import StepCapacityEstimator
from gateway.executor.scheduler import ExecutorStream, Scheduler
from gateway.ipc.messages import CONTROL_STREAM_ID, StepStats
from gateway.ipc.transport import IpcConnection
from gateway.streams import FRAME_SECONDS, Audio, RpcRequest
from gateway.utils.asyncio_utils import wait_for_event

# A failed step ends its streams. After this many in a row, the process exits and is restarted.
_MAX_CONSECUTIVE_FAILURES = 5


class FrameScheduler[State](Scheduler):
    _engine: FrameEngine[State]

    def __init__(
        self,
        module_name: str,
        engine: FrameEngine[State],
        connection: IpcConnection,
        *,
        slot_count: int,
        max_load: float,
    ) -> None:
        super().__init__(module_name, engine, connection)
        self._estimator = StepCapacityEstimator(math.inf if engine.fixed_cost else max_load)
        self._estimator.profile_engine(engine.profile_step, slot_count)
        self._slot_count = slot_count
        # A heap. The lowest is used first, so that the memory pages of unused slots are never touched.
        self._free_slots = list(range(slot_count))
        self._assignments: dict[ExecutorStream, tuple[int, State]] = {}  # the slot and the engine's state
        # The streams to poll with prepare_step(): those with a message since the last poll, or ready at it.
        self._ready_candidates: dict[ExecutorStream, None] = {}
        self._lifecycle_changes: deque[ExecutorStream] = deque()  # opened or ended since the last step
        self._rpc_requests: deque[tuple[int, RpcRequest[Any]]] = deque()
        self._key_turns: dict[str | None, int] = {}  # the last turn of each API key
        self._turn_numbers = itertools.count()
        self._wakeup_event = asyncio.Event()
        self._consecutive_failures = 0
        self._counter_increments: Counter[str] = Counter()  # not reported yet

    @property
    def capacity(self) -> float:
        return self._estimator.capacity

    def on_message(self, stream_id: int, message: Any) -> None:
        if type(message) is Audio and (stream := self._streams.get(stream_id)):  # skips the class patterns
            stream.on_message(message)
        else:
            super().on_message(stream_id, message)
            stream = self._streams.get(stream_id)
        if stream:
            self._ready_candidates[stream] = None
        self._wakeup_event.set()

    def run(self, loop: asyncio.AbstractEventLoop) -> None:
        # The event loop runs only between steps, so engine code may start a loop of its own.
        self._connection.closed.add_done_callback(lambda _: self._wakeup_event.set())
        timeout: float | None = None
        while not self._connection.closed.done() and self._consecutive_failures < _MAX_CONSECUTIVE_FAILURES:
            loop.run_until_complete(self._exchange_messages(timeout))
            timeout = self.run_iteration()
        loop.run_until_complete(self._connection.drain())

    def run_iteration(self) -> float | None:
        """Run at most one step and one RPC request. Return the seconds to wait for input; None: no limit."""
        self._apply_lifecycle_changes()
        batch = self._schedule_batch()
        if batch or self._get_poll_timeout() is not None:
            self._run_step(batch)
        if self._rpc_requests:
            stream_id, request = self._rpc_requests.popleft()
            self._connection.send_nowait(stream_id, self._execute_rpc(request))
        timeout = self._get_poll_timeout()
        return 0 if self._rpc_requests or self._lifecycle_changes or (batch and timeout is None) else timeout

    def _on_stream_opened(self, stream: ExecutorStream) -> None:
        self._lifecycle_changes.append(stream)

    def _on_stream_closed(self, stream: ExecutorStream) -> None:
        self._lifecycle_changes.append(stream)

    def _on_rpc_request(self, stream_id: int, request: RpcRequest[Any]) -> None:
        self._rpc_requests.append((stream_id, request))

    def _get_poll_timeout(self) -> float | None:
        return self._engine.get_poll_timeout() if isinstance(self._engine, PolledFrameEngine) else None

    async def _exchange_messages(self, timeout_seconds: float | None) -> None:
        self._wakeup_event.clear()
        if timeout_seconds != 0:
            await wait_for_event(self._wakeup_event, timeout_seconds)
        await self._connection.drain()

    def _apply_lifecycle_changes(self) -> None:
        # In order, because the supervisor admits a stream only after the previous one in its slot has ended.
        while self._lifecycle_changes:
            stream = self._lifecycle_changes.popleft()
            try:
                if not stream.is_ended:
                    slot = self._free_slots[0]
                    self._assignments[stream] = slot, self._engine.open_stream(stream, slot)
                    heapq.heappop(self._free_slots)
                elif stream in self._assignments:
                    slot, state = self._assignments.pop(stream)
                    heapq.heappush(self._free_slots, slot)
                    self._engine.close_stream(state)
                    if not self._assignments:  # no step would correct an estimate that is too low
                        self._estimator.discard_slowdown()
                        self._send_capacity()
            except Exception as error:
                stream.end(self._sanitize_error(error))

    def _schedule_batch(self) -> list[ExecutorStream]:
        ready = [stream for stream in self._ready_candidates if self._prepare_step(stream)]
        self._ready_candidates = dict.fromkeys(ready)
        has_live_streams = any(stream.options.live for stream in self._assignments)
        if not has_live_streams and len({stream.options.key_name for stream in ready}) < 2:
            return ready
        # Uploads, and live streams that are ahead of real time, take turns on the capacity that is left.
        batch = [stream for stream in ready if stream.is_real_time]
        others = [stream for stream in ready if not stream.is_real_time] if len(batch) < len(ready) else []
        free_count = max(int(min(max(self.capacity, 1), self._slot_count)) - len(batch), 0)
        others = self._interleave_keys(others) if len(others) > free_count else others
        for stream in others[:free_count]:
            self._ready_candidates[stream] = self._ready_candidates.pop(stream)
            self._key_turns[stream.options.key_name] = next(self._turn_numbers)
        for stream in others[free_count:]:
            stream.lead.add_audio(0)
        batch += others[:free_count]
        for stream in batch:
            stream.lead.add_audio(FRAME_SECONDS)
        return batch

    def _interleave_keys(self, streams: list[ExecutorStream]) -> list[ExecutorStream]:
        """Take one stream from each key in turn, starting with the key that was served longest ago."""
        stream_counts: Counter[str | None] = Counter()
        ranks = {}
        for stream in streams:
            stream_counts[key_name := stream.options.key_name] += 1
            ranks[stream] = stream_counts[key_name], self._key_turns.get(key_name, -1)
        return sorted(streams, key=ranks.__getitem__)

    def _prepare_step(self, stream: ExecutorStream) -> bool:
        if stream.is_ended or not stream.is_writable:
            return False
        try:
            return self._engine.prepare_step(self._assignments[stream][1]) and not stream.is_ended
        except Exception as error:
            stream.end(self._sanitize_error(error))
            return False

    def _run_step(self, batch: list[ExecutorStream]) -> None:
        engine, start_time = self._engine, time.perf_counter()
        try:
            increments = engine.step([self._assignments[stream][1] for stream in batch])
        except StepError as error:
            self._fail_streams(error.streams, error.__cause__ or error, error.is_client_error)
        except Exception as error:
            self._fail_streams(batch, error, is_client_error=False)
        else:
            seconds = time.perf_counter() - start_time
            self._counter_increments.update(increments or ())
            if (
                batch_size := engine.advanced_slot_count
                if isinstance(engine, PolledFrameEngine)
                else len(batch)
            ):
                self._consecutive_failures = 0
                self._estimator.record_step(batch_size, seconds)
                stats = StepStats(seconds, self.capacity, dict(self._counter_increments))
                self._connection.send_nowait(CONTROL_STREAM_ID, stats)
                self._counter_increments.clear()

    def _fail_streams(
        self, streams: Sequence[EngineStream], error: BaseException, is_client_error: bool
    ) -> None:
        self._consecutive_failures += not is_client_error
        client_error = self._sanitize_error(error)
        for stream in streams:
            stream.end(client_error)
