"""Smart Turn v3: predicts from the audio of a turn whether its speaker has finished."""

from pathlib import Path

import numpy as np
import soxr
from numpy.lib.stride_tricks import sliding_window_view
from numpy.typing import NDArray

from gateway.audio.mel import build_mel_filters
from gateway.audio.pcm import make_silence
from gateway.engines.onnx_graph import load_session
from gateway.errors import SetupError
from gateway.streams import Pcm

_WINDOW_SECONDS = 8
_SAMPLE_RATE = 16_000
_FFT_SAMPLES, _HOP_SAMPLES, _MEL_COUNT = 400, 160, 80
_HANN_WINDOW = np.hanning(_FFT_SAMPLES + 1)[:-1].astype(np.float32)


def compute_features(pcm: Pcm) -> NDArray[np.float32]:
    """Return Whisper's log-mel spectrogram, [80, 800], of the last 8 s, left-padded and standardized."""
    pcm = pcm[-_WINDOW_SECONDS * _SAMPLE_RATE :]
    pcm = np.pad(pcm, (_WINDOW_SECONDS * _SAMPLE_RATE - len(pcm), 0))
    pcm = (pcm - pcm.mean()) / np.sqrt(pcm.var() + 1e-7)
    frames = sliding_window_view(np.pad(pcm, _FFT_SAMPLES // 2, "reflect"), _FFT_SAMPLES)[::_HOP_SAMPLES]
    spectrum = np.fft.rfft(frames[:-1] * _HANN_WINDOW)
    power = np.square(spectrum.real) + np.square(spectrum.imag)
    log_mel = np.log10(np.maximum(power @ build_mel_filters(_MEL_COUNT, _FFT_SAMPLES, _SAMPLE_RATE), 1e-10))
    return np.asarray((np.maximum(log_mel, log_mel.max() - 8).T + 4) / 4, np.float32)


class SmartTurn:
    """A `TurnModel`."""

    window_seconds = float(_WINDOW_SECONDS)

    def __init__(self, path: Path) -> None:
        try:
            self._session = load_session(path, 1)  # the recognizer decodes the same pause on the other cores
            self.predict_completion(make_silence(_SAMPLE_RATE), _SAMPLE_RATE)
        except Exception as error:  # ONNX Runtime's errors have no common base class
            raise SetupError(f"turn_model: {path} is not a Smart Turn v3 ONNX file: {error}") from error

    def predict_completion(self, pcm: Pcm, sample_rate: int) -> float:
        features = compute_features(soxr.resample(pcm, sample_rate, _SAMPLE_RATE))
        return float(self._session.run(None, {"input_features": features[None]})[0].item())
