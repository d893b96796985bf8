"""Decode attention: a few queries per stream.

torch's kernels require the keys of all streams to be contiguous and of equal length. This one takes an offset
and a length per stream, so a step reads only the filled entries of its own slots or cross-attention sources.
"""

import math

import triton
import triton.language as tl
from torch import Tensor


def _select_tiling(
    program_count: int, padded_dim: int, item_bytes: int, context: int
) -> tuple[int, int, int]:
    """Return the entries that a program loads per iteration, its warps and its pipeline depth.

    These were the fastest on an H100.
    """
    if context <= 32:
        return 8, 1, 1
    # Few programs leave the memory bus idle. Larger tiles would exceed the shared memory of some GPUs.
    element_count = 16384 // item_bytes if program_count <= 128 else 2048
    block_size = min(max(element_count // padded_dim, 8), 64)
    return block_size, block_size // 8, 3


@triton.jit(do_not_specialize=["layer_index", "plane_count", "context"])  # type: ignore[untyped-decorator]
def _attention_kernel(  # type: ignore[no-untyped-def]
    queries,
    output,
    storage,
    scales,
    ring_descriptors,
    layer_index,
    plane_count,
    context,
    scale,
    head_count: tl.constexpr,
    step_count: tl.constexpr,
    head_dim: tl.constexpr,
    padded_dim: tl.constexpr,
    alignment: tl.constexpr,
    block_size: tl.constexpr,
    stage_count: tl.constexpr,
):
    # The steps of a head have consecutive program ids, so later steps find its keys in the GPU's cache.
    step, head, row = tl.program_id(0) % step_count, tl.program_id(0) // step_count, tl.program_id(1)
    offset = tl.multiple_of(tl.load(ring_descriptors + 3 * row), alignment)
    capacity, length = tl.load(ring_descriptors + 3 * row + 1), tl.load(ring_descriptors + 3 * row + 2)
    key_entry, value_distance = (2 * layer_index * plane_count + head) * capacity, plane_count * capacity
    keys = storage + offset + key_entry * head_dim
    values = keys + value_distance * head_dim
    filled_count = tl.minimum(length, capacity).to(tl.int32)
    newest_index = ((length - 1) % tl.maximum(capacity, 1)).to(tl.int32)
    lanes, columns = tl.arange(0, block_size), tl.arange(0, padded_dim)
    column_mask = columns < head_dim
    query_offsets = ((row * step_count + step) * head_count + head) * head_dim + columns
    query = tl.load(queries + query_offsets, column_mask, 0).to(tl.float32) * scale

    # Each lane keeps its own online softmax, so lanes are reduced only once, after the loop.
    running_max, running_sum = tl.full([block_size], -1e30, tl.float32), tl.zeros([block_size], tl.float32)
    accumulator = tl.zeros([block_size, padded_dim], tl.float32)
    for start in tl.range(0, filled_count, block_size, num_stages=stage_count):
        entries = start + lanes
        wraparound = tl.where(entries > newest_index, filled_count, 0)
        distance = newest_index - entries + wraparound - (step_count - 1 - step)
        entry_mask = (entries < filled_count) & (distance >= 0) & (distance < context)
        element_offsets, load_mask = entries[:, None] * head_dim + columns, entry_mask[:, None] & column_mask
        key = tl.load(keys + element_offsets, load_mask, 0)
        value = tl.load(values + element_offsets, load_mask, 0)
        score = tl.sum(key.to(tl.float32) * query, 1)
        if scales is not None:
            key_scales = scales + offset // head_dim + key_entry + entries
            score *= tl.load(key_scales, entry_mask, 0)
        score = tl.where(entry_mask, score, -float("inf"))
        new_max = tl.maximum(running_max, score)
        rescale, weight = tl.exp2(running_max - new_max), tl.exp2(score - new_max)
        running_sum = running_sum * rescale + weight
        if scales is not None:
            weight *= tl.load(key_scales + value_distance, entry_mask, 0)
        accumulator = accumulator * rescale[:, None] + weight[:, None] * value.to(tl.float32)
        running_max = new_max
    rescale = tl.exp2(running_max - tl.max(running_max, 0))
    result = tl.sum(accumulator * rescale[:, None], 0) / tl.maximum(tl.sum(running_sum * rescale, 0), 1e-30)
    tl.store(output + query_offsets, result, column_mask)


def compute_attention(
    queries: Tensor,
    storage: Tensor,
    scales: Tensor | None,
    ring_descriptors: Tensor,
    layer_index: int,
    plane_count: int,
    context: int,
) -> Tensor:
    """Map contiguous `queries` [n, steps, heads, d], the newest positions of each row, to [n, steps, dim].

    `ring_descriptors` [n, 3] holds each row's offset in elements from the start of `storage`, its capacity,
    and the total number of positions written to it. The data at that offset is [layers, 2, plane_count,
    capacity, d], and its first planes are the row's heads. An empty ring buffer gives zeros. If `storage` is
    int8, `scales` has a factor for each d of its elements.
    """
    row_count, step_count, head_count, head_dim = queries.shape
    output = queries.new_empty(row_count, step_count, head_count * head_dim)
    padded_dim, scale = triton.next_power_of_2(head_dim), head_dim**-0.5 * math.log2(math.e)
    alignment = math.gcd(head_dim, 16 // storage.itemsize)
    program_count = row_count * step_count * head_count
    block_size, warp_count, stage_count = _select_tiling(program_count, padded_dim, storage.itemsize, context)
    _attention_kernel[head_count * step_count, row_count](
        *(queries, output, storage, scales, ring_descriptors, layer_index, plane_count, context, scale),
        *(head_count, step_count, head_dim, padded_dim, alignment, block_size, stage_count),
        num_warps=warp_count,
        enable_fp_fusion=True,
    )
    return output
