"""Compares the gateway's scores with the peer's, and formats the table."""

from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

import numpy as np

from gateway.evaluation import Clip, ClipScore, ErrorCounts, score_clip

type Mode = Literal["upload", "live", "realtime"]

_TOLERANCE = 0.005  # of the error rate
_BOOTSTRAP_SAMPLES = 2000


def sum_counts(scores: list[ClipScore]) -> ErrorCounts:
    return sum((score.counts for score in scores), ErrorCounts())


def compute_wer(references: Iterable[str], hypotheses: Iterable[str]) -> float:
    """Return the pooled word error rate of English texts, in percent."""
    scores = map(score_clip, (Clip(Path(), text, "en") for text in references), hypotheses, strict=True)
    return round(100 * sum_counts(list(scores)).error_rate, 2)


@dataclass(frozen=True)
class Comparison:
    set_name: str
    mode: Mode
    detects_language: bool
    ours: list[ClipScore]
    peer: list[ClipScore]

    @property
    def margin_of_error(self) -> float:
        """Half the width of the 95% interval of the difference in error rate, by a paired bootstrap of clips.

        A set of one recording cannot be resampled, so its errors are taken as two Poisson counts.
        """
        errors = np.array([[score.counts.error_count for score in side] for side in (self.ours, self.peer)])
        lengths = np.array([score.counts.reference_length for score in self.ours])
        if len(lengths) == 1:
            return float(1.96 * np.sqrt(errors.sum()) / lengths.sum())
        samples = np.random.default_rng(0).integers(len(lengths), size=(_BOOTSTRAP_SAMPLES, len(lengths)))
        return float(1.96 * np.std((errors[0] - errors[1])[samples].sum(1) / lengths[samples].sum(1)))

    @property
    def is_passing(self) -> bool:
        ours, peer = sum_counts(self.ours), sum_counts(self.peer)
        if ours.error_rate is None or peer.error_rate is None:  # non-speech
            return ours.insertions == 0
        return ours.error_rate - peer.error_rate <= max(_TOLERANCE, self.margin_of_error)

    def format_row(self) -> str:
        ours, peer = sum_counts(self.ours), sum_counts(self.peer)
        if ours.error_rate is None or peer.error_rate is None:
            rates = f"{ours.insertions} words", f"{peer.insertions} words", ""
        else:
            rates = tuple(
                f"{100 * rate:.1f}" for rate in (ours.error_rate, peer.error_rate, self.margin_of_error)
            )
        error_type_counts = [_count_error_types(scores) for scores in (self.ours, self.peer)]
        count_cells = [f"{count}/{peer_count}" for count, peer_count in zip(*error_type_counts, strict=True)]
        language = "detected" if self.detects_language else "given"
        status = "" if self.is_passing else "WORSE"
        return format_cells(
            self.set_name, self.mode, language, ours.reference_length, *rates, *count_cells, status
        )


def _count_error_types(scores: list[ClipScore]) -> tuple[int, ...]:
    counts = sum_counts(scores)
    wrong_language_count = sum(score.is_wrong_language for score in scores)
    empty_count = sum(score.is_empty for score in scores)
    return counts.insertions, counts.deletions, counts.repeats, wrong_language_count, empty_count


def format_cells(set_name: str, *cells: object) -> str:
    return f"{set_name:18}" + "".join(f"{cell:>9}" for cell in cells).rstrip()


HEADER = format_cells(
    "set", "mode", "language", "length", "gateway", "peer", "+-", "ins", "del", "repeats", "wrong", "empty"
)
