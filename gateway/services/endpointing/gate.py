"""Finds the endpoints in a channel's audio, and selects the audio that a recognizer needs.

`VadGate` closes at each endpoint, and the next turn then lacks the audio before its onset. With endpoints
of a few hundred milliseconds, that clips words. This gate stays open through short pauses instead.
"""

import math
from collections import deque
from dataclasses import dataclass

import numpy as np

from gateway.audio.pcm import make_silence
from gateway.audio.segmentation import LIVE_SPEECH_THRESHOLD, PREFIX_PADDING_SECONDS
from gateway.audio.vad import WINDOW_SECONDS, SileroVad
from gateway.audio.vad_state import VadOptions, VadStateMachine
from gateway.services.endpointing.events import SpeechOnset
from gateway.streams import FRAME_SECONDS, Pcm, SpeechEnded, SpeechStarted

MIN_PAUSE_SECONDS = 0.3  # shorter pauses occur within phrases, and even within words
_CLOSE_AFTER_SECONDS = 2.0  # without speech
_MAX_PREFIX_SECONDS = 1.2


@dataclass(frozen=True, slots=True)
class EndpointingOptions:
    """Seconds without speech, which are raised to `MIN_PAUSE_SECONDS`. None turns the event off."""

    endpoint_seconds: float | None
    utterance_end_seconds: float | None = None


@dataclass(slots=True)
class GatedAudio:
    start_sample: int
    first_window: int  # the index of the VAD window of the first probability
    chunks: list[Pcm]
    speech_probabilities: list[float]


@dataclass(slots=True)
class Boundary:
    """A time at which all earlier words become final."""

    time: float
    is_endpoint: bool = False
    is_utterance_end: bool = False
    is_requested: bool = False
    next_onset: SpeechOnset | None = None  # is reported after it


class GateClosed:
    """The recognizer's stream can end."""


type GateEvent = GatedAudio | Boundary | SpeechOnset | GateClosed


class EndpointingGate:
    def __init__(self, sample_rate: int, options: EndpointingOptions) -> None:
        self.is_open = False
        self._sample_rate, self._frame_samples = sample_rate, round(FRAME_SECONDS * sample_rate)
        self._has_endpoints = options.endpoint_seconds is not None
        pause_seconds = _CLOSE_AFTER_SECONDS if options.endpoint_seconds is None else options.endpoint_seconds
        self._vad = SileroVad(sample_rate)
        self._state = VadStateMachine(
            VadOptions(
                LIVE_SPEECH_THRESHOLD,
                LIVE_SPEECH_THRESHOLD,
                PREFIX_PADDING_SECONDS,
                max(pause_seconds, MIN_PAUSE_SECONDS),
            )
        )
        gap_seconds = options.utterance_end_seconds
        self._utterance_gap_seconds = math.inf if gap_seconds is None else max(gap_seconds, MIN_PAUSE_SECONDS)
        self._utterance_end_time = math.inf
        self._speech_end = -math.inf
        self._close_after_seconds = _CLOSE_AFTER_SECONDS
        self._remainder = make_silence(0)
        self._sample_count = 0  # before the remainder
        self._recent_frames = deque[GatedAudio](maxlen=round(_MAX_PREFIX_SECONDS / FRAME_SECONDS))

    @property
    def time(self) -> float:
        return self._sample_count / self._sample_rate

    @property
    def is_awaiting_endpoint(self) -> bool:
        """A pause has begun, and is still too short for an endpoint."""
        return self._has_endpoints and self._state.is_confirmed and self._state.silence_duration > 0

    def add_audio(self, pcm: Pcm) -> list[GateEvent]:
        if len(self._remainder):
            pcm = np.concatenate([self._remainder, pcm])
        end, events = len(pcm) - len(pcm) % self._frame_samples, list[GateEvent]()
        self._remainder = pcm[end:]
        for start in range(0, end, self._frame_samples):
            self._process_frame(pcm[start : start + self._frame_samples], events)
        return events

    def flush(self, *, is_requested: bool) -> list[GateEvent]:
        """End the speech at the end of the audio so far. The last event is a `Boundary`."""
        events: list[GateEvent] = []
        if len(self._remainder):
            self._process_frame(self._remainder, events)
            self._remainder = make_silence(0)
        is_endpoint = False
        if self.is_open or self._state.is_confirmed:
            is_endpoint = self._state.close_region() is not None and self._has_endpoints
            self._recent_frames.clear()
            self._close(events)
        return [*events, Boundary(self.time, is_endpoint, is_requested=is_requested)]

    def close_at_next_pause(self) -> None:
        if self.is_open:
            self._close_after_seconds = MIN_PAUSE_SECONDS

    def _process_frame(self, pcm: Pcm, events: list[GateEvent]) -> None:
        """A boundary precedes its frame, because speech may resume within that frame."""
        state, probabilities = self._state, self._vad.compute_speech_probabilities(pcm)
        frame = GatedAudio(self._sample_count, state.window_count, [pcm], probabilities)
        self._sample_count += len(pcm)
        for probability in probabilities:
            self._process_window(probability, events)
        self._recent_frames.append(frame)
        if state.time - self._speech_end >= self._close_after_seconds:
            if self.is_open:
                self._close(events)
        elif self.is_open:
            _append_audio(events, frame)
        else:
            self.is_open = True
            start_sample = ((state.region_start or 0.0) - FRAME_SECONDS) * self._sample_rate
            for recent_frame in self._recent_frames:
                if recent_frame.start_sample > start_sample:
                    _append_audio(events, recent_frame)

    def _process_window(self, probability: float, events: list[GateEvent]) -> None:
        state = self._state
        match state.process_window(probability):
            case SpeechStarted(time):
                events.append(SpeechOnset(min(time + PREFIX_PADDING_SECONDS, state.time - WINDOW_SECONDS)))
            case SpeechEnded() if self._has_endpoints:
                events.append(Boundary(state.time, is_endpoint=True))
        if state.is_confirmed and not state.silence_duration:
            self._speech_end = state.time
            self._utterance_end_time = state.time + self._utterance_gap_seconds
        elif state.time >= self._utterance_end_time and (state.is_confirmed or state.region_start is None):
            self._utterance_end_time = math.inf
            events.append(Boundary(state.time, is_utterance_end=True))

    def _close(self, events: list[GateEvent]) -> None:
        # Recent frames may be passed again before the next onset, unless they hold transcribed speech.
        while (
            self._recent_frames and self._recent_frames[0].start_sample < self._speech_end * self._sample_rate
        ):
            self._recent_frames.popleft()
        self.is_open, self._speech_end, self._close_after_seconds = False, -math.inf, _CLOSE_AFTER_SECONDS
        events.append(GateClosed())


def _append_audio(events: list[GateEvent], frame: GatedAudio) -> None:
    """Join adjacent frames: from a message's duration, the engine learns how long to wait for the next."""
    if not (events and isinstance(audio := events[-1], GatedAudio)):
        events.append(audio := GatedAudio(frame.start_sample, frame.first_window, [], []))
    audio.chunks += frame.chunks
    audio.speech_probabilities += frame.speech_probabilities
