"""The routes of a Mimi module: a room's producer sends codes and text, and its listeners get Ogg/Opus."""

import asyncio
import struct
from weakref import WeakKeyDictionary

from fastapi import APIRouter, WebSocket
from pydantic import BaseModel

from gateway.config.modules.kyutai import MimiConfig
from gateway.errors import BadInput, UnavailableError
from gateway.protocols.common.websocket import (
    DirectConnection,
    accept_websocket,
    get_direct_connection,
    iter_messages,
)
from gateway.services.container import Services
from gateway.services.rooms.room import Room
from gateway.streams import Codes, EndOfInput, StreamOptions, Text
from gateway.supervisor.client_stream import ClientStream
from gateway.supervisor.module_handle import ModuleHandle
from gateway.utils.asyncio_utils import run_until_first_complete
from gateway.wire import tags
from gateway.wire.websocket_frames import serialize_binary_frame

_MAX_CODES_BYTES = 1024
_MAX_TEXT_BYTES = 64 * 1024  # of one message, which is copied to every listener


class RoomState(BaseModel):
    id: str
    listeners: int
    producer: bool


class _TaggedListenerGroup:
    """The `ListenerGroup` of a room's WebSockets. It serializes one frame for all of them."""

    def __init__(self, room: Room) -> None:
        self._ogg_headers = room.ogg_headers
        self._connections: set[DirectConnection] = set()
        room.add_listener_group(self)

    @property
    def listener_count(self) -> int:
        return len(self._connections)

    def broadcast_audio(self, ogg_pages: bytes) -> None:
        self._broadcast_message(tags.AUDIO + ogg_pages, is_droppable=True)

    def broadcast_text(self, text: str) -> None:
        self._broadcast_message(tags.TEXT + text.encode(), is_droppable=False)

    async def serve_listener(self, room: Room, connection: DirectConnection) -> None:
        """Keep `connection` in the group until cancelled, or until `room` is closed."""
        connection.try_send(serialize_binary_frame(tags.HANDSHAKE), is_droppable=False)
        connection.try_send(serialize_binary_frame(tags.AUDIO + self._ogg_headers), is_droppable=False)
        self._connections.add(connection)
        try:
            while not room.is_closed:
                await asyncio.sleep(tags.PING_INTERVAL_SECONDS)
                connection.try_send(serialize_binary_frame(tags.PING), is_droppable=False)
            raise UnavailableError("the module is restarting with a new config")
        finally:
            self._connections.remove(connection)

    def _broadcast_message(self, message: bytes, is_droppable: bool) -> None:
        frame = serialize_binary_frame(message)
        for connection in self._connections:
            connection.try_send(frame, is_droppable=is_droppable)


_listener_groups: WeakKeyDictionary[Room, _TaggedListenerGroup] = WeakKeyDictionary()


def _get_listener_group(room: Room) -> _TaggedListenerGroup:
    """A room outlives the router, which each reload creates again."""
    if room not in _listener_groups:
        _listener_groups[room] = _TaggedListenerGroup(room)
    return _listener_groups[room]


def create_router(module: ModuleHandle, services: Services) -> APIRouter:
    config = module.config
    assert isinstance(config, MimiConfig)
    rooms = services.rooms.get_rooms(module)
    listener_groups = {name: _get_listener_group(room) for name, room in rooms.items()}
    router = APIRouter()

    def get_room_name(websocket: WebSocket, default_name: str | None) -> str:
        name = websocket.headers.get("room_id") or websocket.query_params.get("room_id") or default_name
        if name is None:
            raise BadInput("name a room with the room_id header or query parameter")
        if name not in rooms:
            raise BadInput(f"unknown room {name[:80]!r}")
        return name

    @router.websocket(config.send_path)
    async def handle_producer(websocket: WebSocket) -> None:
        module.require_ready()
        async with accept_websocket(websocket, tags.pack_error):
            room = rooms[get_room_name(websocket, None)]
            async with room.attach_producer(get_direct_connection(websocket)):
                with await module.open_stream(StreamOptions()) as stream:
                    await run_until_first_complete(
                        room.broadcast_stream(stream), _forward_input(websocket, stream)
                    )

    @router.get(config.recv_path, summary="List the rooms")
    async def list_rooms() -> list[RoomState]:
        statuses = {name: room.get_status() for name, room in rooms.items()}
        return [
            RoomState(id=name, listeners=status.listener_count, producer=status.has_producer)
            for name, status in statuses.items()
        ]

    @router.websocket(config.recv_path)
    async def handle_listener(websocket: WebSocket) -> None:
        module.require_ready()
        async with accept_websocket(websocket, tags.pack_error):
            name = get_room_name(websocket, config.default_room)
            await run_until_first_complete(
                listener_groups[name].serve_listener(rooms[name], get_direct_connection(websocket)),
                _discard_input(websocket),
            )

    return router


async def _forward_input(websocket: WebSocket, stream: ClientStream) -> None:
    """Never returns, so that `stream` is broadcast to its end after the producer disconnects."""
    async for data in iter_messages(websocket):
        if isinstance(data, bytes) and (message := _parse_message(data[:1], data[1:])):
            await stream.send(message)
    await stream.send(EndOfInput())
    await asyncio.Future()


def _parse_message(tag: bytes, payload: bytes) -> Codes | Text | None:
    if tag == tags.CODES:
        if len(payload) % 4 or len(payload) > _MAX_CODES_BYTES:
            raise BadInput(f"codes are one frame of little-endian u32; got {len(payload)} bytes")
        return Codes(list(struct.unpack(f"<{len(payload) // 4}I", payload)))
    if tag == tags.TEXT:
        if len(payload) > _MAX_TEXT_BYTES:
            raise BadInput(f"a text message is over the limit of {_MAX_TEXT_BYTES} bytes")
        try:
            return Text(payload.decode())
        except UnicodeDecodeError as error:
            raise BadInput("a text message must be UTF-8") from error
    return None


async def _discard_input(websocket: WebSocket) -> None:
    async for _ in iter_messages(websocket):
        pass
