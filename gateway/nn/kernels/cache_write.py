"""Applies RoPE to a QKV projection, and writes its keys and values to their ring buffers."""

import torch
import triton
import triton.language as tl
from torch import Tensor


@triton.jit(do_not_specialize=["layer_index", "plane_count"])  # type: ignore[untyped-decorator]
def _write_cache_kernel(  # type: ignore[no-untyped-def]
    qkv,
    rotations,
    queries,
    storage,
    scales,
    ring_descriptors,
    layer_index,
    plane_count,
    head_count: tl.constexpr,
    step_count: tl.constexpr,
    head_dim: tl.constexpr,
    padded_dim: tl.constexpr,
):
    token, head = tl.program_id(0), tl.program_id(1)
    descriptor = ring_descriptors + 3 * (token // step_count)
    capacity, position = tl.load(descriptor + 1), tl.load(descriptor + 2) - step_count + token % step_count
    key_entry = tl.load(descriptor) // head_dim + (2 * layer_index * plane_count + head) * capacity
    key_entry += position % capacity
    columns = tl.arange(0, padded_dim)
    column_mask = columns < head_dim
    for part in tl.static_range(3):
        source = qkv + ((3 * token + part) * head_count + head) * head_dim
        x = tl.load(source + columns, column_mask, 0).to(tl.float32)
        if rotations is not None and part < 2:
            partner = tl.load(source + (columns ^ 1), column_mask, 0).to(tl.float32)
            cos = tl.load(rotations + token * head_dim + columns // 2 * 2, column_mask, 0)
            sin = tl.load(rotations + token * head_dim + (columns | 1), column_mask, 0)
            x = x * cos + tl.where(columns % 2 == 0, -partner, partner) * sin
        if part == 0:
            tl.store(queries + (token * head_count + head) * head_dim + columns, x, column_mask)
        else:
            entry = key_entry + (part - 1) * plane_count * capacity
            if scales is not None:
                scale = tl.maximum(tl.max(tl.abs(x), 0), 1e-12) / 127
                tl.store(scales + entry, scale)
                x = tl.floor(x / scale + 0.5)
            tl.store(storage + entry * head_dim + columns, x.to(storage.dtype.element_ty), column_mask)


def write_cache(
    qkv: Tensor,
    rotations: Tensor | None,
    storage: Tensor,
    scales: Tensor | None,
    ring_descriptors: Tensor,
    layer_index: int,
    plane_count: int,
) -> Tensor:
    """Cache the keys and values of the contiguous `qkv` [n, steps, 3, heads, d], and return its queries.

    `rotations` [n, steps, d / 2, 2] holds cosines and sines. The other arguments are those of
    `attention.compute_attention`, and the lengths in `ring_descriptors` include these steps.
    """
    row_count, step_count, _, head_count, head_dim = qkv.shape
    queries = torch.empty(row_count, step_count, head_count, head_dim, device=qkv.device, dtype=qkv.dtype)
    _write_cache_kernel[row_count * step_count, head_count](
        *(qkv, rotations, queries, storage, scales, ring_descriptors, layer_index, plane_count),
        *(head_count, step_count, head_dim, triton.next_power_of_2(head_dim)),
        num_warps=1,
        enable_fp_fusion=True,
    )
    return queries
