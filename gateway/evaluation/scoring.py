"""Scores one hypothesis against its clip's reference transcript. No I/O."""

import re
from collections import Counter
from dataclasses import astuple, dataclass, replace
from itertools import groupby
from operator import add, eq

from rapidfuzz.distance import Levenshtein

from gateway.evaluation.manifest import Clip
from gateway.evaluation.tokenization import (
    Metric,
    detect_script,
    select_metric,
    split_digits,
    tokenize_each_word,
    tokenize_text,
)
from gateway.text.language import match_language, parse_language

_MAX_REPEAT_PERIOD = 100  # tokens in the longest phrase whose repetition is detected


@dataclass(frozen=True, slots=True)
class ErrorCounts:
    """In words for WER and characters for CER. Pool them with `sum(counts, ErrorCounts())`."""

    reference_length: int = 0
    substitutions: int = 0
    insertions: int = 0
    deletions: int = 0
    repeats: int = 0  # inserted tokens that duplicate an adjacent token or phrase; not added to the errors

    @property
    def error_count(self) -> int:
        return self.substitutions + self.insertions + self.deletions

    @property
    def error_rate(self) -> float | None:
        """Errors per reference token; None for an empty reference."""
        return self.error_count / self.reference_length if self.reference_length else None

    def __add__(self, other: ErrorCounts) -> ErrorCounts:
        return ErrorCounts(*map(add, astuple(self), astuple(other), strict=True))


@dataclass(frozen=True, slots=True)
class HypothesisWord:
    text: str
    confidence: float | None  # None if the model reports none


@dataclass(frozen=True, slots=True)
class ClipScore:
    clip: Clip
    hypothesis: str
    reported_language: str | None
    metric: Metric
    counts: ErrorCounts  # for non-speech, each word of the hypothesis is an insertion
    is_wrong_language: bool = False
    is_empty: bool = False  # speech for which the hypothesis has no letter or digit
    words: tuple[HypothesisWord, ...] = ()  # see `include_words` of `evaluate_clips`


@dataclass(frozen=True, slots=True)
class ClipFailure:
    clip: Clip
    error: str


type ClipResult = ClipScore | ClipFailure


def score_clip(clip: Clip, hypothesis: str, reported_language: str | None = None) -> ClipScore:
    """`reported_language` is a code or an English name. Without one, the two texts' scripts are compared."""
    if not clip.transcript:
        metric = select_metric(None, hypothesis)
        # The normalizers drop bracketed text, but "[Music]" is output that the user did not expect.
        tokens = tokenize_text(re.sub(r"[][<>()]", " ", hypothesis), metric)
        return ClipScore(clip, hypothesis, reported_language, metric, _count_errors([], tokens))
    language = clip.language and parse_language(clip.language)
    metric = select_metric(language, clip.transcript)
    if is_english_clip(clip):
        counts = _count_english_errors(clip.transcript, hypothesis)
    else:
        counts = _count_errors(tokenize_text(clip.transcript, metric), tokenize_text(hypothesis, metric))
    is_empty = not any(map(str.isalnum, hypothesis))
    is_wrong_language = not is_empty and _is_wrong_language(clip, hypothesis, reported_language)
    is_empty = is_empty and counts.reference_length > 0
    return ClipScore(clip, hypothesis, reported_language, metric, counts, is_wrong_language, is_empty)


def is_english_clip(clip: Clip) -> bool:
    """Without a language, a reference whose letters are all ASCII is taken as English."""
    if language := clip.language and parse_language(clip.language):
        return language == "en"
    return all(map(str.isascii, filter(str.isalpha, clip.transcript)))


def _is_wrong_language(clip: Clip, hypothesis: str, reported_language: str | None) -> bool:
    if clip.language and reported_language and parse_language(reported_language):
        return match_language(reported_language, [clip.language]) is None
    expected, actual = detect_script(clip.transcript), detect_script(hypothesis)
    return bool(expected and actual and expected != actual)


def _count_english_errors(reference: str, hypothesis: str) -> ErrorCounts:
    """The English normalizer joins adjacent numbers, so repeats are counted on two other tokenizations.

    Each has false positives that the other lacks: word by word, "four four" for "44"; digit by digit,
    "1000" for "100". The lower count is used.
    """
    expected, actual = (tokenize_text(text, "WER", is_english=True) for text in (reference, hypothesis))
    repeats = min(
        _count_errors(tokenize_each_word(reference), tokenize_each_word(hypothesis)).repeats,
        _count_errors(split_digits(expected), split_digits(actual)).repeats,
    )
    return replace(_count_errors(expected, actual), repeats=repeats)


def _count_errors(reference: list[str], hypothesis: list[str]) -> ErrorCounts:
    operations = Levenshtein.editops(reference, hypothesis)
    tags = Counter(operation.tag for operation in operations)
    inserted = {operation.dest_pos for operation in operations if operation.tag == "insert"}
    repeats = _count_repeats(hypothesis, inserted) if inserted else 0
    return ErrorCounts(len(reference), tags["replace"], tags["insert"], tags["delete"], repeats)


def _count_repeats(tokens: list[str], inserted: set[int]) -> int:
    """Count the `inserted` indexes inside tandem repeats of `tokens`, excluding one copy of each repeat.

    The alignment may mark any copy as inserted, or parts of several, so each whole repeat is searched.
    """
    repeated: set[int] = set()
    for period in range(1, min(len(tokens) // 2, _MAX_REPEAT_PERIOD) + 1):
        start = 0
        for is_match, run in groupby(map(eq, tokens, tokens[period:], strict=False)):
            length = len(list(run))
            if is_match and length >= period:
                indexes = [index for index in range(start, start + period + length) if index in inserted]
                repeated.update(indexes[-length:])
            start += length
    return len(repeated)
