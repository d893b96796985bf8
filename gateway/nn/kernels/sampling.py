"""Top-k sampling in one launch. It finds the k-th largest logit by bisection, so it sorts nothing."""

import torch
import triton
import triton.language as tl
from torch import Tensor


@triton.jit(do_not_specialize=["settings_stride", "draw_index"])  # type: ignore[untyped-decorator]
def _sample_kernel(  # type: ignore[no-untyped-def]
    logits, settings, tokens, settings_stride, draw_index, vocab_size: tl.constexpr, padded_size: tl.constexpr
):
    row, columns = tl.program_id(0), tl.arange(0, padded_size)
    x = tl.load(logits + row * vocab_size + columns, columns < vocab_size, -float("inf"))
    row_settings = settings + row * settings_stride
    temperature, uniform = tl.load(row_settings), tl.load(row_settings + 2 + draw_index)
    top_k = tl.minimum(tl.load(row_settings + 1), vocab_size).to(tl.int32)
    top_k = tl.where(top_k == 0, vocab_size, top_k)

    # As signed integers, these keys are in the order of the logits.
    bits = tl.where(x == 0, 0, x.to(tl.int32, bitcast=True))
    keys = tl.where(bits < 0, bits ^ 0x7FFFFFFF, bits)
    threshold = tl.where(tl.sum((keys >= 0).to(tl.int32), 0) >= top_k, 0, -0x7FFFFFFF - 1)
    for index in range(31):
        candidate = threshold | (0x40000000 >> index)
        threshold = tl.where(tl.sum((keys >= candidate).to(tl.int32), 0) >= top_k, candidate, threshold)

    maximum, best_token = tl.max(x, 0, return_indices=True)
    weights = tl.where(keys >= threshold, tl.exp((x - maximum) / temperature), 0)
    cdf = tl.cumsum(weights, 0)
    # A parallel cumsum is not exactly monotonic, so tokens without weight are excluded explicitly.
    is_reached = (weights > 0) & (cdf >= uniform * tl.sum(weights, 0))
    token = tl.min(tl.where(is_reached, columns, vocab_size), 0)
    token = tl.where((top_k == 1) | (token == vocab_size), best_token, token)
    tl.store(tokens + row, tl.minimum(token, vocab_size - 1))


def sample_top_k(logits: Tensor, draw_index: int, settings: Tensor) -> Tensor:
    """See `gateway.nn.sampling.sample_top_k`."""
    row_count, vocab_size = logits.shape
    tokens = torch.empty(row_count, device=logits.device, dtype=torch.int64)
    padded_size = triton.next_power_of_2(vocab_size)
    _sample_kernel[row_count,](
        *(logits.contiguous(), settings, tokens, settings.stride(0), draw_index, vocab_size, padded_size),
        num_warps=min(max(padded_size // 512, 1), 32),
        enable_fp_fusion=True,
    )
    return tokens
