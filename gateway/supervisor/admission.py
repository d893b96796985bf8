"""Admission control for the slots of one module."""

import asyncio
import math
import time
from collections import Counter
from collections.abc import Callable
from contextlib import suppress
from typing import NamedTuple

from gateway.supervisor.client_stream import ClientStream

# A stream without traffic for this long keeps its slot, but does not count as load.
_ACTIVITY_WINDOW_SECONDS = 3.0


class _StreamClass(NamedTuple):
    is_live: bool
    key_name: str | None


class AdmissionController:
    def __init__(self, slot_count: int) -> None:
        self.slot_count = slot_count
        self.streams: dict[int, ClientStream] = {}
        self.capacity = math.inf  # in live streams, from the engine's last estimate
        self.get_free_share: Callable[[], float] = lambda: 1.0  # of the cores, beside the other modules
        # One lock for each reserved slot. Its holder has a stream in `streams`.
        self.reservations: set[asyncio.Lock] = set()
        self._waiters: dict[asyncio.Event, _StreamClass] = {}  # in order of arrival
        self._stream_classes: dict[int, _StreamClass] = {}
        self._stream_counts = Counter[_StreamClass]()

    @property
    def waiter_count(self) -> int:
        return len(self._waiters)

    @property
    def used_slot_count(self) -> int:
        return len(self.streams) + sum(not reservation.locked() for reservation in self.reservations)

    def add_stream(self, stream: ClientStream, key_name: str | None = None) -> None:
        stream_class = _StreamClass(stream.is_live, key_name)
        self.streams[stream.id], self._stream_classes[stream.id] = stream, stream_class
        self._stream_counts[stream_class] += 1

    def remove_stream(self, stream: ClientStream) -> None:
        del self.streams[stream.id]
        self._stream_counts[self._stream_classes.pop(stream.id)] -= 1

    def has_capacity(self, is_live: bool, key_name: str | None = None) -> bool:
        streams, used_slot_count = self.streams.values(), self.used_slot_count
        if used_slot_count >= self.slot_count:
            return False
        if not is_live:
            live_slot_count = self.slot_count // 4  # reserved, since live streams cannot wait
            if not self._stream_counts[_StreamClass(False, key_name)]:
                live_slot_count -= live_slot_count // 2  # one key's uploads must not block another's first
            return sum(not stream.is_live for stream in streams) < self.slot_count - live_slot_count
        capacity = self.capacity * self.get_free_share() if self.capacity < math.inf else math.inf
        return used_slot_count + 1 <= capacity or self._count_active_streams() + 1 <= max(capacity, 1)

    def get_load(self) -> float:
        """Return the fraction of `capacity` that live streams use."""
        return self._count_active_streams() / max(self.capacity, 1)

    def _count_active_streams(self) -> int:
        """A reserved slot counts as one."""
        active_since = time.monotonic() - _ACTIVITY_WINDOW_SECONDS
        active_count = sum(
            stream.is_live
            and not stream.is_ended
            and (stream.last_activity_time > active_since or stream.is_waiting_for_engine)
            for stream in self.streams.values()
        )
        return active_count + self.used_slot_count - len(self.streams)

    async def wait_for_slot(self, is_live: bool, timeout_seconds: float, key_name: str | None = None) -> bool:
        """Return True if a stream may be added before the next await."""
        if self.has_capacity(is_live, key_name) and not (timeout_seconds and self._select_waiter()):
            return True
        if not timeout_seconds or len(self._waiters) >= max(64, 4 * self.slot_count):
            return False
        waiter = asyncio.Event()
        self._waiters[waiter] = _StreamClass(is_live, key_name)
        try:
            with suppress(TimeoutError):
                async with asyncio.timeout(timeout_seconds):
                    while self._select_waiter() is not waiter:
                        self.notify_next_waiter()
                        await waiter.wait()
                        waiter.clear()
                    return True
            return False
        finally:
            del self._waiters[waiter]
            self.notify_next_waiter()

    def notify_next_waiter(self) -> None:
        if waiter := self._select_waiter():
            waiter.set()

    def _select_waiter(self) -> asyncio.Event | None:
        """Of the waiters that fit, return the earliest of those whose key has the fewest such streams."""
        counts = {
            stream_class: self._stream_counts[stream_class]
            for stream_class in set(self._waiters.values())
            if self.has_capacity(*stream_class)
        }
        candidates = (waiter for waiter, stream_class in self._waiters.items() if stream_class in counts)
        return min(candidates, key=lambda waiter: counts[self._waiters[waiter]], default=None)
