"""Estimates from measured times how many live streams an engine can serve in real time."""

import math
import time
import timeit
from collections.abc import Callable
from functools import partial

from gateway.streams import FRAME_SECONDS

# A step or job counts for at most this many times the usual duration. The rest is a stall, not its cost.
_MAX_SLOWDOWN = 4


class StepCapacityEstimator:
    """Fits step time = intercept + slope x batch size to recent steps.

    Utilization is a poor signal: streams that arrive out of phase keep an engine busy with small batches
    long before it reaches its capacity.
    """

    _SMOOTHING = 0.02  # the weight of the newest step
    _MIN_STEP_COUNT = 8  # before the fit is used
    _CEILING_RISE_RATE = 0.0005  # per step, towards a higher fit

    def __init__(self, max_load: float) -> None:
        self._budget_seconds = FRAME_SECONDS * max_load
        self._step_count = 0
        self._mean_batch_size = self._mean_seconds = self._variance = self._covariance = 0.0
        self._slope_ratio = 0.25  # marginal over mean time per stream; assumed until the batch size varies
        # Step time grows with KV cache length, so a fit on new streams overestimates. _ceiling caps it.
        self.capacity = self._ceiling = self._profiled_capacity = math.inf

    def profile_engine(self, profile_step: Callable[[int], None], slot_count: int) -> None:
        """Set the initial estimate. After a restart, all clients reconnect before any step is measured."""
        timed_sizes: set[int] = set()

        def time_step(batch_size: int, repeat_count: int) -> float:
            timed_sizes.add(batch_size)
            # CPU time, because other modules are loading on the same cores.
            step = partial(profile_step, batch_size)
            return min(timeit.repeat(step, timer=time.thread_time, number=1, repeat=repeat_count))

        batch_size = 0
        while batch_size < slot_count:
            increment = min(max(batch_size, 1), 64, slot_count - batch_size)  # reaches each CUDA graph size
            next_size = batch_size + increment
            # The first run of a size also compiles its kernels, so a slow one is repeated.
            if (
                time_step(next_size, 1) > self._budget_seconds
                and (seconds := time_step(next_size, 2)) > self._budget_seconds
            ):
                previous_seconds = min(time_step(batch_size, 2), self._budget_seconds) if batch_size else 0.0
                fraction = (self._budget_seconds - previous_seconds) / (seconds - previous_seconds)
                self.capacity = self._ceiling = self._profiled_capacity = batch_size + increment * fraction
                break
            batch_size = next_size
        # oneDNN compiles kernels for each batch size, which can take as long as a frame lasts.
        for batch_size in range(1, int(min(1.25 * self.capacity, slot_count, 64)) + 1):
            if batch_size not in timed_sizes:
                profile_step(batch_size)

    def record_step(self, batch_size: int, seconds: float) -> None:
        seconds = min(seconds, _MAX_SLOWDOWN * max(self._mean_seconds, FRAME_SECONDS))
        self._step_count += 1
        weight = max(self._SMOOTHING, 1 / self._step_count)
        size_delta, time_delta = batch_size - self._mean_batch_size, seconds - self._mean_seconds
        self._mean_batch_size += weight * size_delta
        self._mean_seconds += weight * time_delta
        self._variance = (1 - weight) * (self._variance + weight * size_delta**2)
        self._covariance = (1 - weight) * (self._covariance + weight * size_delta * time_delta)
        if self._step_count >= self._MIN_STEP_COUNT:
            seconds_per_stream = self._mean_seconds / self._mean_batch_size
            if self._variance > 0.2:
                self._slope_ratio = min(
                    max(self._covariance / self._variance / seconds_per_stream, 0.05), 1.0
                )
            slope = self._slope_ratio * seconds_per_stream
            fit = self._mean_batch_size + (self._budget_seconds - self._mean_seconds) / slope
            self._ceiling += self._CEILING_RISE_RATE * min(max(fit - self._ceiling, 0), self._ceiling)
            self.capacity = min(fit, self._ceiling)

    def discard_slowdown(self) -> None:
        """Return to the profiled estimate, if the measured one is lower."""
        if self.capacity < self._profiled_capacity:
            self.capacity = self._ceiling = self._profiled_capacity
            self._step_count = 0  # the next step then replaces the means


class JobCapacityEstimator:
    """Compares the compute time of live streams with the duration of their audio."""

    _WINDOW_SECONDS = 120.0  # of audio
    _MIN_AUDIO_SECONDS = 10.0  # before the measured cost replaces `expected_cost`
    _TYPICAL_JOB_SECONDS = 5.0  # of audio
    _MIN_STALL_SECONDS = 1.0
    _DURATION_DECAY = 0.98  # per job, of the longest recent duration

    def __init__(self, max_load: float, worker_count: int, expected_cost: float) -> None:
        self._expected_cost = expected_cost
        self._budget = max_load * worker_count  # compute seconds per second
        self._compute_seconds = self._audio_seconds = 0.0
        self._longest_job_seconds = expected_cost * self._TYPICAL_JOB_SECONDS or math.inf
        self.last_record_time = 0.0

    def discard_slowdown(self) -> None:
        """Return to `expected_cost`, if the measured cost is higher."""
        if self._compute_seconds > self._expected_cost * self._audio_seconds:
            self._compute_seconds = self._audio_seconds = 0.0

    def record_compute(self, seconds: float) -> None:
        seconds = min(seconds, max(_MAX_SLOWDOWN * self._longest_job_seconds, self._MIN_STALL_SECONDS))
        is_first = math.isinf(self._longest_job_seconds)
        self._longest_job_seconds = max(
            seconds, 0 if is_first else self._DURATION_DECAY * self._longest_job_seconds
        )
        self._compute_seconds += seconds
        self.last_record_time = time.monotonic()

    def record_audio(self, seconds: float) -> None:
        self._audio_seconds += seconds
        self.last_record_time = time.monotonic()
        if self._audio_seconds > self._WINDOW_SECONDS:
            self._compute_seconds *= self._WINDOW_SECONDS / self._audio_seconds
            self._audio_seconds = self._WINDOW_SECONDS

    @property
    def capacity(self) -> float:
        is_measured = self._audio_seconds >= self._MIN_AUDIO_SECONDS and self._compute_seconds
        cost = self._compute_seconds / self._audio_seconds if is_measured else self._expected_cost
        return self._budget / cost if cost else math.inf
