"""Parakeet's input: a log-mel spectrogram in which each bin is normalized over the utterance."""

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from numpy.typing import NDArray

from gateway.audio.mel import build_mel_filters
from gateway.streams import Pcm

SAMPLE_RATE = 16_000
_HOP_SAMPLES = 160
_FFT_SAMPLES, _WINDOW_SAMPLES = 512, 400
_PREEMPHASIS = 0.97
_LOG_GUARD = 2**-24
_WINDOW = np.pad(np.hanning(_WINDOW_SAMPLES), (_FFT_SAMPLES - _WINDOW_SAMPLES) // 2).astype(np.float32)

type Features = NDArray[np.float32]  # [frames, mels]


def compute_features(pcm: Pcm, mel_count: int) -> Features:
    emphasized = np.append(pcm[:1], pcm[1:] - _PREEMPHASIS * pcm[:-1])
    frames = sliding_window_view(np.pad(emphasized, _FFT_SAMPLES // 2), _FFT_SAMPLES)[::_HOP_SAMPLES]
    spectrum = np.fft.rfft(frames[: len(pcm) // _HOP_SAMPLES] * _WINDOW)
    power = np.square(spectrum.real) + np.square(spectrum.imag)
    log_mel = np.log(power @ build_mel_filters(mel_count, _FFT_SAMPLES, SAMPLE_RATE) + _LOG_GUARD)
    return np.asarray((log_mel - log_mel.mean(0)) / (log_mel.std(0, ddof=1) + 1e-5), np.float32)
