"""One Mimi room: its producer, its Opus encoder and its listeners."""

import asyncio
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from typing import NamedTuple, Protocol

from gateway.audio.ogg import LOW_CPU_OPUS_OPTIONS, OggOpusWriter
from gateway.errors import BadInput
from gateway.streams import Audio, Text
from gateway.supervisor.client_stream import ClientStream

HANDOVER_SECONDS = 0.2  # a producer's new connection can arrive before its old one is seen to close


class Producer(Protocol):
    @property
    def is_closed(self) -> bool:
        """The frames that it sent before it disconnected may still be playing."""


class ListenerGroup(Protocol):
    """The listeners of one protocol, which serializes each message once for all of them. It never blocks."""

    @property
    def listener_count(self) -> int: ...

    def broadcast_audio(self, ogg_pages: bytes) -> None:
        """`ogg_pages` continue the stream that starts with `Room.ogg_headers`."""

    def broadcast_text(self, text: str) -> None: ...


class RoomStatus(NamedTuple):
    """Replicas exchange it through Redis as an array, so the field order is fixed."""

    listener_count: int
    has_producer: bool


class RoomOccupiedError(BadInput):
    def __init__(self, room_name: str) -> None:
        super().__init__(f"room {room_name!r} already has a producer")


class Room:
    def __init__(self, name: str) -> None:
        self.name = name
        self.is_closed = False  # a reload has removed it
        self._opus_writer = OggOpusWriter(LOW_CPU_OPUS_OPTIONS)
        self.ogg_headers = self._opus_writer.headers
        self._listener_groups: list[ListenerGroup] = []
        self._producer: Producer | None = None
        self._producer_lock = asyncio.Lock()

    def add_listener_group(self, group: ListenerGroup) -> None:
        self._listener_groups.append(group)

    def get_local_status(self) -> RoomStatus:
        return RoomStatus(self._count_listeners(), self._has_producer())

    def get_status(self) -> RoomStatus:
        """Of all replicas that share the room."""
        return self.get_local_status()

    @asynccontextmanager
    async def attach_producer(self, producer: Producer) -> AsyncIterator[None]:
        """Raise `RoomOccupiedError` if another producer is connected."""
        if self._has_producer():
            await asyncio.sleep(HANDOVER_SECONDS)
        if self._has_producer():
            raise RoomOccupiedError(self.name)
        self._producer = producer
        try:
            async with self._producer_lock:  # the previous producer's stream finishes first
                yield
        finally:
            if self._producer is producer:
                self._producer = None

    async def broadcast_stream(self, stream: ClientStream) -> None:
        """Send the events of the attached producer's `stream` to the listeners, until it ends."""
        async for event in stream:
            match event:
                case Audio(pcm) if self._count_listeners():
                    self._broadcast_audio(self._opus_writer.encode(pcm))
                case Text(text):
                    self._broadcast_text(text)

    def _has_producer(self) -> bool:
        return self._producer is not None and not self._producer.is_closed

    def _count_listeners(self) -> int:
        return sum(group.listener_count for group in self._listener_groups)

    def _broadcast_audio(self, ogg_pages: bytes) -> None:
        for group in self._listener_groups:
            group.broadcast_audio(ogg_pages)

    def _broadcast_text(self, text: str) -> None:
        for group in self._listener_groups:
            group.broadcast_text(text)
