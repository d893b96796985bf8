"""Positional encodings. Angles are computed in f64, because f32 has an error of 0.03 rad after 6 hours."""

import torch
from torch import Tensor


def compute_sin_embedding(positions: Tensor, dim: int, max_period: float) -> Tensor:
    """Map `positions` [...] to f32 [..., dim]: the cosines, then the sines."""
    angles = _compute_angles(positions, dim // 2, dim // 2 - 1, max_period)
    return torch.cat([angles.cos(), angles.sin()], -1).float()


def compute_rope_rotations(positions: Tensor, head_dim: int, max_period: float) -> Tensor:
    """Map `positions` [...] to RoPE's unit complex numbers [..., head_dim / 2]."""
    angles = _compute_angles(positions, head_dim // 2, head_dim // 2, max_period)
    return torch.complex(angles.cos().float(), angles.sin().float())


def _compute_angles(positions: Tensor, frequency_count: int, divisor: int, max_period: float) -> Tensor:
    last_exponent = -(frequency_count - 1) / max(divisor, 1)
    frequencies = torch.logspace(
        0, last_exponent, frequency_count, base=max_period, dtype=torch.float64, device=positions.device
    )
    return positions[..., None] * frequencies
