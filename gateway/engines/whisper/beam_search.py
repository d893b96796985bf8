"""Beam search in which all beams share one KV cache, so a common prefix is stored and read once."""

from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import NDArray

type Logits = NDArray[np.float32]  # [beams, vocabulary]
# Takes each beam's new token and position, the cache entries to retain, and each beam's visible entries.
type StepFunction = Callable[[NDArray[Any], NDArray[Any], NDArray[Any], NDArray[np.bool_]], Logits]

_PRUNING_MARGIN = 5.0  # a beam whose log-probability is this far below the best one's is dropped


def compute_log_softmax(logits: Logits) -> Logits:
    shifted: Logits = logits - logits.max(-1, keepdims=True)
    shifted -= np.log(np.exp(shifted).sum(-1, keepdims=True))
    return shifted


def search_beams(
    logits: Logits,
    prompt_length: int,
    step: StepFunction,
    *,
    end_token: int,
    beam_size: int,
    max_tokens: int,
    repetition_penalty: float,
) -> tuple[list[int], list[float]]:
    """Return the sequence with the best log-probability per token, and the log-probability of each token.

    If the sequence finished, one more log-probability follows: that of `end_token`.
    `logits` is the output for the prompt's last token. Suppressed tokens have a logit of -inf.
    """
    sequences: list[list[int]] = [[]]
    scores = [[0.0]]  # for each beam, the total log-probability of each of its prefixes
    visible = np.ones((1, prompt_length), np.bool_)
    finished: list[tuple[list[int], list[float]]] = []
    for position in range(prompt_length, prompt_length + max_tokens):
        if repetition_penalty != 1:
            for row, sequence in zip(logits, sequences, strict=True):
                row[sequence] = np.minimum(
                    row[sequence] * repetition_penalty, row[sequence] / repetition_penalty
                )
        totals = compute_log_softmax(logits)
        totals += np.array([score[-1] for score in scores], np.float32)[:, None]
        floor = max([float(totals.max()), *(score[-1] for _, score in finished)]) - _PRUNING_MARGIN
        candidates = np.flatnonzero(totals >= floor)
        candidates = candidates[np.argsort(-totals.ravel()[candidates], kind="stable")[: 2 * beam_size]]
        extensions = []
        for rank, candidate in enumerate(candidates.tolist()):
            beam, token = divmod(candidate, totals.shape[1])
            if token != end_token:
                extensions.append((beam, token))
            elif rank < beam_size:
                finished.append((sequences[beam], [*scores[beam], float(totals[beam, token])]))
        if len(finished) >= beam_size or not extensions:
            break
        del extensions[beam_size:]
        sequences = [[*sequences[beam], token] for beam, token in extensions]
        scores = [[*scores[beam], float(totals[beam, token])] for beam, token in extensions]
        parents, tokens = np.array(extensions).T.copy()
        retained = np.flatnonzero(visible[parents].any(0))
        visible = np.hstack([visible[parents][:, retained], np.eye(len(tokens), dtype=np.bool_)])
        logits = step(tokens, np.full(len(tokens), position), retained, visible)
    results = finished or list(zip(sequences, scores, strict=True))
    sequence, score = max(results, key=lambda result: result[1][-1] / max(len(result[0]), 1))
    return sequence, np.diff(score).tolist()
