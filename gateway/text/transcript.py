"""Collects a stream's transcripts into text and segments, whether or not the engine reports segments."""

import re
from collections import Counter
from dataclasses import dataclass, replace

from gateway.streams import Capabilities, StableWordCursor, Transcript, TranscriptSegment, Word
from gateway.text.boundaries import CLOSING_MARKS, SENTENCE_MARKS, UNSPACED_RANGES

_UNSPACED = re.compile(f"[{UNSPACED_RANGES}]")
_ABBREVIATED_TITLE = re.compile(r"\b(?:Mr|Mrs|Ms|Dr).\Z")
# For an engine that reports no segments. static/lib/transcript.js applies the same rules.
_MAX_SEGMENT_PAUSE_SECONDS, _MAX_SEGMENT_SECONDS = 1.0, 30.0
_DEFAULT_WORD_SECONDS = 0.4  # for a word whose end is never reported


@dataclass(slots=True)
class TextDelta:
    text: str  # with its leading space
    time: float  # up to which the audio has been transcribed
    words: list[Word]
    segment: TranscriptSegment | None = None  # if `text` is a whole segment


def add_leading_space(previous_text: str, text: str) -> str:
    """Return `text` with the space, if any, that separates it from `previous_text`."""
    is_joined = not (previous_text and text) or _UNSPACED.match(previous_text[-1]) or _UNSPACED.match(text[0])
    return text if is_joined else f" {text}"


def strip_word(text: str) -> str:
    """Remove case, spaces and punctuation, which vary between two decodings of the same word."""
    return "".join(filter(str.isalnum, text.casefold()))


def collapse_whitespace(text: str) -> str:
    return " ".join(text.split())


def clamp_segment_times(segment: TranscriptSegment, duration: float) -> None:
    """A frame model's times may extend past `duration`, into the silence that flushed it."""
    spans: list[TranscriptSegment | Word] = [segment, *segment.words]
    for span in spans:
        span.start, span.end = (round(min(max(time, 0), duration), 3) for time in (span.start, span.end))


def _is_sentence_end(word: str) -> bool:
    word = word.rstrip(CLOSING_MARKS)
    return word.endswith(SENTENCE_MARKS) and not _ABBREVIATED_TITLE.search(word)


class TranscriptBuilder:
    def __init__(self, capabilities: Capabilities) -> None:
        self.segments: list[TranscriptSegment] = []
        self._has_segments = capabilities.segments
        self._word_delay = capabilities.word_delay_seconds
        self._cursor = StableWordCursor()
        self._pending_words: list[Word] = []  # not yet in a segment
        self._text_chunks: list[str] = []

    @property
    def text(self) -> str:
        return "".join(self._text_chunks)

    @property
    def language(self) -> str | None:
        """The language with the longest total duration."""
        milliseconds: Counter[str] = Counter()
        for segment in self.segments:
            if segment.language:
                milliseconds[segment.language] += round(1000 * (segment.end - segment.start))
        return max(milliseconds, key=milliseconds.__getitem__, default=None)

    def add_transcript(self, transcript: Transcript) -> list[TextDelta]:
        """Return what it appends to `text`: one delta per segment, or per word if there are no segments."""
        if self._has_segments:
            return [self.add_segment(segment) for segment in transcript.segments if segment.text.strip()]
        previous_end, words = self._cursor.advance(transcript)
        if previous_end is not None and self._pending_words:
            previous = self._pending_words[-1]
            previous.end = max(previous_end - self._word_delay, previous.start)
        return [self._add_word(word) for word in words if word.text.strip()]

    def finish(self, duration: float) -> None:
        """Close the last segment, and clamp all times to `duration`."""
        if self._pending_words:
            self._close_segment()
        for segment in self.segments:
            clamp_segment_times(segment, duration)

    def add_segment(self, segment: TranscriptSegment) -> TextDelta:
        words = [
            replace(word, text=collapse_whitespace(word.text)) for word in segment.words if word.text.strip()
        ]
        self.segments.append(replace(segment, text=collapse_whitespace(segment.text), words=words))
        return TextDelta(self._append_text(self.segments[-1].text), segment.end, words, self.segments[-1])

    def _add_word(self, word: Word) -> TextDelta:
        start = max(word.start - self._word_delay, 0)
        end = max(word.end - self._word_delay, start) if word.has_end else start + _DEFAULT_WORD_SECONDS
        if self._pending_words:
            previous = self._pending_words[-1]
            previous.end = max(previous.start, min(previous.end, start))
            if self._is_segment_complete(start):
                self._close_segment()
        text = collapse_whitespace(word.text)
        self._pending_words.append(replace(word, text=text, start=start, end=end, has_end=True))
        return TextDelta(self._append_text(text), start, self._pending_words[-1:])

    def _append_text(self, text: str) -> str:
        self._text_chunks.append(add_leading_space(self._text_chunks[-1] if self._text_chunks else "", text))
        return self._text_chunks[-1]

    def _is_segment_complete(self, next_start: float) -> bool:
        first, last = self._pending_words[0], self._pending_words[-1]
        return (
            next_start - last.end >= _MAX_SEGMENT_PAUSE_SECONDS
            or next_start - first.start >= _MAX_SEGMENT_SECONDS
            or _is_sentence_end(last.text)
        )

    def _close_segment(self) -> None:
        words, self._pending_words = self._pending_words, []
        text = "".join(self._text_chunks[-len(words) :]).lstrip()
        self.segments.append(TranscriptSegment(text, words[0].start, words[-1].end, words))
