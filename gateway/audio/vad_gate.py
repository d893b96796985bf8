"""Passes speech through as it arrives, and drops the silence around it."""

import numpy as np

from gateway.audio.pcm import make_silence
from gateway.audio.vad import WINDOW_SECONDS, SileroVad
from gateway.audio.vad_state import HYSTERESIS_RATIO, VadOptions, VadStateMachine
from gateway.streams import Audio, Pcm, SpeechEnded, SpeechStarted

_MAX_ONSET_SECONDS = 2.0  # of unconfirmed speech that is buffered while the gate is closed

type GateEvent = SpeechStarted | Audio | SpeechEnded


def build_gate_options(threshold: float, prefix_padding: float, min_silence_duration: float) -> VadOptions:
    sustain_threshold = HYSTERESIS_RATIO * threshold
    return VadOptions(threshold, sustain_threshold, prefix_padding, min_silence_duration, strict_onset=True)


class VadGate:
    """It buffers no confirmed speech, so a turn may have any duration.

    Each `Audio` carries its speech probabilities. The events' times bound the audio that was passed, which
    includes the prefix padding and the closing silence.
    """

    def __init__(self, sample_rate: int, start_time: float, options: VadOptions) -> None:
        self.sample_rate = sample_rate
        self._start_time = start_time
        self._vad = SileroVad(sample_rate)
        self._state = VadStateMachine(options)
        self._buffer = make_silence(0)
        self._consumed_samples = 0  # before the buffer
        self._probabilities: list[float] = []  # of the latest windows, not yet passed or dropped

    @property
    def time(self) -> float:
        """The end of the audio added so far."""
        return self._start_time + (self._consumed_samples + len(self._buffer)) / self.sample_rate

    @property
    def is_open(self) -> bool:
        return self._state.is_confirmed

    @property
    def speech_duration(self) -> float:
        """Since the gate opened, without the pauses."""
        return self._state.speech_duration

    @property
    def silence_duration(self) -> float:
        """Since the last speech window. It stops counting when the gate closes."""
        return self._state.silence_duration

    @property
    def _buffer_start(self) -> float:
        return self._start_time + self._consumed_samples / self.sample_rate

    def add_audio(self, pcm: Pcm, options: VadOptions) -> list[GateEvent]:
        state, events = self._state, list[GateEvent]()
        state.options = options
        self._buffer = np.concatenate([self._buffer, pcm])
        for probability in self._vad.compute_speech_probabilities(pcm):
            self._probabilities.append(probability)
            match state.process_window(probability):
                case SpeechStarted():
                    self._drop_silence()
                    events.append(SpeechStarted(self._buffer_start))
                case SpeechEnded():
                    events += [self._consume_until(state.time), SpeechEnded(self._buffer_start)]
        if state.is_confirmed:
            events.append(self._consume_until(self.time - self._start_time))
        else:
            self._drop_silence()
        return events

    def reset(self) -> None:
        """Close the gate, and drop the buffered audio."""
        self._consume_until(self.time - self._start_time)
        self._state.close_region()

    def _drop_silence(self) -> None:
        state = self._state
        padded_time = state.time - state.options.prefix_padding
        start = padded_time if state.region_start is None else state.region_start
        self._consume_until(max(start, padded_time - _MAX_ONSET_SECONDS))

    def _consume_until(self, time: float) -> Audio:
        """Remove and return the buffer up to `time`, which counts from `start_time`."""
        sample_count = max(round(time * self.sample_rate) - self._consumed_samples, 0)
        pcm, self._buffer = self._buffer[:sample_count], self._buffer[sample_count:]
        self._consumed_samples += len(pcm)
        first_window = self._state.window_count - len(self._probabilities)
        window_count = max(
            round(self._consumed_samples / self.sample_rate / WINDOW_SECONDS) - first_window, 0
        )
        probabilities, self._probabilities = (
            self._probabilities[:window_count],
            self._probabilities[window_count:],
        )
        return Audio(pcm, probabilities)
