"""Decides which jobs of an utterance or sentence model run next, and in which batch."""

import asyncio
import math
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any

from gateway.executor.fair_share import FairShare, Requester

_MIN_SLACK_SECONDS = 1.0  # before a live job's deadline, from which it is urgent even if jobs are short
_SHORT_REQUEST_SECONDS = 2.0  # of compute, up to which a stream may use an extra worker
_LONG_BATCH_SECONDS = 10.0  # of audio
_DURATION_DECAY = 0.9  # per batch, of the longest recent duration


@dataclass(eq=False, slots=True)
class Job:
    process_batch: Callable[[list[Any]], list[Any]]
    item: Any
    result: asyncio.Future[Any]
    requester: Requester
    is_live: bool
    is_ahead: bool  # its stream sends audio faster than real time
    deadline: float
    batch_share: float
    is_speculative: bool
    dependencies: Sequence[asyncio.Future[Any]]
    audio_seconds: float
    submit_time: float = field(default_factory=lambda: time.monotonic())
    start_time: float = 0.0  # set for the first job of a batch
    is_urgent: bool = False  # at the last decision before it started

    @property
    def is_blocked(self) -> bool:
        return not all(dependency.done() for dependency in self.dependencies)

    @property
    def is_bulk(self) -> bool:
        """Whether it is part of an upload, or of audio that arrives like one."""
        return not self.is_urgent and (self.is_ahead or not self.is_live)

    @property
    def is_due(self) -> bool:
        """Whether a real-time stream needs its result soon."""
        return self.is_urgent and not self.is_ahead

    def can_batch_with(self, other: Job) -> bool:
        """Only urgent jobs are batched across keys, since a batch delays each of its results."""
        names = "process_batch", "is_live", "is_ahead", "is_speculative", "is_urgent"
        return all(getattr(self, name) == getattr(other, name) for name in names) and (
            self.is_urgent or self.requester.key_name == other.requester.key_name
        )


class JobQueue:
    """Live jobs whose deadline is near are urgent, and run earliest first. All others share the rest fairly.

    A running job is not preempted. A job that must not wait for it runs beside it, on an extra worker.
    """

    def __init__(self, worker_count: int, extra_worker_count: int) -> None:
        self.waiting: list[Job] = []
        self.running: list[Job] = []  # the first job of each batch
        self._worker_count, self._extra_worker_count = worker_count, extra_worker_count
        self._fair_share = FairShare()
        self._stream_seconds: dict[int | None, float] = {}  # of compute, for each open stream
        self._longest_seconds = 0.0  # of a recent batch

    @property
    def idle_worker_count(self) -> int:
        waiting_count = sum(not job.result.done() for job in self.waiting)
        return max(self._worker_count - len(self.running) - waiting_count, 0)

    def add_stream(self, stream_id: int) -> None:
        self._fair_share.add_stream(stream_id)
        self._stream_seconds[stream_id] = 0.0

    def remove_stream(self, stream_id: int) -> None:
        self._fair_share.remove_stream(stream_id)
        del self._stream_seconds[stream_id]

    def start_batch(self, *, reserves_worker: bool) -> list[Job]:
        """Return the next batch, which is empty if none may start.

        With `reserves_worker`, bulk jobs run unbatched and leave one worker idle, to bound live latency.
        """
        self.waiting = [job for job in self.waiting if not job.result.done()]
        idle_count = self._worker_count - len(self.running)
        if idle_count + self._extra_worker_count <= 0:
            return []
        jobs = self._sort_runnable_jobs()
        bulk_count = sum(map(self._must_leave_idle_worker, self.running))
        is_bulk_limited = reserves_worker and bulk_count >= max(1, self._worker_count - 1)
        for first in jobs:
            if idle_count > 0 and not (self._must_leave_idle_worker(first) and is_bulk_limited):
                max_size = 1 if first.is_bulk and reserves_worker else math.ceil(len(jobs) / idle_count)
                return self._start_jobs(_fill_batch(first, jobs)[:max_size])
            if self._may_use_extra_worker(first, bulk_count, reserves_worker):
                return self._start_jobs([first])
        return []

    def is_background_work(self, batch: list[Job]) -> bool:
        """Whether `batch` is neither due in real time nor part of a short request."""
        first, is_long = batch[0], sum(job.audio_seconds for job in batch) > _LONG_BATCH_SECONDS
        return not first.is_due and (is_long or not self._is_short_request(first))

    def find_foreground_job(self, key_name: str | None) -> Job | None:
        """Return a running job that is due, or that is part of a short request of another key.

        Return None if `key_name` has no job waiting: a pause in its input would cost it its share.
        """
        jobs = (
            job
            for job in self.running
            if not (job.is_speculative or job.result.done() or self.is_background_work([job]))
            and (job.is_due or job.requester.key_name != key_name)
        )
        waiting_keys = (job.requester.key_name for job in self.waiting if not job.is_due)
        return job if (job := next(jobs, None)) and key_name in waiting_keys else None

    def finish_batch(self, batch: list[Job]) -> float:
        """Return the seconds that `batch` took."""
        first = batch[0]
        seconds = time.monotonic() - first.start_time
        self.running.remove(first)
        if first.is_speculative:
            return seconds
        self._longest_seconds = max(seconds, _DURATION_DECAY * self._longest_seconds)
        competitors = {job.requester for job in (*batch, *self.waiting, *self.running) if not job.is_urgent}
        for job in batch:
            if job.requester.stream_id in self._stream_seconds:
                self._stream_seconds[job.requester.stream_id] += seconds / len(batch)
            if not job.is_urgent:
                self._fair_share.record_compute(job.requester, seconds / len(batch), competitors)
        return seconds

    def _sort_runnable_jobs(self) -> list[Job]:
        # A job that is passed over now must still be on time after one other batch, and one of each stream.
        live_count = len({job.requester for job in self.waiting if job.is_live})
        slack_seconds = _MIN_SLACK_SECONDS + self._longest_seconds * (1 + live_count / self._worker_count)
        latest_deadline = time.monotonic() + slack_seconds
        for job in self.waiting:
            job.is_urgent = job.is_live and (job.is_speculative or job.deadline <= latest_deadline)
        jobs = [job for job in self.waiting if not job.is_blocked]
        ranks = self._fair_share.rank_requesters(
            {job.requester for job in jobs if not job.is_urgent}, [job.requester for job in self.running]
        )
        return sorted(jobs, key=lambda job: (() if job.is_urgent else ranks[job.requester], job.deadline))

    def _must_leave_idle_worker(self, job: Job) -> bool:
        """Without an extra worker, even an urgent job of a stream that is ahead would block a due one."""
        return job.is_bulk or (job.is_ahead and not self._extra_worker_count)

    def _may_use_extra_worker(self, job: Job, bulk_count: int, reserves_worker: bool) -> bool:
        """It serves a real-time job beside bulk work, and a short request beside the work of other keys."""
        if job.is_speculative or not self._extra_worker_count:
            return False
        if job.is_due and any(other.is_bulk or other.is_ahead for other in self.running):
            return True
        if reserves_worker and bulk_count >= max(1, self._worker_count - 1) + self._extra_worker_count:
            return False
        running_keys = {other.requester.key_name for other in self.running}
        return self._is_short_request(job) and job.requester.key_name not in running_keys

    def _is_short_request(self, job: Job) -> bool:
        return self._stream_seconds.get(job.requester.stream_id, math.inf) < _SHORT_REQUEST_SECONDS

    def _start_jobs(self, batch: list[Job]) -> list[Job]:
        self.waiting = [job for job in self.waiting if job not in batch]
        batch[0].start_time = time.monotonic()
        self.running.append(batch[0])
        return batch


def _fill_batch(first: Job, jobs: list[Job]) -> list[Job]:
    batch, total_share = [first], first.batch_share
    for job in jobs:
        if job is not first and first.can_batch_with(job) and total_share + job.batch_share <= 1 + 1e-9:
            batch.append(job)
            total_share += job.batch_share
    return batch
