"""Audio at 16 kHz with its VAD probabilities, for measuring speech duration and finding pauses."""

from dataclasses import dataclass
from functools import cached_property
from itertools import pairwise

import numpy as np
from numpy.typing import NDArray

from gateway.engines.base import Utterance
from gateway.streams import Pcm

SAMPLE_RATE = 16_000
_FRAME_SAMPLES = 320
_FRAME_SECONDS = _FRAME_SAMPLES / SAMPLE_RATE
SHORT_SPEECH_SECONDS = 1.5  # shorter speech may be noise, and its language detection is unreliable
MIN_WORD_SECONDS = 0.07  # a lower bound on the duration of a spoken word
_SPEECH_THRESHOLD = 0.5
_ONSET_THRESHOLD = 0.2
_ONSET_DELAY_SECONDS = 0.1  # by which the VAD detects an onset late
_PAUSE_FRAMES = 8  # over which speech activity is averaged


@dataclass(frozen=True)
class SpeechRegion:
    """A part of an utterance. Every time counts from the start of the whole utterance."""

    pcm: Pcm
    probabilities: NDArray[np.float64]  # one per 20 ms frame
    start: float
    joins: tuple[float, ...]

    @classmethod
    def from_utterance(cls, utterance: Utterance) -> SpeechRegion:
        values = np.asarray(utterance.speech_probabilities or [1.0])
        frame_count = max(len(utterance.pcm) // _FRAME_SAMPLES, 1)
        probabilities = values[np.arange(frame_count) * len(values) // frame_count]
        return cls(utterance.pcm, probabilities, 0.0, tuple(utterance.joins))

    @property
    def duration(self) -> float:
        return len(self.pcm) / SAMPLE_RATE

    @property
    def end(self) -> float:
        return self.start + self.duration

    @property
    def speech_seconds(self) -> float:
        return int(np.count_nonzero(self.probabilities >= _SPEECH_THRESHOLD)) * _FRAME_SECONDS

    @cached_property
    def peak(self) -> float:
        return float(np.abs(self.pcm).max(initial=0))

    def slice_span(self, start: float, end: float) -> SpeechRegion:
        first, last = (max(round((time - self.start) / _FRAME_SECONDS), 0) for time in (start, end))
        return SpeechRegion(
            self.pcm[first * _FRAME_SAMPLES : last * _FRAME_SAMPLES],
            self.probabilities[first:last],
            self.start + first * _FRAME_SECONDS,
            tuple(join for join in self.joins if start < join < end),
        )

    def split_at_joins(self) -> list[SpeechRegion]:
        return [self.slice_span(*span) for span in pairwise([self.start, *self.joins, self.end])]

    def split_at_pauses(self, max_seconds: float, min_seconds: float) -> list[SpeechRegion]:
        """Split recursively at the lowest speech activity. `max_seconds` must exceed twice `min_seconds`."""
        if self.duration <= max_seconds:
            return [self]
        pause = self.find_pause(self.start + min_seconds, self.end - min_seconds)
        halves = self.slice_span(self.start, pause), self.slice_span(pause, self.end)
        return [part for half in halves for part in half.split_at_pauses(max_seconds, min_seconds)]

    def find_pause(self, start: float, end: float) -> float:
        """Return the last join between `start` and `end`, or else the time with the least speech activity."""
        if joins := [join for join in self.joins if start <= join <= end]:
            return joins[-1]
        times = self.start + (np.arange(len(self._activity)) + 0.5) * _FRAME_SECONDS
        return float(times[np.where((times >= start) & (times <= end), self._activity, np.inf).argmin()])

    @cached_property
    def _activity(self) -> NDArray[np.float64]:
        frames = self.pcm[: len(self.probabilities) * _FRAME_SAMPLES].reshape(len(self.probabilities), -1)
        levels = frames.std(1) * (self.probabilities + 0.01)
        return np.convolve(levels, np.ones(_PAUSE_FRAMES), "same")[: len(levels)]

    def trim_to_speech(self, start: float, end: float) -> tuple[float, float]:
        """Narrow a word's span, which includes the pause before it, to speech on one side of any join."""
        clamped = (min(max(time, self.start), self.end) for time in (start, end))
        start, end = clamped
        # A span's start is only the end of the previous token, so its end decides which side the word is on.
        start = max([start, *(join for join in self.joins if join <= end - MIN_WORD_SECONDS)])
        end = min([end, *(join for join in self.joins if join > start)])
        active = (
            np.flatnonzero(self.slice_span(start, end).probabilities >= _ONSET_THRESHOLD) * _FRAME_SECONDS
        )
        if not len(active):
            return start, end
        onset, offset = start + float(active[0]) - _ONSET_DELAY_SECONDS, start + float(active[-1])
        return max(start, onset), min(end, offset + _FRAME_SECONDS)
