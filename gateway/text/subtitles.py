"""SubRip and WebVTT. `static/lib/subtitles.js` must produce the same output in the console."""

import html
import math
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import pairwise

from gateway.streams import TranscriptSegment
from gateway.text.wrapping import can_break_before, get_display_width, wrap_text

_MAX_LINE_COLUMNS = 42
_TARGET_CUE_COLUMNS = 2 * _MAX_LINE_COLUMNS - 10  # two lines, with a margin for wrapping
_TARGET_CUE_SECONDS = 7.0
_MAX_PAUSE_SECONDS = 2.0  # between two words of a cue
_MIN_CUE_SECONDS = 0.001  # players drop a cue of zero duration
# SubRip has no escapes, and players parse these as a tag or a timing line.
_SRT_SUBSTITUTIONS = str.maketrans("<>{}", "‹›()")


@dataclass(slots=True)
class _Cue:
    text: str
    start: float
    end: float
    speaker: str | None = None


@dataclass(slots=True)
class _Boundary:
    """Between two words of a segment."""

    index: int  # of the second word in the segment's text
    previous_end: float
    next_start: float
    next_width: int


def format_srt(segments: list[TranscriptSegment], first_number: int = 1) -> str:
    return "".join(
        f"{number}\n{_format_timing(cue, ',')}\n{_format_srt_text(cue)}\n\n"
        for number, cue in enumerate(_build_cues(segments), first_number)
    )


def format_vtt(segments: list[TranscriptSegment]) -> str:
    cues = (f"{_format_timing(cue, '.')}\n{_format_vtt_text(cue)}\n\n" for cue in _build_cues(segments))
    return "WEBVTT\n\n" + "".join(cues)


def count_cues(segments: list[TranscriptSegment]) -> int:
    return len(_build_cues(segments))


def _format_srt_text(cue: _Cue) -> str:
    prefix = f"[{cue.speaker}] " if cue.speaker else ""
    return prefix + _wrap_lines(cue.text).translate(_SRT_SUBSTITUTIONS)


def _format_vtt_text(cue: _Cue) -> str:
    prefix = f"<v {cue.speaker}>" if cue.speaker else ""
    return prefix + html.escape(_wrap_lines(cue.text), quote=False)


def _build_cues(segments: list[TranscriptSegment]) -> list[_Cue]:
    """Return them in order of start time. Only cues of different channels may overlap."""
    cues = []
    previous_ends: dict[int | None, float] = {}
    for segment in segments:
        channel = segment.channel
        for cue in _split_segment(segment):
            cue.speaker = None if channel is None else f"Channel {channel}"
            cue.start = max(cue.start, previous_ends.get(channel, 0.0))
            cue.end = previous_ends[channel] = max(cue.end, cue.start + _MIN_CUE_SECONDS)
            cues.append(cue)
    return sorted(cues, key=lambda cue: cue.start)


def _split_segment(segment: TranscriptSegment) -> Iterator[_Cue]:
    """Split `segment` between words: at each long pause, and then into cues of similar width."""
    text, start, start_index = segment.text, segment.start, 0
    boundaries: list[_Boundary] = []
    for boundary in _find_boundaries(segment):
        if boundary.next_start - boundary.previous_end > _MAX_PAUSE_SECONDS:
            cue = _Cue(text[start_index : boundary.index], start, boundary.previous_end)
            yield from _split_evenly(cue, start_index, boundaries)
            start, start_index, boundaries = boundary.next_start, boundary.index, []
        else:
            boundaries.append(boundary)
    yield from _split_evenly(_Cue(text[start_index:], start, segment.end), start_index, boundaries)


def _find_boundaries(segment: TranscriptSegment) -> Iterator[_Boundary]:
    text, index = segment.text, 0
    for word, next_word in pairwise(segment.words):
        if (index := text.find(word.text, index)) < 0:
            return
        index += len(word.text)
        if (next_index := text.find(next_word.text, index)) > 0 and can_break_before(text, next_index):
            yield _Boundary(next_index, word.end, next_word.start, get_display_width(next_word.text))


def _split_evenly(cue: _Cue, offset: int, boundaries: list[_Boundary]) -> Iterator[_Cue]:
    """`offset` is the index of the cue's text in its segment's."""
    text, width = cue.text, get_display_width(cue.text)
    part_count = math.ceil(max(width / _TARGET_CUE_COLUMNS, (cue.end - cue.start) / _TARGET_CUE_SECONDS))
    start_index, start, cue_count = 0, cue.start, 1
    for boundary in boundaries:
        index = boundary.index - offset
        midpoint = get_display_width(text[:index]) + boundary.next_width / 2
        if index > start_index and cue_count < part_count and midpoint > width * cue_count / part_count:
            yield _Cue(text[start_index:index].strip(), start, boundary.previous_end)
            start_index, start, cue_count = index, boundary.next_start, cue_count + 1
    yield _Cue(text[start_index:].strip(), start, cue.end)


def _wrap_lines(text: str) -> str:
    return "\n".join(wrap_text(text, _MAX_LINE_COLUMNS))


def _format_timing(cue: _Cue, separator: str) -> str:
    return f"{_format_timestamp(cue.start, separator)} --> {_format_timestamp(cue.end, separator)}"


def _format_timestamp(time: float, separator: str) -> str:
    seconds, milliseconds = divmod(round(1000 * time), 1000)
    return f"{seconds // 3600:02}:{seconds // 60 % 60:02}:{seconds % 60:02}{separator}{milliseconds:03}"
