"""Mixes channels, and tracks, into one signal, or aligns tracks as separate channels."""

from collections import deque
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import accumulate

import numpy as np

from gateway.errors import BadInput
from gateway.streams import Pcm

_MAX_AMPLITUDE = 32768.0
_CORRELATION_THRESHOLD = 0.3
# Not -1, which would cancel what the channels have in phase, such as a voice over wide stereo music.
_INVERTED_WEIGHT = -0.5


@dataclass(slots=True)
class PcmChunk:
    start: int  # in samples of the container's clock
    pcm: Pcm  # mono, or [time, channels] if the channels are kept separate

    @property
    def end(self) -> int:
        return self.start + len(self.pcm)


def sanitize_samples(samples: Pcm) -> Pcm:
    """Replace NaN and clip extreme values, which would corrupt the state of a filter."""
    if np.abs(samples).max(initial=0) <= _MAX_AMPLITUDE:
        return samples
    return np.nan_to_num(samples).clip(-_MAX_AMPLITUDE, _MAX_AMPLITUDE)


def pad_channels(samples: Pcm, channel_count: int) -> Pcm:
    """Append silent channels to `samples`, of shape [time, channels], until it has `channel_count`."""
    if (missing_count := channel_count - samples.shape[1]) < 0:
        raise BadInput(
            f"multichannel: the file's channel count changes from {channel_count} to {samples.shape[1]}",
            "multichannel",
        )
    return np.pad(samples, ((0, 0), (0, missing_count))) if missing_count else samples


class Downmixer:
    """Averages channels, except that one in opposite phase to those before it is subtracted."""

    def __init__(self, channel_count: int, sample_rate: int) -> None:
        self._sample_rate = sample_rate
        self._weights = np.ones(channel_count)
        self._covariance = np.zeros((channel_count, channel_count))

    def mix_channels(self, samples: Pcm) -> Pcm:
        """`samples` has the shape [time, channels]."""
        samples = sanitize_samples(samples)
        if samples.shape[1] == 1:
            return samples[:, 0]
        decay = np.exp(-len(samples) / self._sample_rate)  # a time constant of 1 s, for short chunks
        covariance = self._covariance = decay * self._covariance + samples.T @ samples
        for index in range(1, len(self._weights)):
            previous = self._weights[:index]
            product = previous @ covariance[:index, index]
            energies = (previous @ covariance[:index, :index] @ previous) * covariance[index, index]
            if product**2 > _CORRELATION_THRESHOLD**2 * energies:
                self._weights[index] = 1 if product >= 0 else _INVERTED_WEIGHT
        weights = (self._weights / np.abs(self._weights).sum()).astype(np.float32)
        mono: Pcm = samples @ weights
        return mono


class TrackMixer:
    """Sums tracks by position. A range that no track covers is skipped, not filled."""

    def __init__(self, track_count: int, sample_rate: int) -> None:
        self.end = 0  # of the output so far
        self._queues = [deque[PcmChunk]() for _ in range(track_count)]
        self._track_ends = [0] * track_count
        self._queued_samples = [0] * track_count
        self._downmixer = Downmixer(track_count, sample_rate)

    def add_chunk(self, track_index: int, chunk: PcmChunk) -> None:
        """A chunk whose position has passed is delayed, so that no audio is dropped."""
        if len(chunk.pcm):
            chunk.start = max(chunk.start, self.end, self._track_ends[track_index])
            self._track_ends[track_index] = chunk.end
            self._queued_samples[track_index] += len(chunk.pcm)
            self._queues[track_index].append(chunk)

    def has_queued_samples(self, track_index: int) -> bool:
        return bool(self._queues[track_index])

    @property
    def max_queued_samples(self) -> int:
        return max(self._queued_samples)

    def pop_chunks(self, max_queued_samples: float) -> Iterator[PcmChunk]:
        """Yield what every track has reached, and more while a track has over `max_queued_samples` queued."""
        while all(self._queues) or self.max_queued_samples > max_queued_samples:
            heads = [queue[0] for queue in self._queues if queue]
            start = min(head.start for head in heads)
            self.end = min(head.end if head.start == start else head.start for head in heads)
            yield PcmChunk(start, self._mix_range(start, self.end - start))

    def _mix_range(self, start: int, size: int) -> Pcm:
        samples = np.zeros((len(self._queues), size), np.float32)
        for index, pcm in self._pop_range(start, size):
            samples[index] = pcm
        return self._downmixer.mix_channels(samples.T) * len(self._queues)

    def _pop_range(self, start: int, size: int) -> Iterator[tuple[int, Pcm]]:
        """Yield the index and the samples of each track that covers the range."""
        for index, queue in enumerate(self._queues):
            if queue and queue[0].start == start:
                head = queue.popleft()
                self._queued_samples[index] -= size
                if len(head.pcm) > size:
                    queue.appendleft(PcmChunk(start + size, head.pcm[size:]))
                yield index, head.pcm[:size]


class TrackStacker(TrackMixer):
    """Outputs the channels of all tracks in track order, instead of their sum."""

    def __init__(self, channel_counts: list[int], sample_rate: int) -> None:
        super().__init__(len(channel_counts), sample_rate)
        self._channel_offsets = list(accumulate(channel_counts, initial=0))

    def _mix_range(self, start: int, size: int) -> Pcm:
        offsets = self._channel_offsets
        samples = np.zeros((size, offsets[-1]), np.float32)
        for index, pcm in self._pop_range(start, size):
            samples[:, offsets[index] : offsets[index + 1]] = pcm
        return samples
