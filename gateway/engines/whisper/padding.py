"""Chooses the positions of Whisper's 30 s window that the encoder computes.

The model needs the whole window: with the padding cut off, it repeats itself or drops short phrases. But
padding positions differ only in their position encoding, so a sample of them, each weighted in attention by
the number that it represents, gives nearly the same output as all of them.
"""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

WINDOW_POSITIONS = 1500
_MARGIN_POSITIONS = 75  # after the audio; these depend on it the most
_FINAL_POSITIONS = 16  # at the end of the window, which the model uses as attention sinks
_GOLDEN_RATIO = (1 + 5**0.5) / 2


@dataclass(frozen=True, slots=True)
class PositionSample:
    positions: NDArray[np.int64]  # ascending; the audio's are all included
    log_weights: NDArray[np.float32]


def sample_positions(audio_positions: int, stride: int) -> PositionSample:
    """Keep one padding position in `stride`, and all of them if `stride` is 1."""
    start, end = audio_positions + _MARGIN_POSITIONS, WINDOW_POSITIONS - _FINAL_POSITIONS
    if start >= end:
        return PositionSample(np.arange(WINDOW_POSITIONS), np.zeros(WINDOW_POSITIONS, np.float32))
    stratum_starts = np.arange(start, end, stride)
    stratum_sizes = np.diff(stratum_starts, append=end)
    # Evenly spaced samples would alias with the sinusoids of the position encoding.
    offsets = (np.arange(len(stratum_starts)) * _GOLDEN_RATIO % 1 * stratum_sizes).astype(np.int64)
    positions = np.concatenate([np.arange(start), stratum_starts + offsets, np.arange(end, WINDOW_POSITIONS)])
    return PositionSample(
        positions, np.pad(np.log(stratum_sizes), (start, _FINAL_POSITIONS)).astype(np.float32)
    )
