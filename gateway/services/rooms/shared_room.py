"""A room whose producer and listeners may be on different replicas. Needs the `redis` extra."""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from typing import override

from gateway.audio.ogg import OggPageResequencer
from gateway.config.cluster import ClusterConfig
from gateway.services.rooms.lease import ProducerLease
from gateway.services.rooms.relay import RedisRelay
from gateway.services.rooms.room import Producer, Room, RoomStatus
from gateway.streams import Audio, Text
from gateway.supervisor.client_stream import ClientStream
from gateway.supervisor.module_handle import ModuleHandle
from gateway.utils.asyncio_utils import run_until_first_complete

# The first byte of a room message in Redis. Ogg pages or UTF-8 text follow it.
_AUDIO_PREFIX, _TEXT_PREFIX = b"\x01", b"\x02"


class SharedRoom(Room):
    """The producer's replica encodes each frame once, and serves its own listeners without Redis."""

    def __init__(self, name: str, relay: RedisRelay) -> None:
        super().__init__(name)
        self._relay = relay
        self._resequencer = OggPageResequencer()

    @override
    def get_status(self) -> RoomStatus:
        statuses = [self.get_local_status(), *self._relay.get_remote_statuses(self.name)]
        return RoomStatus(
            sum(status.listener_count for status in statuses), any(status.has_producer for status in statuses)
        )

    @override
    @asynccontextmanager
    async def attach_producer(self, producer: Producer) -> AsyncIterator[None]:
        async with super().attach_producer(producer):
            self._lease = ProducerLease(self._relay, self.name, producer)
            async with self._lease:
                yield

    @override
    async def broadcast_stream(self, stream: ClientStream) -> None:
        await run_until_first_complete(self._publish_stream(stream), self._lease.raise_when_lost())

    def deliver_message(self, message: bytes) -> None:
        """Send a room message, from this replica or another, to the local listeners."""
        if message.startswith(_TEXT_PREFIX):
            self._broadcast_text(message[1:].decode())
        elif not message.startswith(_AUDIO_PREFIX):
            raise ValueError(f"unknown room message prefix {message[:1]!r}")
        elif self._count_listeners():
            self._broadcast_audio(self._resequencer.resequence_pages(message[1:]))

    async def _publish_stream(self, stream: ClientStream) -> None:
        async for event in stream:
            match event:
                case Audio(pcm):
                    message = _AUDIO_PREFIX + self._opus_writer.encode(pcm)
                case Text(text):
                    message = _TEXT_PREFIX + text.encode()
                case _:
                    continue
            await self._lease.publish_message(message)
            self.deliver_message(message)


def create_shared_rooms(
    module: ModuleHandle, names: list[str], cluster: ClusterConfig
) -> tuple[dict[str, SharedRoom], RedisRelay]:
    def deliver_message(room_name: str, message: bytes) -> None:
        if room := rooms.get(room_name):  # during a rolling restart, another replica may have more rooms
            room.deliver_message(message)

    def get_local_statuses() -> dict[str, RoomStatus]:
        return {name: room.get_local_status() for name, room in rooms.items()}

    relay = RedisRelay(module, cluster, deliver_message, get_local_statuses)
    rooms = {name: SharedRoom(name, relay) for name in names}
    return rooms, relay
