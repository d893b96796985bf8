"""Batched token sampling, with a temperature, top-k and seed for each row."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from gateway.nn.sampling import sample_top_k
from gateway.streams import SamplingParams

_MIN_TEMPERATURE, _MAX_TEMPERATURE = 1e-5, 1e5  # outside this range, f32 logits overflow or underflow
_MAX_TOP_K = 2**31  # larger than any vocabulary


class SamplingState:
    """One stream's sampling settings and random generator. `params` overrides the keyword defaults.

    With `top_k=None`, the whole vocabulary is sampled and `params.top_k` is ignored.
    """

    def __init__(
        self, params: SamplingParams, *, temperature: float, top_k: int | None, seed: int | None
    ) -> None:
        if params.temperature is not None:
            temperature = params.temperature
        if params.top_k is not None and top_k is not None:
            top_k = params.top_k
        if params.seed is not None:
            seed = params.seed % 2**64
        self.is_greedy = not temperature > _MIN_TEMPERATURE or (top_k is not None and top_k <= 1)
        self.temperature = 1.0 if self.is_greedy else min(temperature, _MAX_TEMPERATURE)
        self.top_k = 1 if self.is_greedy else min(top_k or 0, _MAX_TOP_K)  # 0: no limit
        self.generator = np.random.default_rng(seed)


def build_sampling_tensor(states: Sequence[SamplingState], draw_count: int) -> Tensor:
    """Return [n, 2 + draw_count] on the host: each row's temperature, top-k and uniform random numbers.

    Each stream has its own generator, so its tokens do not depend on the rest of the batch.
    """
    rows = np.empty((len(states), 2 + draw_count))
    rows[:, 0], rows[:, 1] = [state.temperature for state in states], [state.top_k for state in states]
    for state, uniforms in zip(states, rows[:, 2:], strict=True):
        state.generator.random(out=uniforms)
    return torch.from_numpy(rows.astype(np.float32))


@dataclass(frozen=True)
class Sampler:
    """Samples rows whose top-k is at most `max_top_k`."""

    max_top_k: int = _MAX_TOP_K
    is_greedy: bool = False  # for all rows

    def __call__(self, logits: Tensor, draw_index: int, sampling_tensor: Tensor) -> Tensor:
        """Map f32 logits [n, vocabulary] to tokens [n], without synchronizing with the device."""
        if self.is_greedy:
            return logits.argmax(-1)
        return sample_top_k(logits, draw_index, sampling_tensor, self.max_top_k)


def select_sampler(states: Sequence[SamplingState]) -> Sampler:
    """Return the cheapest sampler that supports all of `states`."""
    top_ks = {state.top_k for state in states}
    return Sampler(max(top_ks), is_greedy=top_ks == {1})


def sample_tokens(logits: Tensor, states: Sequence[SamplingState]) -> Tensor:
    """Return one token for each row of f32 logits [n, vocabulary]."""
    if all(state.is_greedy for state in states):
        return logits.argmax(-1)
    sampling_tensor = build_sampling_tensor(states, 1).to(logits.device, non_blocking=True)
    return select_sampler(states)(logits, 0, sampling_tensor)
