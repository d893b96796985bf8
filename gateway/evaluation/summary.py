"""Aggregates per-clip results by language. No I/O."""

from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass

from gateway.evaluation.scoring import ClipFailure, ClipResult, ClipScore, ErrorCounts
from gateway.evaluation.tokenization import Metric
from gateway.text.language import UNDETERMINED


@dataclass(frozen=True, slots=True)
class LanguageSummary:
    language: str  # "und" for clips without one
    metric: Metric
    clip_count: int
    counts: ErrorCounts
    wrong_language_count: int
    empty_count: int


@dataclass(frozen=True, slots=True)
class Summary:
    languages: list[LanguageSummary]  # speech clips only
    non_speech_clip_count: int
    non_speech_word_count: int
    worst_clips: list[ClipScore]  # by descending error count
    failures: list[ClipFailure]  # excluded from every figure above


def summarize_results(results: Iterable[ClipResult], worst_count: int = 5) -> Summary:
    failures: list[ClipFailure] = []
    non_speech: list[ClipScore] = []
    incorrect: list[ClipScore] = []
    groups: defaultdict[tuple[str, Metric], list[ClipScore]] = defaultdict(list)
    for result in results:
        if isinstance(result, ClipFailure):
            failures.append(result)
            continue
        if result.clip.transcript:
            groups[result.clip.language or UNDETERMINED, result.metric].append(result)
        else:
            non_speech.append(result)
        if result.counts.error_count:
            incorrect.append(result)
    languages = [
        LanguageSummary(
            language,
            metric,
            clip_count=len(scores),
            counts=sum((score.counts for score in scores), ErrorCounts()),
            wrong_language_count=sum(score.is_wrong_language for score in scores),
            empty_count=sum(score.is_empty for score in scores),
        )
        for (language, metric), scores in sorted(groups.items())
    ]
    incorrect.sort(key=lambda score: (-score.counts.error_count, score.counts.reference_length))
    word_count = sum(score.counts.insertions for score in non_speech)
    return Summary(languages, len(non_speech), word_count, incorrect[:worst_count], failures)
