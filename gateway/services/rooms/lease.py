"""A Redis lease that gives one connection in the cluster the right to produce in a room."""

import asyncio
import secrets
from contextlib import suppress
from typing import NamedTuple

from gateway.errors import BadInput, UnavailableError
from gateway.services.rooms.relay import REDIS_ERRORS, RedisRelay
from gateway.services.rooms.room import HANDOVER_SECONDS, Producer, RoomOccupiedError

_LEASE_MILLISECONDS = 3000  # how long the room of a killed replica stays occupied
_RENEW_SECONDS = 0.25
_POLL_SECONDS = 0.05
# Five seconds of audio, so that a hung Redis times out before it applies backpressure to a live producer.
_MAX_QUEUED_MESSAGES = 64

# Acquires or renews the lease and publishes, atomically: a replica that lost the lease cannot publish, and
# one whose Redis restarted empty reacquires it. If another owner holds it, returns that owner's record.
# The field `beats` counts the renewals made while the producer was connected.
_RENEW_SCRIPT = """
local owner, milliseconds, connected, channel = unpack(ARGV, 1, 4)
local held = redis.call('HMGET', KEYS[1], 'owner', 'beats')
if held[1] and held[1] ~= owner then return held end
redis.call('HSET', KEYS[1], 'owner', owner, 'beats', (held[2] or 0) + connected)
redis.call('PEXPIRE', KEYS[1], milliseconds)
for index = 5, #ARGV do redis.call('PUBLISH', channel, ARGV[index]) end
return {}
"""
_RELEASE_SCRIPT = "if redis.call('HGET', KEYS[1], 'owner') == ARGV[1] then redis.call('DEL', KEYS[1]) end"


class _LeaseHolder(NamedTuple):
    owner_id: bytes
    heartbeat_count: bytes


class ProducerLease:
    """An async context manager. On exit it publishes the queued messages, and then releases the lease."""

    def __init__(self, relay: RedisRelay, room_name: str, producer: Producer) -> None:
        self._relay, self._room_name, self._producer = relay, room_name, producer
        self._keys = [f"{relay.channel}:producer:{room_name}"]
        self._owner_id = secrets.token_hex(8)
        self._renew_script = relay.redis.register_script(_RENEW_SCRIPT)
        self._release_script = relay.redis.register_script(_RELEASE_SCRIPT)
        self._outbox: asyncio.Queue[bytes] = asyncio.Queue(_MAX_QUEUED_MESSAGES)

    async def __aenter__(self) -> None:
        try:
            await self._acquire()
        except REDIS_ERRORS as error:
            raise UnavailableError(
                "rooms accept no new producer while the server cannot reach Redis"
            ) from error
        self._renewal_task = asyncio.create_task(self._run_renewal_loop())

    async def __aexit__(self, *_: object) -> None:
        self._outbox.shutdown()
        await self._renewal_task

    async def publish_message(self, message: bytes) -> None:
        await self._outbox.put(self._relay.pack_envelope(self._room_name, message))

    async def raise_when_lost(self) -> None:
        await asyncio.shield(self._renewal_task)
        raise BadInput(
            f"room {self._room_name!r} got another producer while this server was disconnected from Redis"
        )

    async def _acquire(self) -> None:
        """Wait for a holder that has disconnected or died. Raise if the holder's heartbeat continues."""
        if not await self._renew_and_publish([]):
            return
        await asyncio.sleep(HANDOVER_SECONDS)
        previous = None
        while holder := await self._renew_and_publish([]):
            if (
                previous
                and holder.owner_id == previous.owner_id
                and holder.heartbeat_count != previous.heartbeat_count
            ):
                raise RoomOccupiedError(self._room_name)
            previous = holder
            await asyncio.sleep(_POLL_SECONDS)

    async def _run_renewal_loop(self) -> None:
        """Return when the lease is lost, or when `_outbox` is shut down and empty."""
        with suppress(asyncio.QueueShutDown):
            while True:
                messages = await self._get_next_batch()
                # Rooms are live, so a batch that fails is not retried. The relay logs the outage.
                with suppress(*REDIS_ERRORS):
                    if await self._renew_and_publish(messages):
                        return
        with suppress(*REDIS_ERRORS):
            await self._release_script(self._keys, [self._owner_id])

    async def _get_next_batch(self) -> list[bytes]:
        """Return the queued messages, or an empty list if none arrives before the next renewal is due."""
        try:
            async with asyncio.timeout(_RENEW_SECONDS):
                first_message = await self._outbox.get()
        except TimeoutError:
            return []
        return [first_message, *(self._outbox.get_nowait() for _ in range(self._outbox.qsize()))]

    async def _renew_and_publish(self, messages: list[bytes]) -> _LeaseHolder | None:
        """Return the other holder of the lease, if there is one. Nothing is published in that case."""
        is_connected = not self._producer.is_closed
        record = await self._renew_script(
            self._keys,
            [self._owner_id, _LEASE_MILLISECONDS, int(is_connected), self._relay.channel, *messages],
        )
        return _LeaseHolder(*record) if record else None
