"""Measures how well a word's confidence predicts that it is an error. Deleted words have no confidence."""

from collections.abc import Iterator
from functools import partial
from itertools import pairwise

import numpy as np
from numpy.typing import NDArray
from rapidfuzz.distance import Levenshtein

from bench.accuracy.report import format_cells
from gateway.evaluation import ClipScore
from gateway.evaluation.scoring import is_english_clip
from gateway.evaluation.tokenization import tokenize_text

_BAND_EDGES = (0, 0.5, 0.7, 0.9, 0.99, 1)
_COLUMN_WIDTH = 13


def label_errors(score: ClipScore) -> dict[int, bool]:
    """Return, by index in `score.words`, whether the error rate counts the word as substituted or inserted.

    Words that the normalizer removes, such as "uh", are omitted.
    """
    is_english = bool(score.clip.transcript) and is_english_clip(score.clip)
    tokenize = partial(tokenize_text, metric=score.metric, is_english=is_english)
    tokens = tokenize(score.hypothesis)
    operations = Levenshtein.editops(tokenize(score.clip.transcript), tokens)
    error_indices = {operation.dest_pos for operation in operations if operation.tag != "delete"}
    pieces = [(index, token) for index, word in enumerate(score.words) for token in tokenize(word.text)]
    labels: dict[int, bool] = {}
    for piece_range, token_range in _match_ranges([token for _, token in pieces], tokens):
        for word_index, _ in (pieces[index] for index in piece_range):
            labels[word_index] = labels.get(word_index, False) or not error_indices.isdisjoint(token_range)
    return labels


def _match_ranges(pieces: list[str], tokens: list[str]) -> Iterator[tuple[range, range]]:
    """Pair the tokens of single words with those of the whole text, in which "twenty five" is "25"."""
    piece_index = token_index = 0
    for block in Levenshtein.editops(pieces, tokens).as_matching_blocks():
        if block.b > token_index:
            yield range(piece_index, block.a), range(token_index, block.b)
        for offset in range(block.size):
            yield range(block.a + offset, block.a + offset + 1), range(block.b + offset, block.b + offset + 1)
        piece_index, token_index = block.a + block.size, block.b + block.size


def compute_auroc(confidences: NDArray[np.float64], is_error: NDArray[np.bool_]) -> float | None:
    """Return the probability that an error is less confident than a correct word. A tie counts half."""
    errors, correct = np.sort(confidences[is_error]), confidences[~is_error]
    if not (len(errors) and len(correct)):
        return None
    lower_counts = np.searchsorted(errors, correct, "left") + np.searchsorted(errors, correct, "right")
    return float(lower_counts.mean() / 2 / len(errors))


def format_confidence_report(scores_by_set: dict[str, list[ClipScore]]) -> str:
    bands = (f"{low:g}-{high:g}".rjust(_COLUMN_WIDTH) for low, high in pairwise(_BAND_EDGES))
    lines = [
        "For each confidence band: the percentage of its words that are errors (and its word count).",
        format_cells("set", "words", "errors", "AUROC", *bands),
    ]
    all_scores = [score for scores in scores_by_set.values() for score in scores]
    lines += [_format_row(name, scores) for name, scores in (scores_by_set | {"all": all_scores}).items()]
    return "\n".join(lines)


def _format_row(set_name: str, scores: list[ClipScore]) -> str:
    samples = [
        (confidence, is_error)
        for score in scores
        for index, is_error in label_errors(score).items()
        if (confidence := score.words[index].confidence) is not None
    ]
    confidences, labels = np.array(samples).reshape(-1, 2).T
    auroc, band_indices = compute_auroc(confidences, labels > 0), np.digitize(confidences, _BAND_EDGES[1:-1])
    bands = (labels[band_indices == index] for index in range(len(_BAND_EDGES) - 1))
    cells = (f"{100 * band.mean():.1f} ({len(band)})" if len(band) else "-" for band in bands)
    return format_cells(
        set_name,
        len(samples),
        int(labels.sum()),
        "-" if auroc is None else f"{auroc:.3f}",
        *(cell.rjust(_COLUMN_WIDTH) for cell in cells),
    )
