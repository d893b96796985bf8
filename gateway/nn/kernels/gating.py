"""The SiLU gate of a feed-forward block, in one launch."""

import triton
import triton.language as tl
from torch import Tensor

_BLOCK_SIZE = 1024


@triton.jit  # type: ignore[untyped-decorator]
def _silu_gate_kernel(projected, output, width: tl.constexpr, block_size: tl.constexpr):  # type: ignore[no-untyped-def]
    row, columns = tl.program_id(0), tl.program_id(1) * block_size + tl.arange(0, block_size)
    gate = tl.load(projected + 2 * row * width + columns, columns < width).to(tl.float32)
    value = tl.load(projected + (2 * row + 1) * width + columns, columns < width).to(tl.float32)
    tl.store(output + row * width + columns, gate * tl.sigmoid(gate) * value, columns < width)


def apply_silu_gate(projected: Tensor) -> Tensor:
    """Map the contiguous `projected` [..., 2 * width], gates and then values, to [..., width]."""
    width = projected.shape[-1] // 2
    output = projected.new_empty(*projected.shape[:-1], width)
    _silu_gate_kernel[output.numel() // width, triton.cdiv(width, _BLOCK_SIZE)](
        projected, output, width, _BLOCK_SIZE, enable_fp_fusion=True
    )
    return output
