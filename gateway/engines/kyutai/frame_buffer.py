"""Cuts a stream's input into frames for a model whose output lags its input."""

import math
from collections import deque

import numpy as np

from gateway.audio.pcm import make_silence
from gateway.engines.base import EngineStream
from gateway.errors import BadInput
from gateway.streams import FRAME_SAMPLES, SAMPLE_RATE, Audio, EndOfInput, Marker, Pcm, Reset

_NO_SAMPLES = make_silence(0)
_MAX_PENDING_MARKERS = 4096
_MAX_PENDING_WORD_STEPS = 12  # of extra padding at the end of the input, while `has_pending_word`


class FrameBuffer:
    """For each step, call `prepare_frame`, `pop_frame` and, after sending its events, `send_due_markers`.

    The output of a step describes the audio of `delay_steps` earlier. A subclass that assembles words
    overrides `on_reset`, `has_pending_word` and `flush_pending_word`.
    """

    def __init__(self, stream: EngineStream, delay_steps: int, silence_prefix_seconds: float = 0.0) -> None:
        self.stream, self.delay_steps = stream, delay_steps
        prefix_seconds = silence_prefix_seconds if stream.options.silence_prefix else 0.0
        self.prefix_frame_count = math.ceil(round(prefix_seconds * SAMPLE_RATE) / FRAME_SAMPLES)
        self.end_of_input: EndOfInput | None = None
        self._final_step_count = 0  # at which the output has caught up with `end_of_input`
        self._pending_markers: deque[tuple[int, Marker]] = (
            deque()
        )  # each with the `step_count` when it is due
        self._reset_audio()

    def _reset_audio(self) -> None:
        self.step_count = 0
        self.is_frame_padded = False  # the latest frame contains silence that the client did not send
        self._pcm = make_silence(self.prefix_frame_count * FRAME_SAMPLES)
        # The offset in the client's audio after each recent step; negative within the silence prefix.
        self._sample_offsets = deque([-len(self._pcm)], self.delay_steps + 1)

    def on_reset(self) -> None:
        """Called for a `Reset` message, to clear the model's state for this stream."""

    def has_pending_word(self) -> bool:
        return False

    def flush_pending_word(self) -> None:
        """Called once, before the stream ends normally."""

    @property
    def buffered_samples(self) -> int:
        return len(self._pcm)

    @property
    def output_time(self) -> float:
        """The time in the client's audio that the latest step's output describes, excluding padding."""
        return max(self._sample_offsets[0], 0) / SAMPLE_RATE

    def prepare_frame(self) -> bool:
        """Consume input until a frame is available, and return whether one is. This may end the stream."""
        stream = self.stream
        while len(self._pcm) < FRAME_SAMPLES and not stream.is_ended:
            if self.end_of_input:
                extra_steps = _MAX_PENDING_WORD_STEPS if self.has_pending_word() else 0
                if self.step_count < self._final_step_count + extra_steps:
                    return True
                self.flush_pending_word()
                self._send_all_markers()
                stream.end()
            elif stream.inbox:
                self._read_message()
            else:
                return False
        return not stream.is_ended

    def pop_frame(self) -> Pcm:
        frame = self._pcm
        if (length := len(frame)) > FRAME_SAMPLES:
            frame, self._pcm, length = frame[:FRAME_SAMPLES], frame[FRAME_SAMPLES:], FRAME_SAMPLES
        else:
            self._pcm = _NO_SAMPLES
        self.step_count += 1
        self._sample_offsets.append(self._sample_offsets[-1] + length)
        self.is_frame_padded = length < FRAME_SAMPLES or self.step_count <= self.prefix_frame_count
        return np.pad(frame, (0, FRAME_SAMPLES - length)) if self.is_frame_padded else frame

    def send_due_markers(self) -> None:
        while self._pending_markers and self._pending_markers[0][0] <= self.step_count:
            self.stream.send_nowait(self._pending_markers.popleft()[1])

    def _send_all_markers(self) -> None:
        while self._pending_markers:
            self.stream.send_nowait(self._pending_markers.popleft()[1])

    def _read_message(self) -> None:
        message = self.stream.recv_nowait()
        if isinstance(message, Audio):  # several times faster than a class pattern
            self._pcm = np.concatenate([self._pcm, message.pcm]) if len(self._pcm) else message.pcm
            return
        match message:
            case Marker():
                if len(self._pending_markers) >= _MAX_PENDING_MARKERS:
                    raise BadInput(f"more than {_MAX_PENDING_MARKERS} markers wait for audio")
                self._pending_markers.append((self.step_count + self.delay_steps, message))
                self.send_due_markers()
            case EndOfInput():
                self.end_of_input = message
                if self.step_count or len(self._pcm):
                    # One step for a partial frame, one in which the model reads its codes, and the delay.
                    self._final_step_count = self.step_count + bool(len(self._pcm)) + 1 + self.delay_steps
            case Reset():
                self._send_all_markers()
                self._reset_audio()
                self.on_reset()
