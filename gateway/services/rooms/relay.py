"""The Redis channel on which the replicas of one Mimi module exchange room messages and statuses."""

import asyncio
import logging
import secrets
import time
from collections.abc import Callable
from typing import Any, NamedTuple

import msgpack
from redis.asyncio import Redis
from redis.asyncio.client import PubSub
from redis.exceptions import RedisError

from gateway.config.cluster import ClusterConfig, check_redis_url
from gateway.errors import SetupError
from gateway.services.rooms.room import RoomStatus
from gateway.supervisor.module_handle import ModuleHandle
from gateway.utils.asyncio_utils import run_until_first_complete

log = logging.getLogger(__name__)

REDIS_ERRORS = (RedisError, OSError)  # TimeoutError is an OSError

_FORMAT_VERSION = 1  # part of the channel name, so that incompatible releases use different channels
_SOCKET_TIMEOUT_SECONDS = 2.0
_RETRY_SECONDS = 0.5
_REPORT_INTERVAL_SECONDS = 1.0
# A replica also receives its own reports, so this long without a message means a dead connection.
_REPORT_TIMEOUT_SECONDS = 4.0


class _ReplicaReport(NamedTuple):
    received_at: float
    statuses: dict[str, RoomStatus]  # by room name


class RedisRelay:
    """`deliver_message` is called with the room name and each message that another replica publishes."""

    def __init__(
        self,
        module: ModuleHandle,
        cluster: ClusterConfig,
        deliver_message: Callable[[str, bytes], None],
        get_local_statuses: Callable[[], dict[str, RoomStatus]],
    ) -> None:
        assert cluster.redis_url
        self.redis = _create_client(cluster.redis_url, max_connections=module.config.slot_count + 2)
        self._connection_options = self.redis.connection_pool.connection_kwargs
        # Channels, unlike keys, are shared by all databases of a server.
        database = self._connection_options.get("db", 0)
        self.channel = f"{cluster.namespace}:{database}:rooms{_FORMAT_VERSION}:{module.name}"
        self._module = module
        self._deliver_message, self._get_local_statuses = deliver_message, get_local_statuses
        self._replica_id = secrets.token_bytes(8)
        self._reports: dict[bytes, _ReplicaReport] = {}  # the latest of each other replica, by its id
        self._last_error: str | None = None  # None while Redis is reachable
        self._first_attempt_event = asyncio.Event()
        self._task: asyncio.Task[None] | None = None
        module.add_startup_hook(self._start)

    def pack_envelope(self, room_name: str | None, body: bytes | dict[str, RoomStatus]) -> bytes:
        """`body` is a room message or, if `room_name` is None, a status report."""
        envelope: bytes = msgpack.packb([self._replica_id, room_name, body])
        return envelope

    def get_remote_statuses(self, room_name: str) -> list[RoomStatus]:
        self._expire_reports()
        return [statuses[room_name] for _, statuses in self._reports.values() if room_name in statuses]

    def close(self) -> None:
        if self._task:
            self._task.cancel()

    async def _start(self) -> None:
        """Subscribe before the module accepts its first listener, if Redis is reachable."""
        self._task = self._task or asyncio.create_task(self._run())
        await self._first_attempt_event.wait()

    async def _run(self) -> None:
        async with self.redis:
            while True:
                try:
                    async with self.redis.pubsub() as subscription:
                        await subscription.subscribe(self.channel)
                        await run_until_first_complete(
                            self._receive_envelopes(subscription), self._publish_reports()
                        )
                except REDIS_ERRORS as error:
                    self._record_connection_state(str(error) or "timed out")
                await asyncio.sleep(_RETRY_SECONDS)

    async def _receive_envelopes(self, subscription: PubSub) -> None:
        while message := await subscription.get_message(timeout=_REPORT_TIMEOUT_SECONDS):
            if message["type"] == "message":
                try:
                    self._handle_envelope(*msgpack.unpackb(message["data"]))
                except ValueError, TypeError, AttributeError:
                    log.warning("%s: ignoring a malformed message on %s", self._module.name, self.channel)
        raise TimeoutError

    def _handle_envelope(self, replica_id: bytes, room_name: str | None, body: Any) -> None:
        if replica_id == self._replica_id:
            self._record_connection_state(None)  # the round trip shows that both directions work
        elif room_name is not None:
            self._deliver_message(room_name, body)
        else:
            statuses = {name: RoomStatus(*fields) for name, fields in body.items()}
            self._reports[replica_id] = _ReplicaReport(time.monotonic(), statuses)

    async def _publish_reports(self) -> None:
        while True:
            statuses = {name: status for name, status in self._get_local_statuses().items() if any(status)}
            await self.redis.publish(self.channel, self.pack_envelope(None, statuses))
            self._expire_reports()
            await asyncio.sleep(_REPORT_INTERVAL_SECONDS)

    def _expire_reports(self) -> None:
        cutoff_time = time.monotonic() - _REPORT_TIMEOUT_SECONDS
        self._reports = {
            replica_id: report
            for replica_id, report in self._reports.items()
            if report.received_at > cutoff_time
        }

    def _record_connection_state(self, error: str | None) -> None:
        """Update the metric and log the state, if it changed. `error` is None if Redis is reachable."""
        if self._first_attempt_event.is_set() and error == self._last_error:
            return
        self._last_error = error
        self._first_attempt_event.set()
        self._module.metrics.set_redis_up(error is None)
        if error is None:
            log.info("%s: rooms are shared through Redis", self._module.name)
            return
        if password := self._connection_options.get("password"):
            error = error.replace(password, "[redacted]")  # Redis quotes the arguments of an unknown command
        log.error("%s: rooms are local to this replica until Redis is back: %s", self._module.name, error)


def _create_client(url: str, max_connections: int) -> Redis:
    try:
        check_redis_url(url)
    except ValueError as error:
        raise SetupError(f"cluster.{error}") from None
    try:
        redis: Redis = Redis.from_url(
            url,
            socket_timeout=_SOCKET_TIMEOUT_SECONDS,
            socket_connect_timeout=_SOCKET_TIMEOUT_SECONDS,
            max_connections=max_connections,
        )
        # Validates the options without connecting.
        redis.connection_pool.make_connection()  # type: ignore[no-untyped-call]
    except ValueError, TypeError, RedisError:
        raise SetupError("cluster.redis_url has an option in its query that redis-py rejects") from None
    return redis
