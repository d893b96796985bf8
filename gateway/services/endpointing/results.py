"""Turns the transcripts of a channel's consecutive streams into interim and final results."""

import math

from gateway.services.endpointing.events import ChannelEvent, ChannelResult, UtteranceEnd
from gateway.services.endpointing.gate import Boundary
from gateway.streams import Capabilities, Transcript, TranscriptSegment, Word
from gateway.text.partial_words import get_partial_words
from gateway.text.transcript import TranscriptBuilder, clamp_segment_times


class ResultAssembler:
    """Final segments are held until it is known whether an endpoint follows them.

    Many clients skip a result without text, and so would miss an endpoint that was reported on its own.
    """

    def __init__(self, capabilities: Capabilities) -> None:
        self._capabilities = capabilities
        self._held_segments: list[TranscriptSegment] = []  # in channel time
        self._start = 0.0  # of the next result
        self._last_word_end: float | None = None  # None: no word since the last `UtteranceEnd`
        self._language: str | None = None  # of the last segment
        self._interim_texts: list[str] = []
        self.start_stream(0.0)

    @property
    def has_held_segments(self) -> bool:
        return bool(self._held_segments)

    def start_stream(self, offset: float) -> None:
        """`offset` is the channel time at which the stream's audio starts."""
        self._builder, self._offset = TranscriptBuilder(self._capabilities), offset
        # In stream time: the words that are in no segment yet.
        self._stable_words: list[Word] = []
        self._unstable_words: list[Word] = []

    def add_transcript(self, transcript: Transcript, audio_end: float) -> list[ChannelEvent]:
        """Return the held segments if `transcript` shows that the speech continued."""
        events = self.release_segments() if transcript.words else []
        for delta in self._builder.add_transcript(transcript):
            self._stable_words += delta.words
        self._unstable_words = get_partial_words(transcript, self._capabilities)
        self._hold_segments(audio_end)
        return events

    def close_segment(self, audio_end: float) -> None:
        self._builder.finish(math.inf)
        self._hold_segments(audio_end)

    def build_interim_result(self, audio_end: float) -> list[ChannelEvent]:
        """Return nothing if the text is that of the last interim result."""
        segments = list(self._held_segments)
        if words := self._stable_words + self._unstable_words:
            segment = TranscriptSegment("", words[0].start, words[-1].end, words, self._language)
            segments.append(self._convert_segment(segment, audio_end))
        texts = [word.text for segment in segments for word in segment.words]
        if texts == self._interim_texts:
            return []
        self._interim_texts = texts
        return [ChannelResult(self._start, self._get_end(segments, self._start), segments, is_final=False)]

    def release_segments(self) -> list[ChannelEvent]:
        return [self._build_final_result(Boundary(self._start))] if self._held_segments else []

    def add_boundary(self, boundary: Boundary) -> list[ChannelEvent]:
        self.close_segment(boundary.time)
        events: list[ChannelEvent] = []
        if self._held_segments or boundary.is_endpoint or boundary.is_requested:
            events.append(self._build_final_result(boundary))
        if boundary.is_utterance_end and self._last_word_end is not None:
            events.append(UtteranceEnd(self._last_word_end))
            self._last_word_end = None
        return events

    def _hold_segments(self, audio_end: float) -> None:
        for segment in self._builder.segments:
            del self._stable_words[: len(segment.words)]
            self._language = segment.language
            if segment.words:
                self._held_segments.append(self._convert_segment(segment, audio_end))
        self._builder.segments.clear()

    def _convert_segment(self, segment: TranscriptSegment, audio_end: float) -> TranscriptSegment:
        segment = segment.shift(self._offset)
        clamp_segment_times(segment, audio_end)
        return segment

    def _build_final_result(self, boundary: Boundary) -> ChannelResult:
        segments, self._held_segments, self._interim_texts = self._held_segments, [], []
        if segments:
            self._last_word_end = segments[-1].words[-1].end
        # The next word may start before the VAD detects it, so an endpoint's result ends with its last word.
        min_end = self._start if segments and not boundary.is_requested else max(self._start, boundary.time)
        start, self._start = self._start, self._get_end(segments, min_end)
        return ChannelResult(start, self._start, segments, True, boundary.is_endpoint, boundary.is_requested)

    @staticmethod
    def _get_end(segments: list[TranscriptSegment], min_end: float) -> float:
        return max(min_end, segments[-1].words[-1].end) if segments else min_end
