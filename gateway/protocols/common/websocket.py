"""Shared by all WebSocket routes: accepting, reading, and closing with a Close frame."""

from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager, suppress
from typing import Protocol, cast

from starlette.websockets import WebSocket, WebSocketDisconnect, WebSocketState

from gateway.errors import GatewayError
from gateway.wire.error_codes import ERROR_CODES_HEADER, format_close_reason

DIRECT_CONNECTION_EXTENSION = "gateway.direct_connection"  # in the ASGI scope; holds a `DirectConnection`
_MAX_CLOSE_REASON_BYTES = 123


class DirectConnection(Protocol):
    """Direct access to a connection, for serving thousands of them without waking a task for each message."""

    # Gets each binary message that arrives while the route waits in `receive`. If it returns False, the route
    # gets the message. It must not raise.
    try_handle_message: Callable[[bytes], bool] | None

    @property
    def is_closed(self) -> bool:
        """Messages that the client sent before it disconnected may still be unread."""

    def try_send(self, frame: bytes, *, is_droppable: bool) -> None:
        """Write a serialized WebSocket frame, unless it `is_droppable` and the client lags."""

    @property
    def is_writable(self) -> bool:
        """False if `send_bytes` would block or raise."""

    def write_messages(self, messages: list[bytes]) -> None:
        """Send binary messages in one write. Call it only if `is_writable`."""


def get_direct_connection(websocket: WebSocket) -> DirectConnection:
    return cast(DirectConnection, websocket.scope["extensions"][DIRECT_CONNECTION_EXTENSION])


async def iter_messages(websocket: WebSocket) -> AsyncIterator[bytes | str]:
    """Yield each message until the client disconnects."""
    while (event := await websocket.receive())["type"] == "websocket.receive":
        yield event["text"] if event.get("bytes") is None else event["bytes"]


@asynccontextmanager
async def accept_websocket(
    websocket: WebSocket,
    encode_error: Callable[[GatewayError], bytes | str] | None,
    subprotocol: str | None = None,
) -> AsyncIterator[None]:
    """Accept `websocket`, and close it on exit. After a `GatewayError`, first send `encode_error(error)`."""
    await websocket.accept(subprotocol)
    code, reason = 1000, ""
    with suppress(WebSocketDisconnect):
        try:
            yield
        except GatewayError as error:
            code = _get_close_code(error, has_error_message=encode_error is not None)
            reason = format_close_reason(error) if ERROR_CODES_HEADER in websocket.headers else error.message
            reason = reason.encode(errors="replace")[:_MAX_CLOSE_REASON_BYTES].decode(errors="ignore")
            if encode_error and _is_connected(websocket):
                await _send_message(websocket, encode_error(error))
        if _is_connected(websocket):
            await websocket.close(code, reason)


async def _send_message(websocket: WebSocket, message: bytes | str) -> None:
    if isinstance(message, str):
        await websocket.send_text(message)
    else:
        await websocket.send_bytes(message)


def _is_connected(websocket: WebSocket) -> bool:
    return websocket.client_state == websocket.application_state == WebSocketState.CONNECTED


def _get_close_code(error: GatewayError, has_error_message: bool) -> int:
    if error.status == 500:
        return 1011
    # Unmute tries another server after an Error message, but treats an abnormal close code as a crash.
    if has_error_message:
        return 1000
    return 1013 if error.status == 503 else 1008
