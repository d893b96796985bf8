"""The scheduler for utterance and sentence models.

Each stream runs an adapter coroutine that submits jobs to worker threads, so the event loop stays free for
the VAD and for frame events.
"""

import asyncio
import time
from collections import defaultdict
from collections.abc import Awaitable, Callable, Sequence
from concurrent.futures import Executor
from contextlib import nullcontext
from typing import Any

from gateway.engines.base import Engine
from gateway.executor.capacity import JobCapacityEstimator
from gateway.executor.fair_share import Requester
from gateway.executor.job_queue import Job, JobQueue
from gateway.executor.scheduler import ExecutorStream, Scheduler
from gateway.ipc.messages import CONTROL_STREAM_ID, StepStats
from gateway.ipc.transport import IpcConnection
from gateway.streams import RpcRequest

type StreamAdapter = Callable[[Any, JobScheduler, ExecutorStream], Awaitable[None]]

_IDLE_SECONDS = 10.0  # without live work, after which a lowered capacity estimate is discarded


def _call_each[T](functions: list[Callable[[], T]]) -> list[T]:
    return [function() for function in functions]


class JobScheduler(Scheduler):
    def __init__(
        self,
        module_name: str,
        engine: Engine,
        connection: IpcConnection,
        *,
        adapter: StreamAdapter | None,
        thread_pool: Executor,
        max_load: float,
        background_pool: Executor | None = None,
        release_memory: Callable[[], None] = lambda: None,
    ) -> None:
        """`adapter` is None for an engine that serves only RPC requests.

        `background_pool` runs long work that is not due, at a priority that leaves the cores to other work.
        `release_memory` is called once no stream has been open for `_IDLE_SECONDS`.
        """
        super().__init__(module_name, engine, connection)
        self.estimator = JobCapacityEstimator(max_load, engine.worker_count, engine.expected_cost)
        self._adapter = adapter
        self._thread_pool, self._background_pool = thread_pool, background_pool or thread_pool
        self._input_locks: defaultdict[str | None, asyncio.Lock] = defaultdict(asyncio.Lock)
        self._adapter_tasks: dict[int, asyncio.Task[None]] = {}
        self._queue = JobQueue(engine.worker_count, engine.extra_worker_count)
        self._idle_timer: asyncio.TimerHandle | None = None
        self._release_memory = release_memory
        self._release_timer: asyncio.TimerHandle | None = None
        self._batch_tasks: set[asyncio.Task[None]] = set()

    @property
    def capacity(self) -> float:
        return self.estimator.capacity

    @property
    def idle_worker_count(self) -> int:
        return self._queue.idle_worker_count

    @property
    def has_real_time_streams(self) -> bool:
        return any(stream.is_real_time for stream in self._streams.values())

    def run(self, loop: asyncio.AbstractEventLoop) -> None:
        loop.run_until_complete(self._connection.closed)

    def submit[T, R](
        self,
        process_batch: Callable[[list[T]], list[R]],
        item: T,
        *,
        is_live: bool,
        deadline: float,
        stream: ExecutorStream | None = None,
        audio_seconds: float = 0.0,
        batch_share: float = 1.0,
        is_speculative: bool = False,
        dependencies: Sequence[asyncio.Future[Any]] = (),
    ) -> asyncio.Future[R]:
        """Queue `item` for `process_batch`. `JobQueue` describes the order, in which `stream` takes turns.

        `audio_seconds` is the duration of `item`, if known. `batch_share` is the fraction of a call it fills.
        A speculative job would not run under load, so it does not count as load. A job starts once its
        `dependencies` are done. Cancelling the returned future removes a job that has not started.
        """
        loop = asyncio.get_running_loop()
        result = loop.create_future()
        requester = Requester(stream.options.key_name, stream.id) if stream else Requester()
        is_ahead = bool(stream and stream.lead.is_ahead)
        self._queue.waiting.append(
            Job(
                process_batch,
                item,
                result,
                requester,
                is_live,
                is_ahead,
                deadline,
                batch_share,
                is_speculative,
                dependencies,
                audio_seconds,
            )
        )
        loop.call_soon(self._schedule_jobs)
        return result

    def submit_call[R](
        self,
        function: Callable[[], R],
        *,
        is_live: bool,
        deadline: float,
        stream: ExecutorStream | None = None,
        is_speculative: bool = False,
    ) -> asyncio.Future[R]:
        """Queue a job that is never batched."""
        return self.submit(
            _call_each,
            function,
            is_live=is_live,
            deadline=deadline,
            stream=stream,
            is_speculative=is_speculative,
        )

    async def yield_turn(self, stream: ExecutorStream) -> None:
        """Let other streams use the event loop. Of one key's uploads, one resumes in each iteration.

        The VAD of a bulk stream would take a core from a job in the foreground, so it waits for that job.
        """
        key_name = stream.options.key_name
        async with nullcontext() if stream.options.live else self._input_locks[key_name]:
            if not stream.is_real_time and (job := self._queue.find_foreground_job(key_name)):
                start_time = time.monotonic()
                await asyncio.wait([job.result])
                stream.lead.exclude_time(time.monotonic() - start_time)
            await asyncio.sleep(0)

    def _on_stream_opened(self, stream: ExecutorStream) -> None:
        if self._release_timer:
            self._release_timer.cancel()
        self._queue.add_stream(stream.id)
        self._adapter_tasks[stream.id] = asyncio.create_task(self._serve_stream(stream))

    def _on_stream_closed(self, stream: ExecutorStream) -> None:
        self._queue.remove_stream(stream.id)
        self._adapter_tasks.pop(stream.id).cancel()
        asyncio.get_running_loop().call_soon(self._schedule_jobs)  # a worker may have been reserved for it
        if not self._streams:
            self._release_timer = asyncio.get_running_loop().call_later(_IDLE_SECONDS, self._release_memory)

    def _on_rpc_request(self, stream_id: int, request: RpcRequest[Any]) -> None:
        future = self.submit_call(
            lambda: self._execute_rpc(request), is_live=False, deadline=time.monotonic()
        )
        future.add_done_callback(lambda _: self._connection.send_nowait(stream_id, future.result()))

    def _get_busy_seconds(self) -> float:
        now = time.monotonic()
        return now - min((job.start_time for job in self._queue.running), default=now)

    async def _serve_stream(self, stream: ExecutorStream) -> None:
        assert self._adapter, "this engine serves only RPC requests"
        try:
            await self._adapter(self._engine, self, stream)
        except* Exception as errors:
            stream.end(self._sanitize_error(errors.exceptions[0]))
        stream.end()

    def _schedule_jobs(self) -> None:
        has_real_time_streams = self.has_real_time_streams
        while batch := self._queue.start_batch(reserves_worker=has_real_time_streams):
            task = asyncio.create_task(self._run_batch(batch))
            self._batch_tasks.add(task)
            task.add_done_callback(self._batch_tasks.discard)

    def _check_idleness(self) -> None:
        """An estimate that rejects streams gets few measurements, so it could otherwise stay low."""
        self._idle_timer = None
        if self._queue.running or time.monotonic() - self.estimator.last_record_time < _IDLE_SECONDS:
            self._start_idle_timer()
        else:
            self.estimator.discard_slowdown()
            self._send_capacity()

    def _start_idle_timer(self) -> None:
        if not self._idle_timer:
            self._idle_timer = asyncio.get_running_loop().call_later(_IDLE_SECONDS / 2, self._check_idleness)

    async def _run_batch(self, batch: list[Job]) -> None:
        first, loop = batch[0], asyncio.get_running_loop()
        try:
            items = [job.item for job in batch]
            pool = self._background_pool if self._queue.is_background_work(batch) else self._thread_pool
            results = await loop.run_in_executor(pool, first.process_batch, items)
            for job, result in zip(batch, results, strict=True):
                if not job.result.done():
                    job.result.set_result(result)
        except Exception as error:
            if len(batch) > 1:  # retry each job alone, so that only the faulty one fails
                for job in batch:
                    job.batch_share = 1.0
                self._queue.waiting += batch
            elif not first.result.done():
                first.result.set_exception(error)
        seconds = self._queue.finish_batch(batch)
        waits = [first.start_time - job.submit_time for job in batch if not job.is_speculative]
        if first.is_live and not (first.is_speculative or first.is_ahead):
            self.estimator.record_compute(seconds)
            self._start_idle_timer()
        self._connection.send_nowait(CONTROL_STREAM_ID, StepStats(seconds, self.capacity, wait_seconds=waits))
        # Deferred, so that the adapters that just resumed first submit their next, maybe more urgent, job.
        loop.call_soon(self._schedule_jobs)
