"""Reads a TSV or CSV manifest of audio files and their reference transcripts."""

import csv
import json
import re
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from gateway.errors import BadInput
from gateway.text.language import parse_language

_REQUIRED_COLUMNS = ("file", "transcript")
_COLUMNS = (*_REQUIRED_COLUMNS, "language", "speaker")
_LINE_BREAK = re.compile(r"\r\n?|\n")  # str.splitlines also splits at Unicode separators in a transcript


@dataclass(frozen=True, slots=True)
class Clip:
    path: Path
    transcript: str  # empty for non-speech
    language: str | None = None  # a language code
    speaker: str | None = None


def load_manifest(path: Path) -> list[Clip]:
    """Load the manifest at `path`, or `manifest.tsv` (else `manifest.csv`) if `path` is a directory.

    Raises BadInput, with the line number, for malformed content, and OSError for an unreadable file.
    """
    if path.is_dir():
        candidates = [path / "manifest.tsv", path / "manifest.csv"]
        path = next(filter(Path.exists, candidates), candidates[0])
    try:
        return _parse_clips(_decode_lines(path.read_bytes()), path.parent)
    except BadInput as error:
        raise BadInput(f"{path}: {error}") from error


def _decode_lines(data: bytes) -> list[str]:
    try:
        text = data.decode(json.detect_encoding(data))  # UTF-8, -16 or -32, with or without a BOM
    except UnicodeDecodeError as error:
        line_number = len(_LINE_BREAK.split(error.object[: error.start].decode(error.encoding, "replace")))
        raise BadInput(f"line {line_number}: invalid {error.encoding}; save the file as UTF-8") from error
    return _LINE_BREAK.split(text)


def _parse_clips(lines: list[str], directory: Path) -> list[Clip]:
    header_index, delimiter, columns = _find_header(lines)
    clips: list[Clip] = []
    line_numbers: dict[Path, int] = {}
    for line_number, fields in _iter_records(lines, header_index + 1, delimiter):
        try:
            clip = _parse_clip(fields, columns, directory)
            if (first_line := line_numbers.setdefault(clip.path, line_number)) != line_number:
                raise BadInput(f"file {clip.path.name!r} is already listed on line {first_line}")
        except BadInput as error:
            raise BadInput(f"line {line_number}: {error}") from error
        clips.append(clip)
    if not clips:
        raise BadInput(f"no clip follows the header on line {header_index + 1}")
    return clips


def _find_header(lines: list[str]) -> tuple[int, str, list[str]]:
    """Return the header's line index, its delimiter and its column names. Titles may precede it."""
    for index, line in enumerate(lines):
        for delimiter in "\t,;|":
            columns = [name.strip().strip('"').strip().lower() for name in line.split(delimiter)]
            if not all(name in columns for name in _REQUIRED_COLUMNS):
                continue
            if duplicate := next((name for name in _COLUMNS if columns.count(name) > 1), None):
                raise BadInput(f"line {index + 1}: the header has more than one {duplicate!r} column")
            return index, delimiter, columns
    raise BadInput(
        "line 1: expected a header with the columns 'file' and 'transcript', separated by tabs, commas or "
        f"semicolons; found {lines[0][:80]!r}"
    )


def _iter_records(lines: list[str], index: int, delimiter: str) -> Iterator[tuple[int, list[str]]]:
    """Yield the line number and fields of each non-blank record from `lines[index]` on.

    Spreadsheets quote TSV fields and scripts do not, so a TSV line with invalid quoting is read literally.
    """
    while index < len(lines):
        remaining = (lines[position] + "\n" for position in range(index, len(lines)))
        reader = csv.reader(remaining, delimiter=delimiter, strict=True, skipinitialspace=True)
        try:
            fields = next(reader)
            line_count = reader.line_num
            if line_count > 1 and any("\t" in field for field in fields):
                raise csv.Error("a quoted field spans other records")
        except csv.Error as error:
            if delimiter != "\t":
                raise BadInput(f"line {index + 1}: invalid CSV quoting: {error}") from error
            fields, line_count = lines[index].split(delimiter), 1
        fields = [field.strip() for field in fields]
        if any(fields):
            yield index + 1, fields
        index += line_count


def _parse_clip(fields: list[str], columns: list[str], directory: Path) -> Clip:
    row = dict(zip(columns, fields, strict=False))
    if any(fields[len(columns) :]):
        raise BadInput(
            f"{len(fields)} fields, but the header has {len(columns)}; "
            "quote fields that contain the delimiter"
        )
    if "transcript" not in row:
        raise BadInput(
            f"no 'transcript' field: found {len(fields)} of {len(columns)} fields; "
            "for non-speech, keep the delimiter before the empty transcript"
        )
    if not (file := row.get("file", "")) or "\0" in file:
        raise BadInput(f"'file' must be a path; found {file[:80]!r}")
    language = None
    if (value := row.get("language")) and not (language := parse_language(value)):
        raise BadInput(f"language {value[:40]!r} is not a language code or an English language name")
    return Clip(directory / file.replace("\\", "/"), row["transcript"], language, row.get("speaker") or None)
