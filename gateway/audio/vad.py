"""Speech probabilities for fixed windows of audio, from Silero VAD."""

import asyncio
import functools
from collections import deque
from collections.abc import Sequence
from typing import Any

import numpy as np
import onnxruntime
import soxr

from gateway.audio.pcm import make_silence
from gateway.streams import Pcm

_SAMPLE_RATE = 16_000
_WINDOW_SAMPLES = 512
_CONTEXT_SAMPLES = 64  # from the previous window
WINDOW_SECONDS = _WINDOW_SAMPLES / _SAMPLE_RATE

# The model misses quiet speech, so its input is amplified towards this peak.
_TARGET_PEAK = 0.3
_MAX_GAIN = 100.0
_PEAK_DECAY = 0.5 ** (WINDOW_SECONDS / 0.25)  # quick enough for a quiet speaker who answers a loud one

# After seconds without speech, the model's recurrent state stops responding even to loud speech. So at this
# interval, unless speech is recent, the state is computed anew from the last windows alone.
_REFRESH_INTERVAL, _REFRESH_WINDOWS = 64, 48
_REFRESH_MIN_SILENT_WINDOWS, _REFRESH_MAX_PROBABILITY = 16, 0.3
_ZERO_STATE, _NO_FEATURES = np.zeros((1, 1, 128), np.float32), np.zeros((0, 128), np.float32)


@functools.cache
def load_vad_model() -> Any:
    from gateway.audio.vad_graph import build_vad_graph  # onnx takes 20 MB, and many workers need no VAD

    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = options.inter_op_num_threads = 1
    graph = build_vad_graph(_SAMPLE_RATE, _CONTEXT_SAMPLES + _WINDOW_SAMPLES)
    return onnxruntime.InferenceSession(graph, options, providers=["CPUExecutionProvider"])


async def wait_for_vad_model() -> None:
    """Load the model on a thread, since that would block the event loop for longer than a frame."""
    if not load_vad_model.cache_info().currsize:
        await asyncio.to_thread(load_vad_model)


class SileroVad:
    def __init__(self, sample_rate: int) -> None:
        # The fastest resampler has no delay, and its aliasing does not affect the model.
        self._resampler = soxr.ResampleStream(sample_rate, _SAMPLE_RATE, 1, quality="QQ")
        self._remainder = make_silence(_CONTEXT_SAMPLES)
        self._state = {"h": _ZERO_STATE, "c": _ZERO_STATE, "history": _NO_FEATURES}
        self._window_count = 0
        self._features = np.zeros((_REFRESH_INTERVAL, 128), np.float32)  # of the current interval
        self._recent_probabilities: deque[float] = deque(maxlen=_REFRESH_MIN_SILENT_WINDOWS)
        self._peak = 0.0

    def compute_speech_probabilities(self, pcm: Pcm) -> list[float]:
        """Return the speech probability of each window that `pcm` completes."""
        samples = np.concatenate([self._remainder, self._resampler.resample_chunk(pcm)])
        count = (len(samples) - _CONTEXT_SAMPLES) // _WINDOW_SAMPLES
        self._remainder = samples[count * _WINDOW_SAMPLES :]
        if not count:
            return []
        shape, strides = (
            (count, _CONTEXT_SAMPLES + _WINDOW_SAMPLES),
            (_WINDOW_SAMPLES * samples.itemsize, samples.itemsize),
        )
        windows: Pcm = np.ndarray(shape, np.float32, samples, strides=strides)  # overlapping views
        gains = np.array([self._update_gain(peak) for peak in np.abs(windows).max(1).tolist()], np.float32)
        windows = windows * gains[:, None]
        probabilities: list[float] = []
        while (start := len(probabilities)) < count:
            end = start + _REFRESH_INTERVAL - self._window_count % _REFRESH_INTERVAL
            probabilities += self._run_model(windows[start:end])
        return probabilities

    def _run_model(self, windows: Pcm) -> list[float]:
        """`windows` are all in one refresh interval."""
        output, features, h, c = load_vad_model().run(None, {"windows": windows, **self._state})
        probabilities: list[float] = output[-len(windows) :, 0].tolist()
        offset = self._window_count % _REFRESH_INTERVAL
        self._features[offset : offset + len(windows)] = features
        self._window_count += len(windows)
        self._recent_probabilities.extend(probabilities)
        is_due = self._window_count % _REFRESH_INTERVAL == 0
        if is_due and max(self._recent_probabilities) < _REFRESH_MAX_PROBABILITY:
            self._state = {"h": _ZERO_STATE, "c": _ZERO_STATE, "history": self._features[-_REFRESH_WINDOWS:]}
        else:
            self._state = {"h": h, "c": c, "history": _NO_FEATURES}
        return probabilities

    def _update_gain(self, peak: float) -> float:
        self._peak = max(peak, self._peak * _PEAK_DECAY, _TARGET_PEAK / _MAX_GAIN)
        return max(_TARGET_PEAK / self._peak, min(1.0, 1 / self._peak))


class ExternalVad:
    """Replays probabilities that were computed upstream, in step with their audio."""

    def __init__(self, sample_rate: int) -> None:
        self._window_samples = sample_rate * WINDOW_SECONDS
        self._probabilities: deque[float] = deque()
        self._unmatched_samples = 0.0

    def add_probabilities(self, probabilities: Sequence[float]) -> None:
        self._probabilities += probabilities

    def compute_speech_probabilities(self, pcm: Pcm) -> list[float]:
        self._unmatched_samples += len(pcm)
        count = min(int(self._unmatched_samples / self._window_samples), len(self._probabilities))
        self._unmatched_samples -= count * self._window_samples
        return [self._probabilities.popleft() for _ in range(count)]
