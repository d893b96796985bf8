"""Sampling with classifier-free guidance (CFG) for the rows of a batch that request it."""

from collections.abc import Sequence
from dataclasses import dataclass

import torch
from torch import Tensor

from gateway.engines.kyutai.delay_pattern import stack_tokens
from gateway.engines.kyutai.sampling import (
    Sampler,
    SamplingState,
    build_sampling_tensor,
    sample_tokens,
    select_sampler,
)
from gateway.nn.depformer import Depformer


class GuidedBatch:
    """A batch of n rows, followed by one unconditional row for each row whose `cfg_alpha` is not None."""

    def __init__(self, cfg_alphas: Sequence[float | None]) -> None:
        self._row_count = len(cfg_alphas)
        guided_rows = [row for row, alpha in enumerate(cfg_alphas) if alpha is not None]
        self._has_guidance = bool(guided_rows)
        unconditional_rows = {row: index for index, row in enumerate(guided_rows, self._row_count)}
        # An unconditional row gets its conditional row's logits and random numbers, and thus its tokens.
        self._conditional_rows = rows = [*range(self._row_count), *guided_rows]
        self._row_pairs = stack_tokens([[unconditional_rows.get(row, row), row] for row in rows])
        alphas = [cfg_alphas[row] if row in unconditional_rows else 1 for row in rows]
        self._alphas = torch.tensor(alphas, dtype=torch.float32)[:, None]

    def sample_text(self, logits: Tensor, states: Sequence[SamplingState]) -> Tensor:
        """Map the logits of all rows, unconditional ones included, to text tokens [n]."""
        if self._has_guidance:
            row_pairs = self._row_pairs.to(logits.device, non_blocking=True)
            alphas = self._alphas.to(logits.device, non_blocking=True)
            logits = _apply_guidance(logits, row_pairs, alphas)[: self._row_count]
        return sample_tokens(logits, states)

    def sample_audio(
        self, depformer: Depformer, hidden: Tensor, text_tokens: Tensor, states: Sequence[SamplingState]
    ) -> Tensor:
        """Map the `hidden` states of all rows and `text_tokens` [n] to audio tokens [n, codebooks]."""
        # One CUDA graph serves all sampling settings, because capturing another would stall every stream.
        sampler = Sampler() if depformer.uses_graphs else select_sampler(states)
        guided_sampler = _GuidedSampler(sampler, depformer.uses_graphs or self._has_guidance)
        sampling_tensor = build_sampling_tensor(states, depformer.slice_count)
        if self._has_guidance:
            text_tokens = text_tokens[self._conditional_rows]
            sampling_tensor = sampling_tensor[self._conditional_rows]
        tokens = depformer.generate(
            hidden, text_tokens, guided_sampler, sampling_tensor, self._row_pairs, self._alphas
        )
        return tokens[: self._row_count]


@dataclass(frozen=True)
class _GuidedSampler:
    """Compares by value, because the depformer caches one CUDA graph for each distinct sampler."""

    sampler: Sampler
    has_guidance: bool

    def __call__(
        self, logits: Tensor, codebook_index: int, sampling_tensor: Tensor, row_pairs: Tensor, alphas: Tensor
    ) -> Tensor:
        if self.has_guidance:
            logits = _apply_guidance(logits, row_pairs, alphas)
        return self.sampler(logits, codebook_index, sampling_tensor)


def _apply_guidance(logits: Tensor, row_pairs: Tensor, alphas: Tensor) -> Tensor:
    unconditional, conditional = logits[row_pairs].unbind(1)
    return torch.lerp(unconditional, conditional, alphas)
