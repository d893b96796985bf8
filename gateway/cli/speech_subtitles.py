"""Writes the subtitles of synthesized speech as its words arrive."""

import re
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from functools import cache
from pathlib import Path
from typing import TextIO

from gateway.client import Spoken
from gateway.streams import TranscriptSegment, Word
from gateway.text.boundaries import CLOSING_MARKS, SENTENCE_MARKS, UNSPACED_MARKS
from gateway.text.normalise.markup import strip_line
from gateway.text.subtitles import count_cues, format_srt, format_vtt

_MAX_SEGMENT_WORDS = 100
_MIN_SENTENCE_GAP_SECONDS, _MIN_LINE_GAP_SECONDS = 0.1, 0.4  # an abbreviation's period has no gap
_MARKUP_REMAINDER = re.compile(r"\A[*_\[]+|(?:\]\(.*\)|[*_\]]+)(?=\W*\Z)")  # of a span with several words
_INSERTED_SPACE = re.compile(f"(?<=[{UNSPACED_MARKS}]) ")


@contextmanager
def open_subtitle_writer(path: Path) -> Iterator[Callable[[Spoken], None]]:
    """Yield a function that appends a word. `path` is opened at the first cue."""
    words: list[Word] = []
    cue_count, is_vtt = 0, path.suffix.lower() == ".vtt"

    with ExitStack() as stack:

        @cache
        def open_file() -> TextIO:
            file = stack.enter_context(path.open("w", encoding="utf-8"))
            file.write(format_vtt([]) if is_vtt else "")
            return file

        def write_segment() -> None:
            nonlocal cue_count
            if words:
                text = _INSERTED_SPACE.sub("", " ".join(word.text for word in words))
                segments = [TranscriptSegment(text, words[0].start, words[-1].end, words.copy(), None)]
                open_file().write(
                    format_vtt(segments).removeprefix(format_vtt([]))
                    if is_vtt
                    else format_srt(segments, cue_count + 1)
                )
                cue_count += count_cues(segments)
                words.clear()

        def add_word(spoken: Spoken) -> None:
            is_markup = spoken.stop <= spoken.start and not spoken.text.endswith(("—", "–"))
            text, _ = strip_line(spoken.text, is_line_start=False)
            if (
                is_markup
                or spoken.text.startswith("<break ")
                or not (text := _MARKUP_REMAINDER.sub("", text))
            ):
                return
            if words:
                is_sentence_end = words[-1].text.rstrip(CLOSING_MARKS).endswith(SENTENCE_MARKS)
                min_gap = _MIN_SENTENCE_GAP_SECONDS if is_sentence_end else _MIN_LINE_GAP_SECONDS
                if spoken.start - words[-1].end >= min_gap or len(words) >= _MAX_SEGMENT_WORDS:
                    write_segment()
            words.append(Word(text, spoken.start, spoken.stop))

        try:
            yield add_word
        finally:
            write_segment()
