"""Packs an upload's utterances into one window, which gives the model context and saves encoder runs."""

from bisect import bisect_right
from dataclasses import dataclass
from itertools import accumulate

import numpy as np

from gateway.audio.segmentation import SpeechSegment
from gateway.audio.vad import WINDOW_SECONDS
from gateway.streams import Pcm, TranscriptSegment


@dataclass(frozen=True, slots=True)
class Pack:
    """Consecutive speech segments of a stream, without the silence between them."""

    segments: list[SpeechSegment]

    @property
    def start(self) -> float:
        """In stream time."""
        return self.segments[0].start

    @property
    def end(self) -> float:
        """In stream time."""
        return self.segments[-1].end

    @property
    def offsets(self) -> list[float]:
        """The start of each segment within the pack, and then the pack's duration."""
        return list(accumulate((segment.end - segment.start for segment in self.segments), initial=0.0))

    @property
    def duration(self) -> float:
        return self.offsets[-1]

    @property
    def speech_end(self) -> float:
        """Within the pack."""
        return self.duration - (self.end - self.segments[-1].speech_end)

    def concatenate_audio(self) -> Pcm:
        return np.concatenate([segment.pcm for segment in self.segments])

    def concatenate_probabilities(self) -> list[float]:
        """One per VAD window of the pack. Segments are not whole windows, so each is fitted to its span."""
        probabilities: list[float] = []
        for segment, end in zip(self.segments, self.offsets[1:], strict=True):
            count = round(end / WINDOW_SECONDS) - len(probabilities)
            probabilities += (segment.speech_probabilities + [0.0] * count)[:count]
        return probabilities

    def convert_to_stream_time(self, segment: TranscriptSegment) -> TranscriptSegment:
        offsets = self.offsets[:-1]
        index = max(bisect_right(offsets, (segment.start + segment.end) / 2) - 1, 0)
        shifted = segment.shift(self.segments[index].start - offsets[index])
        shifted.start, shifted.end = round(shifted.start, 3), round(shifted.end, 3)
        return shifted


class Packer:
    def __init__(self, max_seconds: float) -> None:
        """With `max_seconds` of 0, each segment is a pack."""
        self._max_seconds = max_seconds
        self._segments: list[SpeechSegment] = []

    def add_segments(self, segments: list[SpeechSegment], *, flush: bool) -> list[Pack]:
        """Return the packs that are full, or all of them if `flush` is set."""
        packs = []
        for segment in segments:
            if self._segments and Pack([*self._segments, segment]).duration > self._max_seconds:
                packs.append(self._take_pack())
            self._segments.append(segment)
        if self._segments and (flush or not self._max_seconds):
            packs.append(self._take_pack())
        return packs

    def _take_pack(self) -> Pack:
        pack, self._segments = Pack(self._segments), []
        return pack
