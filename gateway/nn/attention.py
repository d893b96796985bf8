"""Self-attention over a KV cache with one ring buffer per slot, which is read and written in place."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Protocol

import torch
from torch import Tensor
from torch.nn import functional

from gateway.nn.config import TransformerConfig
from gateway.nn.graphs import GRAPH_RECORDERS
from gateway.nn.positions import compute_rope_rotations
from gateway.nn.precision import TensorOptions

_MIN_SPAN = 32


def compute_attention(q: Tensor, k: Tensor, v: Tensor, mask: Tensor | None = None) -> Tensor:
    """Attend from q [n, heads, steps, d] to k and v [n, heads, span, d], with the additive `mask`."""
    if q.dtype == torch.float32 or not q.is_cpu:
        return functional.scaled_dot_product_attention(q, k, v, mask)
    if k.shape[2] < _MIN_SPAN:  # oneDNN would compile kernels for each of these spans
        return compute_attention(q.float(), k.float(), v.float(), None if mask is None else mask.float()).to(
            q.dtype
        )
    # For a few 16-bit queries, the fused CPU kernel is up to 10 times slower than two matmuls.
    scores, scale = q @ k.mT, q.shape[-1] ** -0.5
    scores = scores.mul_(scale) if mask is None else torch.add(mask, scores, alpha=scale)
    return scores.softmax(-1) @ v


class KvCache:
    """Keys and values of the last `capacity` positions of each slot (default: `config.context`).

    The storage is uninitialized, so only the pages that streams have reached are resident. In eager mode, a
    slot's entries are zeroed just before their first read, because an additive mask cannot hide a NaN.
    With `options.int8_cache`, the vector of each head and position is quantized with a scale of its own.
    """

    def __init__(
        self, config: TransformerConfig, slot_count: int, options: TensorOptions, capacity: int | None = None
    ) -> None:
        self.config, self.options = config, options
        self.capacity = capacity or config.context
        shape = (config.num_layers, 2, slot_count, config.num_heads, self.capacity, config.head_dim)
        dtype = torch.int8 if options.int8_cache else options.dtype
        self.storage = torch.empty(shape, device=options.device, dtype=dtype)
        self.scales = torch.empty(*shape[:-1], 1, device=options.device) if options.int8_cache else None
        self._keys, self._values = self.storage[:, 0].unbind(), self.storage[:, 1].unbind()
        # Per layer: [slots, capacity, 2, heads, d].
        self._ring_buffers = self.storage.permute(0, 2, 4, 1, 3, 5).unbind()
        self.positions = [0] * slot_count
        self.uses_graphs = options.device.type in GRAPH_RECORDERS
        # Per slot, the number of leading entries that hold no data of a previous stream.
        self._cleared_lengths = [0] * slot_count

    def validate_slots(self, slots: Sequence[int]) -> None:
        slot_count = len(self.positions)
        if not slots or len(set(slots)) < len(slots) or min(slots) < 0 or max(slots) >= slot_count:
            raise ValueError(
                f"expected one or more distinct slots from 0 to {slot_count - 1}, got {list(slots)}"
            )

    def reset(self, slot: int) -> None:
        self.validate_slots([slot])
        self.positions[slot] = self._cleared_lengths[slot] = 0

    def set_full_context(self, slots: Sequence[int]) -> None:
        """Move `slots` to the end of their context, to profile a worst-case step."""
        for slot in slots:
            self.positions[slot] = max(self.positions[slot], self.capacity)

    def build_attention_metadata(self, slots: Sequence[int], step_count: int) -> AttentionMetadata:
        """Advance the sorted `slots` by `step_count` positions, and return the eager step's metadata."""
        start_positions = [self.positions[slot] for slot in slots]
        positions = torch.tensor([range(start, start + step_count) for start in start_positions])
        runs = []
        for rows in _split_contiguous_runs(slots):
            span = self._get_span(max(start_positions[rows]) + step_count)
            for slot in slots[rows]:
                self.positions[slot] += step_count
                if self._cleared_lengths[slot] < span:
                    # An int8 entry is zero if its scale is.
                    floats = self.storage if self.scales is None else self.scales
                    floats[:, :, slot, :, self._cleared_lengths[slot] : span] = 0
                    self._cleared_lengths[slot] = span
            is_unmasked = (
                step_count == 1 and min(start_positions[rows]) + 1 >= span and span <= self.config.context
            )
            mask = None if is_unmasked else self._build_mask(positions[rows], span)
            runs.append(_ContiguousRun(rows, slice(slots[rows.start], slots[rows.stop - 1] + 1), span, mask))
        return _EagerAttentionMetadata(self, torch.tensor(slots), positions, runs)

    def build_lockstep_metadata(self, row_count: int, position: int) -> AttentionMetadata:
        """Return reusable metadata for one step of the first `row_count` slots, which are all at `position`.

        The caller tracks the position, and `capacity` must not exceed the context.
        """
        if self.uses_graphs:
            descriptors = self.build_ring_descriptors(range(row_count), [position + 1] * row_count)
            return GraphAttentionMetadata(self, descriptors.to(self.options.device), 1)
        run = _ContiguousRun(slice(row_count), slice(row_count), min(position + 1, self.capacity), None)
        return _EagerAttentionMetadata(
            self, torch.arange(row_count), torch.full((row_count, 1), position), [run]
        )

    def write_entries(self, layer_index: int, indices: tuple[Tensor, Tensor], entries: Tensor) -> None:
        """Store keys and values [n, steps, 2, heads, d] at the slots and ring buffer indices in `indices`."""
        if self.scales is not None:
            scales = entries.abs().amax(-1, keepdim=True).float().clamp_(min=1e-12).div_(127)
            self.scales[layer_index].permute(1, 3, 0, 2, 4).index_put_(indices, scales)
            entries = (entries / scales).round_().to(torch.int8)
        self._ring_buffers[layer_index].index_put_(indices, entries)

    def read_entries(self, layer_index: int, slots: slice, span: int) -> tuple[Tensor, ...]:
        """Return the first `span` keys and values of `slots`, each [n, heads, span, d]."""
        if self.scales is None:
            return self._keys[layer_index][slots, :, :span], self._values[layer_index][slots, :, :span]
        entries, scales = (x[layer_index, :, slots, :, :span] for x in (self.storage, self.scales))
        return (entries * scales).to(self.options.dtype).unbind()

    def build_ring_descriptors(self, slots: Sequence[int], lengths: Sequence[int]) -> Tensor:
        """Return [n, 3] on the host, as `kernels.attention.compute_attention` takes it."""
        slot_stride = self.storage.stride(2)
        columns = [[slot * slot_stride for slot in slots], [self.capacity] * len(slots), lengths]
        return torch.tensor(columns).T.contiguous()

    def advance_positions(self, slots: Sequence[int], step_count: int) -> Tensor:
        """Advance `slots` for a graph step, and return their ring descriptors."""
        for slot in slots:
            self.positions[slot] += step_count
        return self.build_ring_descriptors(slots, [self.positions[slot] for slot in slots])

    def _get_span(self, length: int) -> int:
        """Return the number of entries to read, rounded up because oneDNN compiles a kernel per size."""
        span = max(_MIN_SPAN, 1 << (length - 1).bit_length())
        # Reading a prefix requires a copy, so above half the capacity the whole buffer is cheaper.
        return span if 2 * span <= self.capacity else self.capacity

    def _build_mask(self, positions: Tensor, span: int) -> Tensor:
        """Return the additive mask [n, 1, steps, span] for the query `positions` [n, steps]."""
        query_positions = positions.to(self.options.device, non_blocking=True)[:, None, :, None]
        newest_positions = query_positions[:, :, -1:]
        entry_indices = torch.arange(span, device=self.options.device)
        key_positions = newest_positions - (newest_positions - entry_indices) % self.capacity
        oldest_positions = (query_positions - (self.config.context - 1)).clamp_(min=0)
        is_masked = (key_positions > query_positions) | (key_positions < oldest_positions)
        return torch.zeros_like(is_masked, dtype=self.options.dtype).masked_fill_(is_masked, -math.inf)


@dataclass(frozen=True)
class _ContiguousRun:
    """Rows of a batch whose slots are consecutive, so that one view covers their caches."""

    rows: slice
    slots: slice
    span: int
    mask: Tensor | None


class AttentionMetadata(Protocol):
    """The positions, cache indices and RoPE factors of one step, which all layers share."""

    @property
    def positions(self) -> Tensor:
        """[n, steps]"""

    def compute_attention(self, layer_index: int, projected: Tensor) -> Tensor:
        """Cache the keys and values of `projected` [n, steps, 3 * dim], and return [n, steps, dim]."""


class _EagerAttentionMetadata:
    def __init__(self, cache: KvCache, slots: Tensor, positions: Tensor, runs: list[_ContiguousRun]) -> None:
        config, device = cache.config, cache.options.device
        self._cache, self.positions, self._runs = cache, positions, runs
        self._qkv_shape = (*positions.shape, 3, config.num_heads, config.head_dim)
        self._write_indices = (
            slots[:, None].to(device, non_blocking=True),
            (positions % cache.capacity).to(device, non_blocking=True),
        )
        self._rope_factors = None
        if config.positional_embedding == "Rope":
            rotation = compute_rope_rotations(positions, config.head_dim, config.max_period)
            # The factor for values is 1, so that one multiplication rotates the fused QKV projection.
            rope_factors = torch.stack([rotation, rotation, torch.ones_like(rotation)], 2)[:, :, :, None]
            self._rope_factors = rope_factors.to(device, non_blocking=True)

    def compute_attention(self, layer_index: int, projected: Tensor) -> Tensor:
        cache, qkv = self._cache, projected.view(self._qkv_shape)
        if self._rope_factors is not None:
            qkv = (qkv.float().view(torch.complex64) * self._rope_factors).view(torch.float32).to(qkv.dtype)
        cache.write_entries(layer_index, self._write_indices, qkv[:, :, 1:])
        q = qkv[:, :, 0].transpose(1, 2)
        outputs = []
        for run in self._runs:
            keys, values = cache.read_entries(layer_index, run.slots, run.span)
            outputs.append(compute_attention(q[run.rows], keys, values, run.mask))
        return (outputs[0] if len(outputs) == 1 else torch.cat(outputs)).transpose(1, 2).flatten(2)


class GraphAttentionMetadata:
    """Takes the result of `KvCache.advance_positions` on the device, and reads no host memory."""

    def __init__(self, cache: KvCache, ring_descriptors: Tensor, step_count: int) -> None:
        self._cache, self._ring_descriptors, self._step_count = cache, ring_descriptors, step_count
        self._rotations = None
        if (config := cache.config).positional_embedding == "Rope":
            rotations = compute_rope_rotations(self.positions, config.head_dim, config.max_period)
            self._rotations = torch.view_as_real(rotations)

    @property
    def positions(self) -> Tensor:
        lengths = self._ring_descriptors[:, 2:]
        return lengths + torch.arange(-self._step_count, 0, device=lengths.device)

    def compute_attention(self, layer_index: int, projected: Tensor) -> Tensor:
        from gateway.nn.kernels import attention, cache_write

        cache, config = self._cache, self._cache.config
        plane_count = len(cache.positions) * config.num_heads
        rings = cache.storage, cache.scales, self._ring_descriptors, layer_index, plane_count
        qkv = projected.view(*projected.shape[:2], 3, config.num_heads, config.head_dim)
        queries = cache_write.write_cache(qkv, self._rotations, *rings)
        return attention.compute_attention(queries, *rings, config.context)


def _split_contiguous_runs(slots: Sequence[int]) -> list[slice]:
    """Split the rows of `slots` into slices of consecutive slot indices."""
    start_rows = [row for row, slot in enumerate(slots) if row == 0 or slot != slots[row - 1] + 1]
    return [slice(start, stop) for start, stop in zip(start_rows, [*start_rows[1:], len(slots)], strict=True)]
