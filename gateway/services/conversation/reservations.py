"""The slots that a conversation holds between its turns."""

import asyncio
from collections.abc import Collection, Iterator
from contextlib import contextmanager

from gateway.errors import GatewayError
from gateway.supervisor.module_handle import ModuleHandle, current_reservations


class SlotReservations:
    """They are released after `idle_seconds` without use, and taken again at the next use."""

    def __init__(self, idle_seconds: float) -> None:
        self.locks: dict[ModuleHandle, asyncio.Lock] = {}
        self._modules: list[ModuleHandle] = []
        self._idle_seconds = idle_seconds
        self._is_used = True

    def reserve_modules(self, modules: Collection[ModuleHandle]) -> None:
        """Hold one slot in each of `modules`, and in no other. If one is full, raise and change nothing."""
        previous_modules = list(self.locks)
        try:
            for module in modules:
                if module not in self.locks:
                    self.locks[module] = module.reserve_slot()
        except GatewayError:
            self.release_slots(keep=previous_modules)
            raise
        self._modules = list(modules)
        self.release_slots(keep=modules)

    def release_slots(self, keep: Collection[ModuleHandle] = ()) -> None:
        for module in [module for module in self.locks if module not in keep]:
            module.release_slot(self.locks.pop(module))

    def record_use(self) -> None:
        """After a reload, it also moves the slots to the modules that have replaced theirs."""
        modules = [module.latest for module in self._modules]
        if modules != self._modules or not (self._is_used or self.locks):
            self._modules = modules
            try:
                self.reserve_modules(modules)
            except GatewayError:  # each turn is then admitted like any other stream
                self.release_slots(keep=modules)
        self._is_used = True

    async def release_when_idle(self) -> None:
        """Never returns."""
        while True:
            self._is_used = False
            await asyncio.sleep(self._idle_seconds)
            if not (self._is_used or any(lock.locked() for lock in self.locks.values())):
                self.release_slots()


@contextmanager
def open_reservations(idle_seconds: float) -> Iterator[SlotReservations]:
    """The streams of this context, and of the tasks that it starts, use the reserved slots."""
    reservations = SlotReservations(idle_seconds)
    try:
        with current_reservations.set(reservations.locks):
            yield reservations
    finally:
        reservations.release_slots()
