"""Subclasses of uvicorn's connection classes that abort stalled clients and support broadcasts.

They depend on uvicorn's internals. tests/production/test_uvicorn_internals.py checks each assumption.
"""

import asyncio
import math
from collections.abc import Callable
from typing import Any, ClassVar, override

from uvicorn.protocols.http.httptools_impl import HttpToolsProtocol
from uvicorn.protocols.websockets.websockets_sansio_impl import WebSocketsSansIOProtocol
from websockets.frames import Frame, Opcode, apply_mask  # type: ignore[attr-defined]
from websockets.http11 import Request

from gateway.protocols.common.websocket import DIRECT_CONNECTION_EXTENSION
from gateway.wire.websocket_frames import (
    BINARY_FRAME_START,
    MASK_BYTES,
    MASK_FLAG,
    MAX_SHORT_LENGTH,
    PONG_FRAME_START,
    parse_payload_length,
    serialize_binary_frame,
)

# Socket buffers hold minutes of Opus, so a full buffer detects a slow listener far too late. A ping sent
# after the audio measures the lag directly: its pong arrives when the client has read up to it.
_PROBE_PAYLOAD = b"lag"
_PROBE_FRAME = Frame(Opcode.PING, _PROBE_PAYLOAD).serialize(mask=False)
_PROBE_INTERVAL_SECONDS = 0.4
_MAX_LAG_SECONDS = 0.8  # beyond this, droppable frames are skipped
_MAX_BUFFERED_BYTES = 1 << 20  # of frames that are not droppable; beyond this, the connection is aborted
_MAX_FAST_PAYLOAD_BYTES = 64 * 1024  # a partial frame is copied at each read, so its size is bounded
_MAX_HEAD_BYTES = 64 * 1024  # the request line and headers


class _StallTimeoutMixin(asyncio.Protocol):
    """Aborts a client that reads nothing, or sends nothing while input is expected, for `stall_seconds`."""

    stall_seconds: ClassVar[float]
    transport: asyncio.Transport
    loop: asyncio.AbstractEventLoop

    @override
    def connection_made(self, transport: Any) -> None:
        super().connection_made(transport)
        # Any unsent bytes pause writing and start the timeout. With a limit of 0, TLS never resumes.
        transport.set_write_buffer_limits(1)
        self._last_received_at, self._write_paused_at = self.loop.time(), math.inf
        self._check_stall()

    @override
    def pause_writing(self) -> None:
        super().pause_writing()
        self._write_paused_at = self.loop.time()

    @override
    def resume_writing(self) -> None:
        super().resume_writing()
        self._write_paused_at = math.inf

    @override
    def connection_lost(self, exc: Exception | None) -> None:
        super().connection_lost(exc)
        self._stall_timer.cancel()

    def _is_expecting_input(self) -> bool:
        raise NotImplementedError

    def _check_stall(self) -> None:
        if not self._is_expecting_input():
            self._last_received_at = self.loop.time()
        self._stall_timer = self.loop.call_later(self.stall_seconds / 4, self._check_stall)
        if self.loop.time() - min(self._last_received_at, self._write_paused_at) > self.stall_seconds:
            self.transport.abort()


class _HttpConnection(_StallTimeoutMixin, HttpToolsProtocol):
    _head_bytes: int | None = 0  # received of the request line and headers; None while receiving the body

    @override
    def data_received(self, data: bytes | memoryview) -> None:
        if not self._head_bytes:  # one deadline covers the whole head
            self._last_received_at = self.loop.time()
        if self._head_bytes is not None:
            self._head_bytes += len(data)
        super().data_received(data)
        if (self._head_bytes or 0) > _MAX_HEAD_BYTES and not self.transport.is_closing():
            self.send_400_response(f"The request's headers are over the limit of {_MAX_HEAD_BYTES} bytes.")

    @override
    def on_headers_complete(self) -> None:
        self._head_bytes = None
        super().on_headers_complete()

    @override
    def on_message_complete(self) -> None:
        self._head_bytes = 0
        super().on_message_complete()

    @override
    def handle_websocket_upgrade(self) -> None:
        self._stall_timer.cancel()
        super().handle_websocket_upgrade()

    @override
    def _is_expecting_input(self) -> bool:
        is_responding = self._head_bytes == 0 and self.cycle is not None and not self.cycle.response_complete
        return not (is_responding or self.flow.read_paused)


class _WebSocketConnection(_StallTimeoutMixin, WebSocketsSansIOProtocol):
    """Implements `DirectConnection`.

    It unmasks valid, unfragmented binary frames and pongs itself, in a fraction of the time of `websockets`.
    That library gets all other frames, and so decides every protocol error.
    """

    # The attributes that each frame uses. With as many as uvicorn has, the others are in a dictionary.
    __slots__ = (
        "_delegated_bytes",
        "_has_answered_probe",
        "_is_app_receiving",
        "_is_probe_pending",
        "_last_received_at",
        "_max_fast_length",
        "_partial_frame",
        "_probe_sent_at",
        "_write_paused_at",
        "close_sent",
        "frames",
        "handshake_initiated",
        "loop",
        "queue",
        "transport",
        "try_handle_message",
    )

    @override
    def connection_made(self, transport: Any) -> None:
        super().connection_made(transport)
        self.try_handle_message: Callable[[bytes], bool] | None = None
        self._max_fast_length = min(_MAX_FAST_PAYLOAD_BYTES, self.config.ws_max_size)
        self._partial_frame = b""
        self._delegated_bytes = 0  # that are still to come of a frame which `websockets` is parsing
        self._is_app_receiving = False
        self._probe_sent_at = 0.0
        self._is_probe_pending = False
        self._has_answered_probe = False  # frames are never skipped for lag if the client answers no pings

    @override
    def data_received(self, data: bytes) -> None:
        self._last_received_at = self.loop.time()
        if not self.handshake_initiated:
            super().data_received(data)
            return
        if self._partial_frame:
            data, self._partial_frame = self._partial_frame + data, b""
        offset, size = 0, len(data)
        while offset < size and not self.transport.is_closing():
            if self._delegated_bytes:
                chunk = data[offset : offset + min(self._delegated_bytes, size)]
                self._delegated_bytes -= len(chunk)
                offset += len(chunk)
                super().data_received(chunk)
            elif (next_offset := self._read_frame(data, offset)) is not None:
                offset = next_offset
            else:
                self._partial_frame = data[offset:]
                return

    def _read_frame(self, data: bytes, offset: int) -> int | None:
        """Handle or delegate the frame at `offset`. Return the next offset, or None to wait for more data."""
        if not (header := parse_payload_length(data, offset)):
            return None
        mask_offset, length = header
        payload_offset = mask_offset + MASK_BYTES
        end = payload_offset + length
        is_binary = data[offset] == BINARY_FRAME_START
        if (
            not (is_binary or (data[offset] == PONG_FRAME_START and length <= MAX_SHORT_LENGTH))
            or not data[offset + 1] & MASK_FLAG
            or length > self._max_fast_length
            or self.frames  # of a fragmented message
            or self.close_sent
        ):
            self._delegated_bytes = end - offset
            return offset
        if end > len(data):
            return None
        payload = apply_mask(data[payload_offset:end], data[mask_offset:payload_offset])
        if not is_binary:
            self._record_pong(payload)
        elif not (
            self._is_app_receiving
            and self.try_handle_message
            and self.queue.empty()
            and self.try_handle_message(payload)
        ):
            self.handle_bytes(Frame(Opcode.BINARY, payload))
        return end

    @override
    async def receive(self) -> Any:
        self._is_app_receiving = True
        try:
            return await super().receive()
        finally:
            self._is_app_receiving = False

    @override
    def handle_connect(self, event: Request) -> None:
        # A client that reads at playback speed answers the Close frame only after playing all the audio.
        self.close_timeout = self.stall_seconds
        super().handle_connect(event)
        if self.response.status_code == 101:
            extensions: dict[str, Any] = self.scope["extensions"]
            extensions[DIRECT_CONNECTION_EXTENSION] = self

    @override
    def handle_pong(self, event: Frame) -> None:
        self._record_pong(bytes(event.data))

    def _record_pong(self, payload: bytes) -> None:
        if payload == _PROBE_PAYLOAD:
            self._is_probe_pending, self._has_answered_probe = False, True
        else:
            super().handle_pong(Frame(Opcode.PONG, payload))

    @override
    def _is_expecting_input(self) -> bool:
        return not self.read_paused  # an idle client still answers keepalive pings

    @property
    def is_closed(self) -> bool:
        return self.close_sent or self.transport.is_closing()

    @property
    def is_writable(self) -> bool:
        return self._write_paused_at == math.inf and not (self.close_sent or self.transport.is_closing())

    def write_messages(self, messages: list[bytes]) -> None:
        if len(messages) == 1:
            self.transport.write(serialize_binary_frame(messages[0]))
        elif messages:
            self.transport.write(b"".join(map(serialize_binary_frame, messages)))

    def try_send(self, frame: bytes, *, is_droppable: bool) -> None:
        if not self.is_writable:
            if is_droppable or self.is_closed:
                return
            if self.transport.get_write_buffer_size() > _MAX_BUFFERED_BYTES:
                self.transport.abort()
                return
        now = self.loop.time()
        probe_age_seconds = now - self._probe_sent_at
        if self._is_probe_pending:
            if is_droppable and self._has_answered_probe and probe_age_seconds > _MAX_LAG_SECONDS:
                return
        elif probe_age_seconds > _PROBE_INTERVAL_SECONDS:
            self._probe_sent_at, self._is_probe_pending = now, True
            frame += _PROBE_FRAME
        self.transport.write(frame)


def create_connection_classes(stall_seconds: float) -> tuple[type[asyncio.Protocol], type[asyncio.Protocol]]:
    """Return the classes for HTTP and for WebSockets. Both abort a client that stalls for `stall_seconds`."""
    attributes = {"stall_seconds": stall_seconds}
    return (
        type("HttpConnection", (_HttpConnection,), attributes),
        type("WebSocketConnection", (_WebSocketConnection,), attributes),
    )
