"""Encodes a recording as the latent that Kyutai's TTS checkpoints take as a voice."""

import numpy as np
import torch
from numpy.typing import NDArray

from gateway.audio.pcm import make_silence
from gateway.engines.kyutai.toolkit.script_config import DEFAULT_MIMI_FILE_NAME, ScriptConfig
from gateway.nn.mimi import MimiEncoder
from gateway.streams import SAMPLE_RATE, Pcm

_CODEBOOK_COUNT = 2  # the latent is not quantized, so load few
_CLIP_SAMPLES = 10 * SAMPLE_RATE
_TARGET_LUFS = -18.0
_NOISE_FLOOR_STD = 0.002  # a quieter clip is not amplified

# ITU-R BS.1770: the two K-weighting stages at 48 kHz as (numerator, denominator), and the gating.
_K_WEIGHTING_STAGES = (
    ((1.53512485958697, -2.69169618940638, 1.19839281085285), (1.0, -1.69065929318241, 0.73248077421585)),
    ((1.0, -2.0, 1.0), (1.0, -1.99004745483398, 0.99007225036621)),
)
_BLOCK_SAMPLES, _HOP_SAMPLES = 4 * SAMPLE_RATE // 10, SAMPLE_RATE // 10
_OFFSET_DB, _ABSOLUTE_GATE_LUFS, _RELATIVE_GATE_RATIO = -0.691, -70.0, 0.1


class VoiceEncoder:
    def __init__(
        self, config: ScriptConfig, key: str, default_file_name: str = DEFAULT_MIMI_FILE_NAME
    ) -> None:
        """Load the Mimi weights that `key` of `config` names, or `default_file_name` in its `hf_repo`."""
        weights = config.load_mimi_weights(key, _CODEBOOK_COUNT, default_file_name)
        self._mimi = MimiEncoder(
            weights, slot_count=1, codebook_count=_CODEBOOK_COUNT, device=config.select_device()
        )

    def encode(self, pcm: Pcm) -> NDArray[np.float32]:
        """Return the unquantized latent [1, 512, 125] of the first 10 s, padded with silence."""
        clip = np.concatenate([pcm[:_CLIP_SAMPLES], make_silence(max(_CLIP_SAMPLES - len(pcm), 0))])
        clip -= clip.mean()
        if clip.std() >= _NOISE_FLOOR_STD and (lufs := measure_loudness(clip)) > _ABSOLUTE_GATE_LUFS:
            clip *= 10 ** ((_TARGET_LUFS - lufs) / 20)
        return self._mimi.encode_to_latent(torch.from_numpy(clip)).T[None].contiguous().cpu().numpy()


def measure_loudness(pcm: Pcm) -> float:
    """Return the integrated loudness in LUFS. `pcm` must last at least 0.4 s."""
    fft_size = len(pcm) + SAMPLE_RATE  # zero padding keeps the filter's tail from wrapping around
    spectrum = np.fft.rfft(pcm.astype(np.float64), fft_size)
    z = np.exp(2j * np.pi * np.fft.rfftfreq(fft_size, 1 / SAMPLE_RATE) / 48_000)
    for numerator, denominator in _K_WEIGHTING_STAGES:
        spectrum *= np.polyval(numerator, z) / np.polyval(denominator, z)
    squares = np.fft.irfft(spectrum, fft_size)[: len(pcm)] ** 2
    powers = np.lib.stride_tricks.sliding_window_view(squares, _BLOCK_SAMPLES)[::_HOP_SAMPLES].mean(1)
    powers = powers[powers > 10 ** ((_ABSOLUTE_GATE_LUFS - _OFFSET_DB) / 10)]
    if not len(powers):
        return -np.inf
    return _OFFSET_DB + 10 * float(np.log10(powers[powers > _RELATIVE_GATE_RATIO * powers.mean()].mean()))
