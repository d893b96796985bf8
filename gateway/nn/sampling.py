"""Samples a token from each row of logits, with that row's temperature, top-k and random number."""

import math

import torch
from torch import Tensor

_MAX_KERNEL_VOCAB_SIZE = 2**15  # the kernel holds a row in registers


def sample_top_k(logits: Tensor, draw_index: int, settings: Tensor, max_top_k: int) -> Tensor:
    """Map f32 logits [n, vocabulary] to tokens [n], without synchronizing with the device.

    A row of the f32 `settings` is a temperature, a top-k of at most `max_top_k`, and uniform random numbers,
    of which `draw_index` selects one. A top-k of 0 is no limit, and 1 is greedy. Any other also admits the
    tokens that tie with the k-th. A row of NaN gives an arbitrary token of the vocabulary.
    """
    vocab_size = logits.shape[1]
    if logits.is_cuda and vocab_size <= _MAX_KERNEL_VOCAB_SIZE:
        from gateway.nn.kernels import sampling

        return sampling.sample_top_k(logits, draw_index, settings)
    temperatures, top_ks, uniforms = settings[:, :1], settings[:, 1:2], settings[:, 2 + draw_index, None]
    if max_top_k > 1:
        top_logits = logits.topk(min(max_top_k, vocab_size)).values
        thresholds = top_logits.gather(1, top_ks.clamp(1, vocab_size).long() - 1)
        logits = logits.masked_fill((logits < thresholds) & (top_ks > 0), -math.inf)
    cdf = (logits / temperatures).softmax(-1).cumsum_(-1)
    tokens = (cdf < (uniforms * cdf[:, -1:]).clamp_(min=1e-30)).sum(-1)
    return torch.where(top_ks[:, 0] == 1, logits.argmax(-1), tokens)
