"""Token times from cross-attention, by dynamic time warping."""

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from numpy.typing import NDArray

_MEDIAN_FILTER_POSITIONS = 7  # positions


def apply_median_filter(values: NDArray[np.float32]) -> NDArray[np.float32]:
    """A running median along the last axis. Element-wise sorting is far faster than `np.median` here."""
    padded = np.pad(values, [(0, 0), (_MEDIAN_FILTER_POSITIONS // 2,) * 2], "reflect")
    columns = list(np.moveaxis(sliding_window_view(padded, _MEDIAN_FILTER_POSITIONS, axis=-1), -1, 0))
    for _ in range(_MEDIAN_FILTER_POSITIONS // 2 + 1):  # each pass removes the maximum
        largest, *rest = columns
        columns = []
        for column in rest:
            columns.append(np.minimum(largest, column))
            largest = np.maximum(largest, column)
    return np.asarray(largest)


def find_token_positions(attention: NDArray[np.float32], first_token: int) -> list[int]:
    """Return the first position of each token from `first_token` on, along the best monotonic path.

    `attention` [heads, tokens, positions] covers the audio, without the window's padding.
    """
    attention = attention / (attention.sum(2, keepdims=True) + 1e-20)
    standardized = (attention - attention.mean(1, keepdims=True)) / (attention.std(1, keepdims=True) + 1e-20)
    similarity = np.mean([apply_median_filter(head) for head in standardized[:, first_token:]], 0, np.float64)
    token_count, position_count = similarity.shape
    indexes = np.arange(position_count)
    # `totals[j]` is the score of the best path that ends at position j of the previous token.
    totals = np.where(indexes == 0, 0.0, -np.inf)
    entries: list[NDArray[np.int64]] = []  # by end position: where the best path enters the token
    diagonals = []  # by entry position: whether the previous token ended one position earlier
    for row in similarity:
        shifted = np.concatenate([[-np.inf], totals[:-1]])
        diagonal = (shifted > totals) & bool(entries)
        cumulative = np.cumsum(row)
        entry_scores = np.where(diagonal, shifted, totals) - cumulative + row
        best_scores = np.maximum.accumulate(entry_scores)
        entries.append(np.maximum.accumulate(np.where(entry_scores == best_scores, indexes, 0)))
        diagonals.append(diagonal)
        totals = best_scores + cumulative
    positions, end = [0] * token_count, position_count - 1
    for token in reversed(range(token_count)):
        positions[token] = start = int(entries[token][end])
        end = start - int(diagonals[token][start])
    return positions
