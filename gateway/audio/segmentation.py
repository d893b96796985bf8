"""Splits a stream of audio into utterances at its pauses."""

from collections import deque
from dataclasses import dataclass
from itertools import groupby

import numpy as np

from gateway.audio.vad import WINDOW_SECONDS
from gateway.audio.vad_state import HYSTERESIS_RATIO, VadOptions, VadStateMachine
from gateway.streams import Pcm

PREFIX_PADDING_SECONDS = 0.4
# The final decode of a live utterance cannot start before its suffix padding has arrived.
_LIVE_SUFFIX_PADDING_SECONDS, _UPLOAD_SUFFIX_PADDING_SECONDS = 0.16, 0.32
# They are low because the recognizer rejects false alarms. Live streams have no hysteresis, which would
# delay the end of a turn in noise.
LIVE_SPEECH_THRESHOLD, _UPLOAD_SPEECH_THRESHOLD = 0.35, 0.3
_FORCED_MIN_SILENCE_SECONDS = 0.06


@dataclass(slots=True)
class SpeechSegment:
    """Times are seconds from the start of the stream."""

    pcm: Pcm
    start: float
    end: float
    speech_end: float
    speech_probabilities: list[float]  # one per VAD window of `pcm`


class UtteranceSegmenter:
    """Buffers audio for a `VadStateMachine`. The segments do not depend on how the audio is chunked."""

    def __init__(
        self,
        sample_rate: int,
        *,
        is_live: bool,
        min_silence_seconds: float,
        max_utterance_seconds: float,
        max_threshold: float = 1.0,
    ) -> None:
        """`max_threshold` lowers the speech threshold to that of an upstream VAD gate."""
        self.force_endpoint = False  # end the utterance at the first gap
        self._sample_rate = sample_rate
        self._is_live = is_live
        self._max_utterance_seconds = max_utterance_seconds
        self._suffix_padding = _LIVE_SUFFIX_PADDING_SECONDS if is_live else _UPLOAD_SUFFIX_PADDING_SECONDS
        threshold = min(LIVE_SPEECH_THRESHOLD if is_live else _UPLOAD_SPEECH_THRESHOLD, max_threshold)
        sustain_threshold = threshold if is_live else HYSTERESIS_RATIO * threshold
        self._state = VadStateMachine(
            VadOptions(threshold, sustain_threshold, PREFIX_PADDING_SECONDS, min_silence_seconds)
        )
        self._chunks: deque[Pcm] = deque()
        self._dropped_samples = 0  # before the first chunk
        self._sample_count = 0
        max_window_count = round(max_utterance_seconds / WINDOW_SECONDS) + 2
        self._recent_probabilities: deque[float] = deque(maxlen=max_window_count)
        self._region_probabilities: list[float] = []  # of the open utterance, from its first speech window

    @property
    def duration(self) -> float:
        """The seconds of audio added so far."""
        return self._sample_count / self._sample_rate

    @property
    def utterance_start(self) -> float | None:
        """None if no utterance is open."""
        return self._state.region_start

    @property
    def is_speaking(self) -> bool:
        """An utterance is open, and has enough speech to be kept."""
        return self._state.is_confirmed

    @property
    def speech_end(self) -> float:
        """Of the open utterance, so far."""
        return self._state.speech_end

    @property
    def pending_end(self) -> float | None:
        """The end of the open utterance if the current pause lasts. None if there is no such pause."""
        state = self._state
        is_paused = state.region_start is not None and state.silence_duration >= self._suffix_padding
        return state.speech_end + self._suffix_padding if is_paused else None

    def add_audio(self, pcm: Pcm, speech_probabilities: list[float]) -> list[SpeechSegment]:
        """`speech_probabilities` are those of the windows that `pcm` completes."""
        self._chunks.append(pcm)
        self._sample_count += len(pcm)
        segments = list(filter(None, map(self._process_window, speech_probabilities)))
        if (keep_from := self.utterance_start) is None:
            keep_from = self._state.time - 2 * PREFIX_PADDING_SECONDS
        while self._chunks and self._dropped_samples + len(self._chunks[0]) < keep_from * self._sample_rate:
            self._dropped_samples += len(self._chunks.popleft())
        return segments

    def flush(self) -> list[SpeechSegment]:
        """End the open utterance at the end of the audio."""
        segment = self._end_utterance(self.duration)
        return [segment] if segment else []

    def peek_utterance(self) -> SpeechSegment:
        """Return the open utterance as it would be if it ended now."""
        return self._build_segment(self.utterance_start or 0.0, self._state.speech_end, self.duration)

    def _process_window(self, probability: float) -> SpeechSegment | None:
        state, start, was_speaking = self._state, self.utterance_start, self.is_speaking
        self._recent_probabilities.append(probability)
        state.process_window(probability, self._get_min_silence(state.time + WINDOW_SECONDS))
        if state.region_start is None:
            self._region_probabilities = []
            return self._emit_segment(start or 0.0, state.speech_end, state.time) if was_speaking else None
        self._region_probabilities.append(probability)
        if state.time - state.region_start > self._max_utterance_seconds - 2 * WINDOW_SECONDS:
            return self._split_utterance(state.region_start)
        return None

    def _get_min_silence(self, time: float) -> float:
        """The longer a live utterance is at `time`, the shorter the pause that ends it."""
        if self.force_endpoint:
            return _FORCED_MIN_SILENCE_SECONDS
        min_silence = self._state.options.min_silence_duration
        if not self._is_live or self.utterance_start is None:
            return min_silence
        fraction_of_limit = (time - self.utterance_start) / self._max_utterance_seconds
        return min_silence * min(1.0, max(0.2, 1.6 - 2 * fraction_of_limit))

    def _end_utterance(self, max_end: float) -> SpeechSegment | None:
        start, self._region_probabilities = self.utterance_start or 0.0, []
        event = self._state.close_region()
        return self._emit_segment(start, event.time, max_end) if event else None

    def _split_utterance(self, start: float) -> SpeechSegment | None:
        """Split an utterance that has reached `max_utterance_seconds` at the longest gap near its end."""
        state, probabilities = self._state, self._region_probabilities
        count = len(probabilities)
        # On a live stream, words that are over a second old may have been sent.
        min_index = max(count // 2, count - round(1 / WINDOW_SECONDS) if self._is_live else 0)
        runs = groupby(range(min_index, count), lambda index: state.is_speech(probabilities[index]))
        gaps = [list(run) for is_speech, run in runs if not is_speech]
        gap = max(reversed(gaps), key=len, default=[min_index + int(np.argmin(probabilities[min_index:]))])
        if gap[-1] == count - 1:
            return self._end_utterance(state.time)
        first_window_start = state.time - count * WINDOW_SECONDS
        gap_start = first_window_start + gap[0] * WINDOW_SECONDS
        gap_end = first_window_start + (gap[-1] + 1) * WINDOW_SECONDS
        segment = self._emit_segment(start, gap_start, (gap_start + gap_end) / 2)
        self._region_probabilities = probabilities[gap[-1] + 1 :]
        state.restart_region(max(segment.end, gap_end - PREFIX_PADDING_SECONDS), self._region_probabilities)
        return segment

    def _emit_segment(self, start: float, speech_end: float, max_end: float) -> SpeechSegment:
        segment = self._build_segment(start, speech_end, max_end)
        self._state.min_start = segment.end
        return segment

    def _build_segment(self, start: float, speech_end: float, max_end: float) -> SpeechSegment:
        end = min(speech_end + self._suffix_padding, max_end)
        samples = slice(*(round(time * self._sample_rate) - self._dropped_samples for time in (start, end)))
        oldest_window = self._state.window_count - len(self._recent_probabilities)
        windows = slice(*(max(round(time / WINDOW_SECONDS) - oldest_window, 0) for time in (start, end)))
        probabilities = list(self._recent_probabilities)[windows]
        return SpeechSegment(np.concatenate(self._chunks)[samples], start, end, speech_end, probabilities)
