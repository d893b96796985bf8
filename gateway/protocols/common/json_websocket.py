"""A WebSocket of JSON messages, on which several tasks may send."""

import asyncio
from collections.abc import AsyncIterator, Coroutine
from contextlib import asynccontextmanager, suppress
from typing import Any

from pydantic import BaseModel, ValidationError
from pydantic_core import from_json, to_json
from starlette.websockets import WebSocket, WebSocketDisconnect, WebSocketState

from gateway.errors import BadInput
from gateway.protocols.common.http import to_request_error
from gateway.protocols.common.websocket import accept_websocket
from gateway.utils.asyncio_utils import TaskScope, open_task_scope


def parse_json_message(data: bytes | str) -> dict[str, Any]:
    if isinstance(data, bytes):
        raise BadInput("messages must be JSON text, not binary")
    try:
        message = from_json(data, allow_inf_nan=False)
    except ValueError as error:
        raise BadInput(f"the message is not valid JSON: {error}") from error
    if not isinstance(message, dict):
        raise BadInput("a message must be a JSON object with a `type`", "type")
    return message


def validate_message[T: BaseModel](schema: type[T], message: Any) -> T:
    try:
        return schema.model_validate(message)
    except ValidationError as error:
        raise to_request_error(error) from error


class JsonWebSocket:
    def __init__(self, websocket: WebSocket, scope: TaskScope) -> None:
        self.scope, self.tasks = scope, scope.tasks
        self._websocket = websocket

    async def send(self, message: dict[str, Any] | bytes) -> None:
        """Block under backpressure. If cancelled meanwhile, nothing is sent.

        A disconnect is ignored here: the task that receives messages detects it.
        """
        with suppress(WebSocketDisconnect):
            if self._websocket.application_state != WebSocketState.CONNECTED:
                return
            if isinstance(message, bytes):
                await self._websocket.send_bytes(message)
            else:
                await self._websocket.send_text(to_json(message).decode())

    def start_task(self, coroutine: Coroutine[Any, Any, None]) -> asyncio.Task[None]:
        """The task is cancelled when the WebSocket closes."""
        return self.scope.start_task(coroutine)


@asynccontextmanager
async def accept_json_websocket(
    websocket: WebSocket, subprotocol: str | None = None
) -> AsyncIterator[JsonWebSocket]:
    async with accept_websocket(websocket, None, subprotocol), open_task_scope() as scope:
        yield JsonWebSocket(websocket, scope)
