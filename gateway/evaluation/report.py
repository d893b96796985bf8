"""Formats evaluation results as a text table or as JSON."""

import json
from collections.abc import Sequence
from dataclasses import asdict
from typing import Any

from gateway.evaluation.scoring import ClipFailure, ClipResult, ErrorCounts
from gateway.evaluation.summary import Summary
from gateway.utils.tables import align_columns

_HEADER = ("LANGUAGE", "CLIPS", "LENGTH", "ERROR RATE", "SUB", "INS", "DEL", "REPEATS", "WRONG LANG", "EMPTY")
_MAX_EXCERPT_LENGTH = 200


def format_table(summary: Summary) -> str:
    rows: list[Sequence[str]] = [_HEADER]
    for group in summary.languages:
        counts = group.counts
        rate = "-" if counts.error_rate is None else f"{counts.error_rate:.1%}"
        cells = (
            *(group.language, group.clip_count, counts.reference_length, f"{rate} {group.metric}"),
            *(counts.substitutions, counts.insertions, counts.deletions, counts.repeats),
            *(group.wrong_language_count, group.empty_count),
        )
        rows.append([str(cell) for cell in cells])
    lines = align_columns(rows, str.rjust) if summary.languages else []
    if summary.non_speech_clip_count:
        lines.append(
            f"Non-speech clips: {summary.non_speech_clip_count}; "
            f"words transcribed from them: {summary.non_speech_word_count}"
        )
    if summary.failures:
        lines.append(f"Failed clips, excluded from the figures: {len(summary.failures)}")
    if summary.worst_clips:
        lines += ["", "Worst clips (errors/length):"]
    for score in summary.worst_clips:
        lines += [
            f"{score.clip.path} ({score.counts.error_count}/{score.counts.reference_length})",
            f"  reference:  {_format_excerpt(score.clip.transcript)}",
            f"  hypothesis: {_format_excerpt(score.hypothesis)}",
        ]
    return "\n".join(lines)


def _format_excerpt(text: str) -> str:
    line = " ".join(text.split()) or "(empty)"
    return line if len(line) <= _MAX_EXCERPT_LENGTH else f"{line[:_MAX_EXCERPT_LENGTH]}..."


def format_json(summary: Summary, results: Sequence[ClipResult]) -> str:
    report = {
        "languages": [asdict(group) | _serialize_counts(group.counts) for group in summary.languages],
        "non_speech_clip_count": summary.non_speech_clip_count,
        "non_speech_word_count": summary.non_speech_word_count,
        "failed_clip_count": len(summary.failures),
        "worst_clips": [str(score.clip.path) for score in summary.worst_clips],
        "clips": [_serialize_result(result) for result in results],
    }
    return json.dumps(report, indent=2, ensure_ascii=False)


def _serialize_counts(counts: ErrorCounts) -> dict[str, Any]:
    return {"counts": asdict(counts), "error_rate": counts.error_rate}


def _serialize_result(result: ClipResult) -> dict[str, Any]:
    fields = asdict(result)
    clip = fields.pop("clip")
    if fields.get("words") == ():
        del fields["words"]
    fields = {"file": str(clip.pop("path")), **clip, **fields}
    return fields if isinstance(result, ClipFailure) else fields | _serialize_counts(result.counts)
