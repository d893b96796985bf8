"""Detects a stream whose audio advances faster than real time."""

import time


class LeadTracker:
    """A leaky bucket of audio. It holds two bursts, so a stream that slows down soon counts as real time."""

    def __init__(self, max_burst_seconds: float, max_speed: float) -> None:
        """Real time includes bursts of `max_burst_seconds`, and a steady speed of up to `max_speed`."""
        self._max_burst_seconds, self._max_speed = max_burst_seconds, max_speed
        self._lead_seconds = 0.0
        self._update_time = time.monotonic()

    @property
    def is_ahead(self) -> bool:
        """At the last call of `add_audio`."""
        return self._lead_seconds >= self._max_burst_seconds

    def add_audio(self, seconds: float) -> None:
        now = time.monotonic()
        lead_seconds = self._lead_seconds + seconds - self._max_speed * (now - self._update_time)
        self._lead_seconds, self._update_time = min(max(lead_seconds, 0), 2 * self._max_burst_seconds), now

    def exclude_time(self, seconds: float) -> None:
        """For the `seconds` in which backpressure held the stream's audio back."""
        self._update_time += seconds
