"""The rooms of every Mimi module."""

from collections.abc import Callable, Mapping
from importlib.util import find_spec
from typing import NamedTuple

from gateway.config.cluster import ClusterConfig
from gateway.config.modules.kyutai import MimiConfig
from gateway.errors import SetupError
from gateway.services.rooms.room import Room
from gateway.supervisor.module_handle import ModuleHandle
from gateway.utils.extras import describe_missing_package


class _RoomSet(NamedTuple):
    rooms: Mapping[str, Room]
    close_relay: Callable[[], None]


class RoomService:
    def __init__(self, cluster: ClusterConfig) -> None:
        self._cluster = cluster
        self._room_sets: dict[ModuleHandle, _RoomSet] = {}

    def get_rooms(self, module: ModuleHandle) -> Mapping[str, Room]:
        return self._room_sets[module].rooms

    def add_module(self, module: ModuleHandle) -> None:
        """It takes over the rooms of a module that it replaces, with their listeners, if they are equal."""
        if isinstance(module.config, MimiConfig):
            names = module.config.rooms
            matches = (
                room_set
                for other, room_set in self._room_sets.items()
                if other.name == module.name and room_set.rooms.keys() == set(names)
            )
            self._room_sets[module] = next(matches, None) or _create_rooms(module, names, self._cluster)

    def remove_module(self, module: ModuleHandle) -> None:
        room_set = self._room_sets.pop(module, None)
        if room_set and room_set not in self._room_sets.values():
            room_set.close_relay()
            for room in room_set.rooms.values():
                room.is_closed = True


def _create_rooms(module: ModuleHandle, names: list[str], cluster: ClusterConfig) -> _RoomSet:
    if cluster.redis_url is None:
        return _RoomSet({name: Room(name) for name in names}, lambda: None)
    if not find_spec("redis"):
        raise SetupError(f"cluster.redis_url {describe_missing_package('redis')}")
    from gateway.services.rooms.shared_room import create_shared_rooms

    rooms, relay = create_shared_rooms(module, names, cluster)
    return _RoomSet(rooms, relay.close)
