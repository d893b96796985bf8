"""The state machine that turns speech probabilities into the start and end of speech."""

from collections import deque
from dataclasses import dataclass

from gateway.audio.vad import WINDOW_SECONDS
from gateway.streams import SpeechEnded, SpeechStarted

HYSTERESIS_RATIO = 0.7  # of the default sustain threshold to the threshold
_MIN_SPEECH_WINDOWS = 3  # fewer are a click
_ONSET_CANDIDATE_RATIO = 0.4  # of the threshold
_MAX_CHUNK_SECONDS = 10.0


def get_stall_timeout(base_seconds: float, last_chunk_seconds: float) -> float:
    """Return the seconds without input that end speech. A client with long chunks sends them less often."""
    return base_seconds + min(last_chunk_seconds, _MAX_CHUNK_SECONDS)


@dataclass(frozen=True, slots=True)
class VadOptions:
    threshold: float  # the probability that speech must reach once
    sustain_threshold: float  # the probability from which its other windows count as speech
    prefix_padding: float  # seconds
    min_silence_duration: float  # seconds that end speech
    # Require consecutive speech windows at the onset, where a false start would be visible to the client.
    strict_onset: bool = False


class VadStateMachine:
    """A region opens at a possible onset, and is confirmed as speech once it has enough speech windows."""

    def __init__(self, options: VadOptions) -> None:
        self.options = options  # may be replaced between windows
        self.region_start: float | None = None  # including the prefix padding
        self.is_confirmed = False
        self.min_start = 0.0  # no region starts before this time
        self.window_count = 0
        self._onset_candidates: deque[float] = deque()  # the starts of recent windows that may be speech
        self._speech_window_count = 0
        self._silent_window_count = 0  # since the last speech window
        self._has_reached_threshold = False

    @property
    def time(self) -> float:
        """The end of the last window."""
        return self.window_count * WINDOW_SECONDS

    @property
    def silence_duration(self) -> float:
        return self._silent_window_count * WINDOW_SECONDS

    @property
    def speech_end(self) -> float:
        return (self.window_count - self._silent_window_count) * WINDOW_SECONDS

    @property
    def speech_duration(self) -> float:
        """Of the open region, without its pauses."""
        return self._speech_window_count * WINDOW_SECONDS

    def is_speech(self, probability: float) -> bool:
        return probability >= self.options.sustain_threshold

    def process_window(
        self, probability: float, min_silence_duration: float | None = None
    ) -> SpeechStarted | SpeechEnded | None:
        """`min_silence_duration` overrides the option for this window."""
        options = self.options
        self.window_count += 1
        if self.region_start is None and not self._detect_onset(probability):
            return None
        if self.is_speech(probability):
            self._silent_window_count = 0
            return self._count_speech_window(probability)
        self._silent_window_count += 1
        if min_silence_duration is None:
            min_silence_duration = options.min_silence_duration
        if self.silence_duration >= min_silence_duration or (options.strict_onset and not self.is_confirmed):
            return self.close_region()
        return None

    def close_region(self) -> SpeechEnded | None:
        """Return None if the region was never confirmed."""
        event = SpeechEnded(self.speech_end) if self.is_confirmed else None
        self.region_start, self.is_confirmed = None, False
        self._speech_window_count, self._has_reached_threshold = 0, False
        return event

    def restart_region(self, start: float, probabilities: list[float]) -> None:
        """Shorten the open region to its latest windows, which have `probabilities`."""
        self.region_start = start
        self._speech_window_count = sum(map(self.is_speech, probabilities))
        self.is_confirmed = self._speech_window_count >= _MIN_SPEECH_WINDOWS

    def _count_speech_window(self, probability: float) -> SpeechStarted | None:
        self._speech_window_count += 1
        self._has_reached_threshold |= probability >= self.options.threshold
        is_speech = self._has_reached_threshold and self._speech_window_count >= _MIN_SPEECH_WINDOWS
        if self.is_confirmed or not is_speech:
            return None
        self.is_confirmed = True
        return SpeechStarted(self.region_start or 0.0)

    def _detect_onset(self, probability: float) -> bool:
        """Open a region if `probability` is high enough.

        The VAD detects onsets a syllable or two late. So, unless `strict_onset` is set, the prefix padding
        counts from the first recent window that reached `_ONSET_CANDIDATE_RATIO` of the threshold.
        """
        options, candidates = self.options, self._onset_candidates
        window_start = self.time - WINDOW_SECONDS
        if probability >= _ONSET_CANDIDATE_RATIO * options.threshold:
            candidates.append(window_start)
        while candidates and candidates[0] < window_start - options.prefix_padding:
            candidates.popleft()
        if probability < (options.sustain_threshold if options.strict_onset else options.threshold):
            return False
        onset = window_start if options.strict_onset else candidates[0]
        self.region_start = max(self.min_start, onset - options.prefix_padding)
        return True
