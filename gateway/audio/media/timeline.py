"""The mapping from stream time to container time, and the damaged time ranges of a file."""

from bisect import bisect_right
from dataclasses import dataclass, replace

from gateway.streams import Transcript, TranscriptSegment, Word

MAX_GAP_SECONDS = 2.0  # the silence that replaces a longer gap; long enough to end an utterance
_MAX_DAMAGE_COUNT = 50
_DAMAGE_MERGE_SECONDS = 1.0


@dataclass(slots=True)
class DamagedRange:
    """A time range, in seconds of the container's clock, whose audio could not be decoded."""

    start: float
    end: float

    @property
    def message(self) -> str:
        extent = f"to {self.end:.2f} s" if self.end > self.start else "for an unknown duration"
        return f"the file is damaged: audio is missing from {self.start:.2f} s {extent}"


class Timeline:
    """Filled by the decoder, and readable from another thread meanwhile.

    Stream time counts the samples that the decoder has yielded. Container time adds the omitted silence.
    """

    def __init__(self) -> None:
        self.damage: list[DamagedRange] = []
        self.duration = 0.0  # container time of the last sample yielded
        self._offsets = [(0.0, 0.0)]  # from each stream time on, container time minus stream time

    def omit_seconds(self, stream_time: float, seconds: float) -> None:
        self._offsets.append((stream_time, self._offsets[-1][1] + seconds))

    def get_offset(self, stream_time: float) -> float:
        index = bisect_right(self._offsets, max(stream_time, 0), key=lambda entry: entry[0])
        return self._offsets[index - 1][1]

    def add_damage(self, start: float, end: float) -> None:
        """Merge adjacent ranges. Past `_MAX_DAMAGE_COUNT`, the last range grows to cover the rest."""
        last = self.damage[-1] if self.damage else None
        if last and (start <= last.end + _DAMAGE_MERGE_SECONDS or len(self.damage) == _MAX_DAMAGE_COUNT):
            last.start, last.end = min(last.start, round(start, 3)), max(last.end, round(end, 3))
        else:
            self.damage.append(DamagedRange(round(start, 3), round(end, 3)))

    def convert_transcript(self, transcript: Transcript, word_delay: float = 0.0) -> Transcript:
        """Convert stream time to container time. `word_delay` is `Capabilities.word_delay_seconds`."""
        if len(self._offsets) == 1:
            return transcript
        words = self._convert_words(transcript.words, word_delay)
        segments = [self._convert_segment(segment, word_delay) for segment in transcript.segments]
        return replace(transcript, words=words, segments=segments)

    def _convert_words(self, words: list[Word], word_delay: float) -> list[Word]:
        """No word spans a gap."""
        return [word.shift(self.get_offset(word.start - word_delay)) for word in words]

    def _convert_segment(self, segment: TranscriptSegment, word_delay: float) -> TranscriptSegment:
        if words := segment.words:
            first_time, last_time = words[0].start - word_delay, words[-1].start - word_delay
        else:
            first_time, last_time = segment.start, max(segment.start, segment.end - MAX_GAP_SECONDS)
        start, end = segment.start + self.get_offset(first_time), segment.end + self.get_offset(last_time)
        return replace(segment, start=start, end=end, words=self._convert_words(words, word_delay))
