"""Measures what the client of one stream waits for: its first audio, or the final text of its speech."""

import time
from collections import deque
from collections.abc import Callable
from typing import Protocol

from gateway.streams import Audio, Phrase, Reset, Text, Transcript

_MAX_ARRIVAL_COUNT = 1024  # messages of audio; a later transcript is measured from the oldest that is kept


class LatencyMeter(Protocol):
    def record_input(self, message: object) -> None: ...

    def record_event(self, event: object) -> None: ...


class FirstAudioMeter:
    """From the first text that is sent to the engine."""

    def __init__(self, observe_seconds: Callable[[float], None]) -> None:
        self._observe_seconds = observe_seconds
        self._text_time: float | None = None
        self._is_observed = False

    def record_input(self, message: object) -> None:
        if self._text_time is None and isinstance(message, Text | Phrase):
            self._text_time = time.monotonic()

    def record_event(self, event: object) -> None:
        if not self._is_observed and self._text_time is not None and isinstance(event, Audio):
            self._is_observed = True
            self._observe_seconds(time.monotonic() - self._text_time)


class FinalTextMeter:
    """From the arrival of the audio in which the last word of a final transcript ends."""

    def __init__(self, observe_seconds: Callable[[float], None], sample_rate: int) -> None:
        self._observe_seconds, self._sample_rate = observe_seconds, sample_rate
        self._sample_count = 0
        # For each message: the stream time of its end, and when it was sent.
        self._arrivals: deque[tuple[float, float]] = deque(maxlen=_MAX_ARRIVAL_COUNT)

    def record_input(self, message: object) -> None:
        if isinstance(message, Audio):
            self._sample_count += len(message.pcm)
            self._arrivals.append((self._sample_count / self._sample_rate, time.monotonic()))
        elif isinstance(message, Reset):
            self._sample_count = 0
            self._arrivals.clear()

    def record_event(self, event: object) -> None:
        if isinstance(event, Transcript) and event.is_final and event.words and self._arrivals:
            while len(self._arrivals) > 1 and self._arrivals[0][0] < event.words[-1].end:
                self._arrivals.popleft()
            self._observe_seconds(time.monotonic() - self._arrivals[0][1])
