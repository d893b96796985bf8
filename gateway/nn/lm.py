"""One step of Kyutai's language model. The caller handles delays, sampling and text."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import torch
from torch import Tensor

from gateway.nn.attention import KvCache
from gateway.nn.checkpoints import Weights
from gateway.nn.conditioners import Conditioners
from gateway.nn.config import LmConfig
from gateway.nn.cross_attention import CrossAttentionSource
from gateway.nn.depformer import Depformer
from gateway.nn.embedding import Embedding, EmbeddingSum
from gateway.nn.linear import Linear, load_linear
from gateway.nn.norm import load_norm
from gateway.nn.precision import TensorOptions
from gateway.nn.shapes import check_shape
from gateway.nn.transformer import Transformer


@dataclass(frozen=True)
class LmOutput:
    """All tensors are on the model's device."""

    text_logits: Tensor  # [n, text_out_vocab_size], f32
    hidden: Tensor  # [n, d_model], the depformer's input
    head_probabilities: Tensor | None  # [n, extra heads, dim], f32


def get_cache_bytes_per_slot(config: LmConfig, options: TensorOptions, source_length: int = 0) -> int:
    """Return the KV cache size of a stream with a full context and a source of `source_length`."""
    main = config.transformer
    vector_bytes = main.d_model * options.dtype.itemsize
    entry_bytes = (
        main.d_model + main.num_heads * torch.float32.itemsize if options.int8_cache else vector_bytes
    )
    key_bytes = main.num_layers * main.context * entry_bytes
    if main.cross_attention:
        key_bytes += source_length * (1 if main.shared_cross_attn else main.num_layers) * vector_bytes
    if depformer := config.depformer:
        entry_count = depformer.transformer.num_layers * depformer.capacity
        key_bytes += entry_count * depformer.transformer.d_model * options.dtype.itemsize
    return 2 * key_bytes


class LanguageModel:
    """`weights` is the result of `load_lm`. `int8` halves the matrices, and `int8_cache` the KV cache."""

    def __init__(
        self,
        config: LmConfig,
        weights: Weights,
        *,
        slot_count: int,
        device: torch.device,
        dtype: torch.dtype,
        int8: bool = False,
        int8_cache: bool = False,
    ) -> None:
        self.config = config
        self._options = options = TensorOptions(device, dtype, int8)
        unquantized_options, transformer_config = replace(options, int8=False), config.transformer
        self.conditioners = Conditioners(config, weights)
        self.depformer = (
            Depformer(config.depformer, weights, slot_count, options) if config.depformer else None
        )
        self._embed_text = Embedding(weights, "text_emb", options)
        tables = [weights[f"emb.{index}.weight"] for index in range(config.audio_codebooks)]
        self._embed_audio = EmbeddingSum(tables, options) if tables else None
        self._transformer = Transformer(weights, "transformer", transformer_config, options)
        self._norm = load_norm(weights, "out_norm", transformer_config.norm, options)
        self._text_linear = load_linear(weights, "text_linear", unquantized_options)
        self._extra_heads = None
        if config.extra_heads and (head_count := config.extra_heads.num_heads):
            stacked = torch.cat([weights[f"extra_heads.{index}.weight"] for index in range(head_count)])
            self._extra_heads = Linear(stacked, None, unquantized_options)
        self._cache = KvCache(transformer_config, slot_count, replace(options, int8_cache=int8_cache))
        self._conditions = torch.zeros(slot_count, transformer_config.d_model, device=device, dtype=dtype)
        self._sources: list[CrossAttentionSource | None] = [None] * slot_count

    @torch.no_grad()
    def project_source(self, source: Tensor) -> CrossAttentionSource:
        """Project a cross-attention source [length, source_dim]. Slots may share the result."""
        transformer_config = self.config.transformer
        if transformer_config.cross_attention is None:
            raise ValueError("the model has no cross-attention, so it takes no source")
        source_dim = transformer_config.cross_attention.source_dim or transformer_config.d_model
        if source.ndim != 2 or not len(source) or source.shape[1] != source_dim:
            raise ValueError(f"expected a source of shape [length, {source_dim}], got {list(source.shape)}")
        return self._transformer.project_source(source)

    def set_full_context(self, slots: Sequence[int]) -> None:
        self._cache.set_full_context(slots)

    def reset(
        self, slot: int, *, condition: Tensor | None = None, source: CrossAttentionSource | None = None
    ) -> None:
        """Start a stream in `slot`, with a `condition` vector [d_model] and a projected `source`."""
        if condition is not None:
            check_shape("condition", condition, self.config.transformer.d_model)
        self._cache.reset(slot)
        self._conditions[slot] = 0 if condition is None else condition.detach()
        self._sources[slot] = source

    @torch.inference_mode()
    def step(self, slots: Sequence[int], text: Tensor, audio: Tensor) -> LmOutput:
        """Advance by the int64 tokens `text` [n] and `audio` [n, audio_codebooks]. -1 is no token."""
        self._cache.validate_slots(slots)
        check_shape("text", text, len(slots))
        check_shape("audio", audio, len(slots), self.config.audio_codebooks)
        index = torch.tensor(slots).to(self._options.device, non_blocking=True)
        x = self._embed_text(text) + self._conditions.index_select(0, index)
        if self._embed_audio:
            x += self._embed_audio(audio)
        hidden = self._norm(self._transformer(x[:, None], self._cache, slots, self._sources)[:, 0])
        probabilities = None
        if self._extra_heads and (heads_config := self.config.extra_heads):
            probabilities = (
                self._extra_heads(hidden)
                .float()
                .view(-1, heads_config.num_heads, heads_config.dim)
                .softmax(-1)
            )
        return LmOutput(self._text_linear(hidden).float(), hidden, probabilities)
