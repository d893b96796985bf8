"""Shares one engine's idle workers among the partial decodes of its streams, and preempts those decodes."""

import asyncio
import math
import time
from collections.abc import Callable
from dataclasses import dataclass
from functools import cache, partial

from gateway.engines.base import OfflineSttEngine, Utterance
from gateway.executor.job_scheduler import JobScheduler
from gateway.streams import TranscriptSegment

_TARGET_BATCH_SECONDS = 0.1  # of compute; a larger batch would delay all of its results

type SegmentsFuture = asyncio.Future[list[TranscriptSegment]]
# Called when the decode starts, so that it has the latest audio. It receives the future of the result.
type UtteranceFactory = Callable[[SegmentsFuture], Utterance]


@dataclass(frozen=True, slots=True)
class _Request:
    audio_seconds: float
    is_first: bool


class PartialScheduler:
    """Serves the first decode of each utterance, and then the other requests, in order of arrival."""

    def __init__(self, engine: OfflineSttEngine, scheduler: JobScheduler) -> None:
        self._engine, self._scheduler = engine, scheduler
        self._requests: dict[UtteranceFactory, _Request] = {}
        self._preemptible: set[SegmentsFuture] = set()
        self._running_batch_count = 0  # includes cancelled batches that still occupy a worker
        self._max_audio_seconds = 0.0  # of a batch, at the speed of the previous batch

    def request_decode(self, factory: UtteranceFactory, audio_seconds: float, *, is_first: bool) -> None:
        """A repeated request for `factory` keeps its position in the queue."""
        self._requests[factory] = _Request(audio_seconds, is_first)
        self._start_batches()

    def cancel_request(self, factory: UtteranceFactory) -> None:
        self._requests.pop(factory, None)

    def mark_preemptible(self, result: SegmentsFuture) -> None:
        if not result.done() and result not in self._preemptible:
            self._preemptible.add(result)
            result.add_done_callback(self._preemptible.discard)

    def unmark_preemptible(self, result: SegmentsFuture) -> None:
        self._preemptible.discard(result)

    def reclaim_worker(self) -> bool:
        """Cancel all preemptible jobs if no worker is idle. Return whether a worker is idle or released."""
        if self._scheduler.idle_worker_count:
            return True
        cancelled = [result for result in self._preemptible if result.cancel()]
        return bool(cancelled or self._running_batch_count)

    def _start_batches(self) -> None:
        # Half of the workers stay idle, because not every engine can abort a job.
        while self._requests and self._scheduler.idle_worker_count > self._engine.worker_count // 2:
            factories, audio_seconds = self._take_batch()
            results: list[SegmentsFuture] = [asyncio.Future() for _ in factories]
            utterances = [factory(result) for factory, result in zip(factories, results, strict=True)]
            for result in results:
                self.mark_preemptible(result)
            self._running_batch_count += 1
            self._scheduler.submit_call(
                partial(self._engine.transcribe, utterances),
                is_live=True,
                deadline=math.inf,
                is_speculative=True,
            ).add_done_callback(partial(self._finish_batch, results, audio_seconds, time.monotonic()))

    def _take_batch(self) -> tuple[list[UtteranceFactory], float]:
        """Return the next requests, and the total duration of their audio."""
        queue = sorted(self._requests, key=lambda factory: not self._requests[factory].is_first)
        max_seconds = min(self._max_audio_seconds, self._engine.max_batch_seconds)
        factories: list[UtteranceFactory] = []
        audio_seconds = 0.0
        for factory in queue[: self._engine.max_batch_size]:
            if factories and audio_seconds + self._requests[factory].audio_seconds > max_seconds:
                break
            factories.append(factory)
            audio_seconds += self._requests.pop(factory).audio_seconds
        return factories, audio_seconds

    def _finish_batch(
        self,
        results: list[SegmentsFuture],
        audio_seconds: float,
        start_time: float,
        batch: asyncio.Future[list[list[TranscriptSegment]]],
    ) -> None:
        self._running_batch_count -= 1
        has_failed = batch.exception() is not None  # if the error persists, the final decode reports it
        if not has_failed and not any(result.cancelled() for result in results):
            speed = audio_seconds / max(time.monotonic() - start_time, 1e-3)
            self._max_audio_seconds = speed * _TARGET_BATCH_SECONDS
        for index, result in enumerate(results):
            if not result.cancelled():
                result.set_result([] if has_failed else batch.result()[index])
        self._start_batches()


@cache
def get_partial_scheduler(engine: OfflineSttEngine, scheduler: JobScheduler) -> PartialScheduler:
    """Return the instance that all streams of `scheduler` share."""
    return PartialScheduler(engine, scheduler)
