"""Converts the transcripts of one stream to the messages of the speech-to-text routes."""

from collections.abc import Iterator
from typing import Any

from gateway.streams import StableWordCursor, Transcript, TranscriptSegment, Word
from gateway.text.transcript import add_leading_space


class TranscriptSerializer:
    """`Partial` messages occur only if the stream has `StreamOptions.partials`."""

    def __init__(self, *, includes_confidence: bool) -> None:
        """`includes_confidence` adds `Word.confidence` and the `Segment` messages."""
        self._includes_confidence = includes_confidence
        self._cursor = StableWordCursor()
        self._has_unstable_words = False  # in the last `Partial`

    def iter_messages(self, transcript: Transcript) -> Iterator[dict[str, Any]]:
        previous_end, words = self._cursor.advance(transcript)
        if previous_end is not None:
            yield {"type": "EndWord", "stop_time": float(previous_end)}
        for word in words:
            yield {"type": "Word"} | self._serialize_word(word)
            if word.has_end:
                yield {"type": "EndWord", "stop_time": float(word.end)}
        unstable_words = transcript.words[transcript.stable_word_count :]
        if unstable_words or self._has_unstable_words:
            self._has_unstable_words = bool(unstable_words)
            yield self._serialize_partial(unstable_words)
        if self._includes_confidence:
            yield from map(_serialize_segment, transcript.segments)

    def _serialize_word(self, word: Word) -> dict[str, Any]:
        fields = {"text": word.text, "start_time": float(word.start)}
        if self._includes_confidence and word.confidence is not None:
            fields["confidence"] = round(float(word.confidence), 3)
        return fields

    def _serialize_partial(self, words: list[Word]) -> dict[str, Any]:
        text = ""
        for word in words:
            text += add_leading_space(text, word.text)
        serialized = [self._serialize_word(word) | {"stop_time": float(word.end)} for word in words]
        return {"type": "Partial", "text": text, "words": serialized}


def _serialize_segment(segment: TranscriptSegment) -> dict[str, Any]:
    times = {"start_time": float(segment.start), "stop_time": float(segment.end)}
    language = {"language": segment.language} if segment.language else {}
    return {"type": "Segment", "text": segment.text.strip()} | times | language
