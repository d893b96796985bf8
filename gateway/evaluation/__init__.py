"""Accuracy evaluation: load a manifest, transcribe its clips, score the texts and summarize the scores."""

from gateway.evaluation.manifest import Clip, load_manifest
from gateway.evaluation.runner import evaluate_clips
from gateway.evaluation.scoring import (
    ClipFailure,
    ClipResult,
    ClipScore,
    ErrorCounts,
    HypothesisWord,
    score_clip,
)
from gateway.evaluation.summary import LanguageSummary, Summary, summarize_results

__all__ = [
    "Clip",
    "ClipFailure",
    "ClipResult",
    "ClipScore",
    "ErrorCounts",
    "HypothesisWord",
    "LanguageSummary",
    "Summary",
    "evaluate_clips",
    "load_manifest",
    "score_clip",
    "summarize_results",
]
