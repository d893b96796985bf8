"""Normalization layers, with moshi-server's epsilons."""

from collections.abc import Callable

import torch
from torch import Tensor

from gateway.nn.checkpoints import Weights
from gateway.nn.config import NormType
from gateway.nn.precision import TensorOptions


def load_norm(
    weights: Weights, name: str, norm_type: NormType, options: TensorOptions
) -> Callable[[Tensor], Tensor]:
    if norm_type == "LayerNorm":
        weight = options.copy_to_device(weights[f"{name}.weight"])
        bias = options.copy_to_device(weights[f"{name}.bias"])
        return lambda x: torch.layer_norm(x, weight.shape, weight, bias, 1e-5)

    # RMSNorm runs in f32: in 16 bits, the squares can overflow and the epsilon can round to zero.
    if options.device.type == "cuda":  # its fused kernel converts internally
        weight = options.copy_to_device(weights[f"{name}.alpha"].flatten())
        return lambda x: torch.rms_norm(x, weight.shape, weight, 1e-8)
    # On a CPU, torch's rms_norm takes twice as many operations.
    alpha = TensorOptions(options.device, torch.float32).copy_to_device(weights[f"{name}.alpha"].flatten())
    scale, epsilon = alpha * len(alpha) ** 0.5, alpha.new_tensor(1e-8 * len(alpha)).sqrt()

    def apply_rms_norm(x: Tensor) -> Tensor:
        norms: Tensor = torch.linalg.vector_norm(x, dim=-1, keepdim=True, dtype=torch.float32)
        output: Tensor = (x * scale).div_(norms.hypot_(epsilon))
        return output.to(x.dtype)

    return apply_rms_norm
