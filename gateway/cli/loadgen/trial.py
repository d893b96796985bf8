"""A trial runs a fixed number of real-time streams, and passes if they meet the latency limits."""

import asyncio
import time
from collections.abc import Awaitable, Callable, Sequence
from contextlib import AbstractContextManager, AsyncExitStack, nullcontext
from dataclasses import dataclass

import numpy as np

from gateway.client import Busy, Lost
from gateway.streams import FRAME_SECONDS

_MAX_FRAME_LATENCY_SECONDS = 0.16  # at the 99th percentile
MAX_FINAL_WORD_LATENCY_SECONDS = 2.0
_MAX_LATENCY_GROWTH_SECONDS = 0.04  # of the median, from the first third of a trial to the last
_DRAIN_TIMEOUT_SECONDS = 1.0  # for the responses to the last frames
_PROBE_SECONDS = 8.0

type Meter = AbstractContextManager[None]  # entered while frames are being sent


@dataclass(frozen=True)
class TrialResult:
    """The field names are the keys of the JSON that `gateway bench` prints."""

    streams: int
    seconds: float
    failure: str | None  # None if the trial passed
    latency_ms: dict[str, float]  # by percentile
    final_word_ms: float | None  # the maximum, measured from the end of speech
    generator_load: float  # as a fraction of one core; near 1, the load generator is the bottleneck


class Trial:
    """A workload opens its connections on `exit_stack`, sets `expected_responses` and records latencies."""

    def __init__(
        self, stream_count: int, seconds: float, exit_stack: AsyncExitStack, meter: Meter | None
    ) -> None:
        self.stream_count = stream_count
        self.frame_count = round(seconds / FRAME_SECONDS)
        self.exit_stack = exit_stack
        self.expected_responses = 0
        self.latencies: list[float] = []
        self.final_word_latencies: list[float] = []
        self.failure_reason: str | None = None
        self._meter = meter or nullcontext()
        self._start_time = time.perf_counter()
        self._late_count = 0

    def get_send_time(self, phase: float, frame_index: int) -> float:
        """Return a frame's scheduled time. Latency is measured from it, to avoid coordinated omission."""
        return self._start_time + (phase + frame_index) * FRAME_SECONDS

    def record_response(self, scheduled_time: float) -> None:
        self.latencies.append(latency := time.perf_counter() - scheduled_time)
        if latency > _MAX_FRAME_LATENCY_SECONDS:
            self._late_count += 1
            if self._late_count > self.expected_responses / 100:
                self.record_failure(self._describe_late_responses(missing_count=0))

    def record_final_word(self, latency: float) -> None:
        self.final_word_latencies.append(latency)
        if latency > MAX_FINAL_WORD_LATENCY_SECONDS:
            self.record_failure(
                f"a final word took {latency:.2f} s; the limit is {MAX_FINAL_WORD_LATENCY_SECONDS:g} s"
            )

    def record_failure(self, reason: str) -> None:
        self.failure_reason = self.failure_reason or reason

    async def send_frames(self, senders: Sequence[Callable[[int], None]]) -> None:
        """Call each sender with each frame index, in real time. Sender i of n has the phase i / n."""
        with self._meter:
            self._start_time = time.perf_counter() + 0.1
            for frame_index in range(self.frame_count):
                for index, send_frame in enumerate(senders):
                    delay = self.get_send_time(index / len(senders), frame_index) - time.perf_counter()
                    if delay > 0 or not index % 64:  # when behind schedule, still let responses be read
                        await asyncio.sleep(max(delay, 0.001) if delay > 0 else 0)
                    send_frame(frame_index)
                if self.failure_reason:
                    return
            await self.wait_until(
                lambda: len(self.latencies) >= self.expected_responses, _DRAIN_TIMEOUT_SECONDS
            )

    async def wait_until(self, condition: Callable[[], bool], timeout_seconds: float) -> None:
        """Also return, without an error, at the timeout or once the trial has failed."""
        deadline = time.perf_counter() + timeout_seconds
        while not (self.failure_reason or condition()) and time.perf_counter() < deadline:  # noqa: ASYNC110
            await asyncio.sleep(0.02)

    def check_totals(self) -> None:
        """Apply the limits that need the whole trial: missing responses and latency growth."""
        latencies, third = self.latencies, len(self.latencies) // 3
        missing_count = self.expected_responses - len(latencies)
        if self._late_count + missing_count > self.expected_responses / 100 or not third:
            self.record_failure(self._describe_late_responses(missing_count))
        elif (
            growth := np.median(latencies[-third:]) - np.median(latencies[:third])
        ) > _MAX_LATENCY_GROWTH_SECONDS:
            self.record_failure(
                f"median latency grew by {growth * 1000:.0f} ms; "
                f"the limit is {_MAX_LATENCY_GROWTH_SECONDS * 1000:.0f} ms"
            )

    def _describe_late_responses(self, missing_count: int) -> str:
        return (
            f"of {self.expected_responses} responses, {self._late_count} took over "
            f"{_MAX_FRAME_LATENCY_SECONDS * 1000:.0f} ms and {missing_count} were missing; "
            f"the limit is 1%, and the slowest took {max(self.latencies, default=0) * 1000:.0f} ms"
        )


type Workload = Callable[[Trial], Awaitable[None]]


async def run_trial(
    workload: Workload, stream_count: int, seconds: float, meter: Meter | None = None
) -> TrialResult:
    async with AsyncExitStack() as exit_stack:
        trial = Trial(stream_count, seconds, exit_stack, meter)
        start_cpu_time, start_time = time.process_time(), time.perf_counter()
        try:
            await workload(trial)
        except (Busy, Lost) as error:
            trial.record_failure(f"rejected: {error}")
        cpu_load = (time.process_time() - start_cpu_time) / (time.perf_counter() - start_time)
        trial.check_totals()
        failure_reason = trial.failure_reason  # read now, because closing the connections records a failure
    latency_ms = {
        f"p{percentile}": round(1000 * float(np.percentile(trial.latencies, percentile)), 1)
        for percentile in ((50, 95, 99) if trial.latencies else ())
    }
    final_word_ms = round(1000 * max(trial.final_word_latencies)) if trial.final_word_latencies else None
    return TrialResult(stream_count, seconds, failure_reason, latency_ms, final_word_ms, round(cpu_load, 2))


async def find_max_streams(
    run_attempt: Callable[[int, float], Awaitable[TrialResult]],
    *,
    seconds: float,
    initial_streams: int,
    max_streams: int,
) -> TrialResult | None:
    """Return the passing trial of `seconds` with the most streams, or None if one stream fails.

    Short probes double the stream count and then bisect it to within 10%. Full trials step down from there.
    """
    max_passed, min_failed, stream_count = 0, max_streams + 1, min(initial_streams, max_streams)
    while min_failed - max_passed > max(1, max_passed // 10):
        if (await run_attempt(stream_count, min(_PROBE_SECONDS, seconds))).failure:
            min_failed = stream_count
        else:
            max_passed = stream_count
        stream_count = (
            min(2 * max_passed, max_streams) if min_failed > max_streams else (max_passed + min_failed) // 2
        )
    stream_count = max_passed
    while stream_count:
        if not (result := await run_attempt(stream_count, seconds)).failure:
            return result
        stream_count -= max(1, stream_count // 8)
    return None
