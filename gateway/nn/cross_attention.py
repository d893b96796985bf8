"""Cross-attention to a source that is fixed at the start of each stream, such as a voice."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence

import torch
from torch import Tensor

from gateway.nn.attention import compute_attention
from gateway.nn.checkpoints import Weights
from gateway.nn.config import GateType
from gateway.nn.linear import Linear, load_linear
from gateway.nn.precision import TensorOptions

# Projected keys and values, contiguous: [layers (1 if shared), 2, heads, length, d].
type CrossAttentionSource = Tensor

_UNLIMITED_CONTEXT = 2**31 - 1


class CrossAttention:
    def __init__(self, weights: Weights, name: str, head_count: int, options: TensorOptions) -> None:
        self._head_count = head_count
        self._q_proj, self._kv_proj = (
            Linear(
                weights[f"{name}.in_proj_weight_{part}"], weights.get(f"{name}.in_proj_bias_{part}"), options
            )
            for part in ("q", "kv")
        )
        self._out_proj = load_linear(weights, f"{name}.out_proj", options)

    def project_source(self, source: Tensor) -> Tensor:
        """Project `source` [length, source_dim] to keys and values [2, heads, length, d]."""
        return self._kv_proj(source).view(len(source), 2, self._head_count, -1).permute(1, 2, 0, 3)

    def __call__(self, x: Tensor, sources: SourceBatch, layer_index: int) -> Tensor:
        """Map x [n, 1, dim] to [n, 1, dim]."""
        queries = self._q_proj(x).view(*x.shape[:2], self._head_count, -1)
        return self._out_proj(sources.compute_attention(layer_index, queries))


class SourceBatch(ABC):
    """The cross-attention sources of one step. A row may have no source."""

    has_source: Tensor | None  # [n, 1, 1], or None if every row has a source

    @abstractmethod
    def compute_attention(self, layer_index: int, queries: Tensor) -> Tensor:
        """Map `queries` [n, 1, heads, d] to [n, 1, dim]. Rows without a source are zero."""


class EagerSourceBatch(SourceBatch):
    def __init__(self, sources: Sequence[CrossAttentionSource | None], device: torch.device) -> None:
        self._sources, has_source = sources, [source is not None for source in sources]
        self.has_source = None if all(has_source) else torch.tensor(has_source).to(device)[:, None, None]

    def compute_attention(self, layer_index: int, queries: Tensor) -> Tensor:
        outputs = [
            torch.zeros_like(q) if source is None else compute_attention(q, *source[layer_index, :, None])
            for q, source in zip(queries.transpose(1, 2).split(1), self._sources, strict=True)
        ]
        return torch.cat(outputs).transpose(1, 2).flatten(2)


class GraphSourceBatch(SourceBatch):
    """Takes the result of `build_descriptors` on the device, so one graph serves all source lengths."""

    def __init__(self, base: Tensor, ring_descriptors: Tensor) -> None:
        self._base, self._ring_descriptors = base, ring_descriptors
        self.has_source = ring_descriptors[:, 1, None, None] > 0

    @staticmethod
    def build_descriptors(base: Tensor, sources: Sequence[CrossAttentionSource | None]) -> Tensor:
        """Describe each source as a full ring buffer for `kernels.attention.compute_attention`.

        Offsets are relative to `base`, which is any tensor of the same dtype that outlives the graph.
        """
        base_address, item_bytes = base.data_ptr(), base.itemsize
        descriptors = [
            [0] * 3
            if source is None
            else [(source.data_ptr() - base_address) // item_bytes, *[source.shape[3]] * 2]
            for source in sources
        ]
        return torch.tensor(descriptors)

    def compute_attention(self, layer_index: int, queries: Tensor) -> Tensor:
        from gateway.nn.kernels import attention

        return attention.compute_attention(
            queries,
            self._base,
            None,
            self._ring_descriptors,
            layer_index,
            queries.shape[2],
            _UNLIMITED_CONTEXT,
        )


def load_gate(
    weights: Weights, name: str, gate_type: GateType, options: TensorOptions
) -> Callable[[Tensor], Tensor]:
    """Return the gate that scales the cross-attention output before the residual addition."""
    if gate_type == "Normal":
        return lambda x: x

    def apply_activation(x: Tensor) -> Tensor:
        if "Tanh" in gate_type:
            return x.tanh()
        return (x if gate_type.endswith("LearnableBias") else x - 4).sigmoid()

    if gate_type.startswith("Constant"):
        scale = options.copy_to_device(apply_activation(weights[name].float()))
        return lambda x: x * scale
    down_proj = load_linear(weights, f"{name}.0", options)
    up_proj = load_linear(weights, f"{name}.2", options)
    return lambda x: x * apply_activation(up_proj(down_proj(x).relu_()))
