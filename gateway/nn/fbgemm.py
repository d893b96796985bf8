"""Matmuls with narrow weights and f32 results, on x86 CPUs. A step is bound by the weights' memory traffic.

Both map f32 x [..., in_features] to [..., out_features]. They call private operators, as `onednn` explains.
"""

import warnings

import torch
from torch import Tensor

_MAX_LEVEL = 63  # 8-bit activations would saturate the intermediate sums on CPUs without VNNI
_LOW_LEVEL_COUNT = 2 * _MAX_LEVEL


class Float16Matmul:
    """Computes in f32. It holds f16 weights exactly, and bf16 weights to within 3e-8."""

    def __init__(self, weight: Tensor) -> None:
        self._weight = torch.ops.quantized.linear_prepack_fp16(weight.detach().float(), None)
        self._linear_op = torch.ops.quantized.linear_dynamic_fp16.op  # skips a check in Python for tracing

    def __call__(self, x: Tensor) -> Tensor:
        y: Tensor = self._linear_op(x, self._weight)
        return y


class Int8Matmul:
    """The kernel also requires 8-bit activations, which are too coarse for a transformer's outliers.

    Each input row is therefore split into two rows, its high and its low 7 bits, so only the weights lose
    precision.
    """

    def __init__(self, weight: Tensor) -> None:
        weight = weight.detach().float()
        scales, zero_points = weight.abs().amax(1).clamp_(min=1e-12) / 127, torch.zeros(len(weight)).long()
        with warnings.catch_warnings(action="ignore", category=UserWarning):  # of a future removal
            quantized_weight = torch.quantize_per_channel(weight, scales, zero_points, 0, torch.qint8)
        self._weight = torch.ops.quantized.linear_prepack(quantized_weight, None)
        self._linear_op = torch.ops.quantized.linear_with_input_q_dq_qweight_dq_output_fp32.op

    def __call__(self, x: Tensor) -> Tensor:
        row_scales = x.abs().amax(-1, keepdim=True).clamp_(min=1e-12).div_(_MAX_LEVEL)
        levels = x / row_scales
        high = levels.round()
        # The operator rounds its input, and adds the zero point.
        rows = torch.stack([high, levels.sub_(high).mul_(_LOW_LEVEL_COUNT)])
        high_output, low_output = self._linear_op(rows, 1.0, _MAX_LEVEL + 1, self._weight).unbind()
        return torch.add(high_output, low_output, alpha=1 / _LOW_LEVEL_COUNT).mul_(row_scales)
