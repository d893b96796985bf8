"""The streaming transformer that Mimi, the language model and its depformer share."""

from collections.abc import Callable, Sequence
from functools import partial

import torch
from torch import Tensor
from torch.nn import functional

from gateway.nn.attention import AttentionMetadata, GraphAttentionMetadata, KvCache
from gateway.nn.checkpoints import Weights
from gateway.nn.config import TransformerConfig
from gateway.nn.cross_attention import (
    CrossAttention,
    CrossAttentionSource,
    EagerSourceBatch,
    GraphSourceBatch,
    SourceBatch,
    load_gate,
)
from gateway.nn.graphs import CudaGraphRunner
from gateway.nn.linear import Linear, load_linear
from gateway.nn.norm import load_norm
from gateway.nn.positions import compute_sin_embedding
from gateway.nn.precision import TensorOptions

# Keyed by the values of moshi-server's `gating`.
ACTIVATIONS: dict[str, Callable[[Tensor], Tensor]] = {
    "silu": functional.silu,
    "swish": functional.silu,
    "gelu": functional.gelu,
    "newgelu": partial(functional.gelu, approximate="tanh"),
    "gelupytorchtanh": partial(functional.gelu, approximate="tanh"),
    "relu": functional.relu,
    "relu2": lambda x: x.relu().square(),
    "relu6": functional.relu6,
    "sigmoid": torch.sigmoid,
    "hardsigmoid": functional.hardsigmoid,
    "hardswish": functional.hardswish,
}


class Transformer:
    """Holds only weights. The streams' state is in the `cache` that each call takes."""

    def __init__(
        self, weights: Weights, name: str, config: TransformerConfig, options: TensorOptions
    ) -> None:
        self._config, self._options = config, options
        layer_names = [f"{name}.layers.{index}" for index in range(config.num_layers)]
        self._layers = [_TransformerLayer(weights, layer_name, config, options) for layer_name in layer_names]
        self._cross_blocks: list[_CrossAttentionBlock] = []
        self._graph_runners: dict[KvCache, CudaGraphRunner] = {}
        self._source_base = options.copy_to_device(torch.zeros(1))  # see GraphSourceBatch
        if cross_config := config.cross_attention:
            for layer_name in layer_names:
                if config.shared_cross_attn and self._cross_blocks:
                    attention = self._cross_blocks[0].attention
                else:
                    attention = CrossAttention(
                        weights, f"{layer_name}.cross_attention", config.num_heads, options
                    )
                norm = load_norm(weights, f"{layer_name}.norm_cross", cross_config.norm, options)
                gate = load_gate(
                    weights, f"{layer_name}.cross_attention.gate.alpha", cross_config.gate, options
                )
                self._cross_blocks.append(_CrossAttentionBlock(norm, attention, gate))

    def project_source(self, source: Tensor) -> CrossAttentionSource:
        """Project `source` [length, source_dim] to the keys and values of each layer."""
        source = self._options.copy_to_device(source)
        blocks = self._cross_blocks[:1] if self._config.shared_cross_attn else self._cross_blocks
        return torch.stack([block.attention.project_source(source) for block in blocks]).contiguous()

    def __call__(
        self,
        x: Tensor,
        cache: KvCache,
        slots: Sequence[int],
        sources: Sequence[CrossAttentionSource | None] = (),
    ) -> Tensor:
        """Advance `slots` by x [n, steps, dim]. x may be overwritten. `sources` is indexed by slot."""
        if cache.uses_graphs:
            if cache not in self._graph_runners:
                self._graph_runners[cache] = CudaGraphRunner(
                    partial(self._forward_in_graph, cache), x.device, len(cache.positions)
                )
            source_descriptors = (
                [GraphSourceBatch.build_descriptors(self._source_base, [sources[slot] for slot in slots])]
                if self._cross_blocks
                else []
            )
            return self._graph_runners[cache](
                x, cache.advance_positions(slots, x.shape[1]), *source_descriptors
            )
        order = sorted(range(len(slots)), key=slots.__getitem__)
        sorted_slots = [slots[row] for row in order]
        metadata = cache.build_attention_metadata(sorted_slots, x.shape[1])
        source_batch = (
            EagerSourceBatch([sources[slot] for slot in sorted_slots], x.device)
            if self._cross_blocks
            else None
        )
        if sorted_slots == list(slots):
            return self.run_layers(x, metadata, source_batch)
        rows = torch.tensor(order).to(x.device, non_blocking=True)
        return torch.empty_like(x).index_copy_(0, rows, self.run_layers(x[rows], metadata, source_batch))

    def _forward_in_graph(
        self, cache: KvCache, x: Tensor, ring_descriptors: Tensor, source_descriptors: Tensor | None = None
    ) -> Tensor:
        """Run a step that a graph can capture. The descriptors are on the device."""
        sources = (
            None if source_descriptors is None else GraphSourceBatch(self._source_base, source_descriptors)
        )
        return self.run_layers(
            x.clone(), GraphAttentionMetadata(cache, ring_descriptors, x.shape[1]), sources
        )

    def run_layers(
        self, x: Tensor, metadata: AttentionMetadata, sources: SourceBatch | None = None
    ) -> Tensor:
        """Map x [n, steps, dim], which may be overwritten, to the same shape."""
        config = self._config
        if config.positional_embedding == "Sin":
            embedding = compute_sin_embedding(metadata.positions, config.d_model, config.max_period)
            x = x + embedding.to(x.device, x.dtype, non_blocking=True)
        for index, layer in enumerate(self._layers):
            x = layer.run_self_attention(x, metadata, index)
            if sources:
                x = self._cross_blocks[index](x, sources, 0 if config.shared_cross_attn else index)
            x = layer.run_feed_forward(x)
        return x


class _TransformerLayer:
    def __init__(
        self, weights: Weights, name: str, config: TransformerConfig, options: TensorOptions
    ) -> None:
        if config.gating is not None and config.gating not in ACTIVATIONS:
            raise ValueError(f"unknown gating {config.gating!r}: use one of {', '.join(ACTIVATIONS)}")
        self._activation = ACTIVATIONS[config.gating] if config.gating else None
        self._norm1 = load_norm(weights, f"{name}.norm1", config.norm, options)
        self._norm2 = load_norm(weights, f"{name}.norm2", config.norm, options)
        scale1, scale2 = (weights.get(f"{name}.layer_scale_{half}.scale") for half in (1, 2))
        projection = f"{name}.self_attn.in_proj"
        self._qkv_proj = Linear(weights[f"{projection}_weight"], weights.get(f"{projection}_bias"), options)
        self._out_proj = load_linear(weights, f"{name}.self_attn.out_proj", options, scale1)
        up_name, down_name = (
            ("gating.linear_in", "gating.linear_out") if config.gating else ("linear1", "linear2")
        )
        self._up_proj = load_linear(weights, f"{name}.{up_name}", options)
        self._down_proj = load_linear(weights, f"{name}.{down_name}", options, scale2)

    def run_self_attention(self, x: Tensor, metadata: AttentionMetadata, index: int) -> Tensor:
        return self._out_proj.forward_add(
            metadata.compute_attention(index, self._qkv_proj(self._norm1(x))), x
        )

    def run_feed_forward(self, x: Tensor) -> Tensor:
        if self._activation is None:
            return self._down_proj.forward_add(self._up_proj.forward_gelu(self._norm2(x)), x)
        projected = self._up_proj(self._norm2(x))
        if projected.is_cuda and self._activation is functional.silu:
            from gateway.nn.kernels.gating import apply_silu_gate

            return self._down_proj.forward_add(apply_silu_gate(projected), x)
        gate, value = projected.chunk(2, -1)
        return self._down_proj.forward_add(self._activation(gate).mul_(value), x)


class _CrossAttentionBlock:
    def __init__(
        self, norm: Callable[[Tensor], Tensor], attention: CrossAttention, gate: Callable[[Tensor], Tensor]
    ) -> None:
        self._norm, self.attention, self._gate = norm, attention, gate

    def __call__(self, x: Tensor, sources: SourceBatch, layer_index: int) -> Tensor:
        updated = x + self._gate(self.attention(self._norm(x), sources, layer_index))
        return updated if sources.has_source is None else torch.where(sources.has_source, updated, x)
