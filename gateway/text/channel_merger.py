"""Merges the segments of separately transcribed channels in time order."""

from collections import deque
from collections.abc import Iterator
from dataclasses import replace

from gateway.streams import TranscriptSegment


class ChannelMerger:
    """Each channel adds its segments in time order, at its own rate. Ties are ordered by channel."""

    def __init__(self, channel_count: int) -> None:
        self._queues = [deque[TranscriptSegment]() for _ in range(channel_count)]
        self._open_channels = set(range(channel_count))

    def add_segment(self, channel: int, segment: TranscriptSegment) -> None:
        words = [replace(word, channel=channel) for word in segment.words]
        self._queues[channel].append(replace(segment, channel=channel, words=words))

    def end_channel(self, channel: int) -> None:
        self._open_channels.remove(channel)

    def pop_segments(self) -> Iterator[TranscriptSegment]:
        """Yield the segments that no future segment of any channel can precede."""
        while any(self._queues) and all(self._queues[channel] for channel in self._open_channels):
            yield min(filter(None, self._queues), key=lambda queue: queue[0].start).popleft()
