"""Chooses the language of each span of speech from a detector's estimates and the stream's history."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field

type Probabilities = dict[str, float]  # by language code

_UNIT_EVIDENCE_SECONDS = 2.5  # speech of this length counts with weight 1; estimates on less are unreliable
_MAX_EVIDENCE_WEIGHT = 2.0
_MAX_PRIOR_LOG_ODDS = 3.5  # in favor of the stream's language, regardless of the amount of evidence
_SWITCH_PROBABILITY, _DISPLACED_PROBABILITY = 0.85, 0.05


@dataclass(frozen=True, slots=True)
class LanguagePrior:
    """Log-odds against the most likely language so far. Empty at the start of a stream."""

    log_odds: dict[str, float] = field(default_factory=dict)

    @property
    def language(self) -> str:
        return get_top_language(self.log_odds)

    def add_evidence(self, probabilities: Probabilities, speech_seconds: float) -> LanguagePrior:
        weight = min(max(speech_seconds, 0.1) / _UNIT_EVIDENCE_SECONDS, _MAX_EVIDENCE_WEIGHT)
        scores = {
            code: self.log_odds.get(code, 0.0) + weight * math.log(max(probability, 1e-12))
            for code, probability in probabilities.items()
        }
        best = max(scores.values())
        return LanguagePrior(
            {code: max(score - best, -_MAX_PRIOR_LOG_ODDS) for code, score in scores.items()}
        )


def get_top_language(scores: dict[str, float]) -> str:
    return max(scores, key=scores.__getitem__)


def restrict_languages(probabilities: Probabilities, candidates: Sequence[str]) -> Probabilities:
    """Keep only `candidates`, or all if there are none. The result is not renormalized."""
    return {code: probabilities[code] for code in candidates} if candidates else probabilities


def find_language_switch(chunks: Sequence[Probabilities], language: str) -> int | None:
    """Return the index of a chunk at which the speech changes to or from `language`, if it clearly does."""
    for index, chunk in enumerate(chunks):
        other = get_top_language(chunk)
        if chunk[other] >= _SWITCH_PROBABILITY and chunk[language] <= _DISPLACED_PROBABILITY:
            is_other = [neighbor[other] > neighbor[language] for neighbor in chunks]
            edges = [edge for edge in range(1, len(chunks)) if is_other[edge - 1] != is_other[edge]]
            return min(edges, key=lambda edge: abs(edge - index - 0.5), default=None)
    return None
