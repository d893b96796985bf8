"""WebSocket I/O without a task or a queue per connection, so that one process can drive thousands.

This depends on two internals of `websockets`, whose version is therefore bounded: a `ClientConnection` is the
asyncio protocol of its `transport`, and `connection_lost` is all that it needs in order to close.
"""

import asyncio
import functools
from collections.abc import Callable

from websockets.asyncio.client import ClientConnection
from websockets.frames import Frame, Opcode

from gateway.wire.websocket_frames import BINARY_FRAME_START, parse_payload_length


def serialize_frame(message: bytes) -> bytes:
    """Return a binary frame that can be passed to `RawWebSocket.write` any number of times."""
    return Frame(Opcode.BINARY, message).serialize(mask=True)


@functools.lru_cache(maxsize=16)
def _serialize_pong(payload: bytes) -> bytes:
    return Frame(Opcode.PONG, payload).serialize(mask=True)


class RawWebSocket(asyncio.Protocol):
    """Takes over the transport of an idle connection. The server must not fragment or compress messages."""

    def __init__(
        self, connection: ClientConnection, on_message: Callable[[bytes], None], on_close: Callable[[], None]
    ) -> None:
        self._connection = connection
        self._on_message, self._on_close = on_message, on_close
        self._partial_frame = b""
        self._transport = connection.transport
        self._transport.set_protocol(self)
        self._transport.resume_reading()

    def write(self, frame: bytes) -> None:
        if not self._transport.is_closing():
            self._transport.write(frame)

    def data_received(self, data: bytes) -> None:
        data, offset = self._partial_frame + data, 0
        while offset < len(data) and (header := parse_payload_length(data, offset)):
            payload_offset, length = header
            if payload_offset + length > len(data):
                break
            first_byte, offset = data[offset], payload_offset + length
            payload = data[payload_offset:offset]
            if first_byte == BINARY_FRAME_START:
                self._on_message(payload)
            elif first_byte & 0x0F == Opcode.PING:
                self.write(_serialize_pong(payload))
            elif first_byte & 0x0F == Opcode.CLOSE:
                self.close()
        self._partial_frame = data[offset:]

    def connection_lost(self, exc: Exception | None) -> None:
        self._connection.connection_lost(exc)
        self._on_close()

    def close(self) -> None:
        self._transport.abort()
