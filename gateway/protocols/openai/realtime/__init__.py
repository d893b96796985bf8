"""WS /v1/realtime: conversations with an agent or a duplex model, transcription, and synthesis of a text."""

from collections.abc import Callable
from contextlib import AbstractAsyncContextManager
from typing import Any

from fastapi import APIRouter, WebSocket

from gateway.errors import GatewayError
from gateway.protocols.common.auth import CLIENT_SECRET_SCOPE_KEY
from gateway.protocols.common.http import build_error_body
from gateway.protocols.common.json_websocket import accept_json_websocket, parse_json_message
from gateway.protocols.common.unsupported import reject_unsupported
from gateway.protocols.common.websocket import iter_messages
from gateway.protocols.openai.realtime import client_secrets
from gateway.protocols.openai.realtime.agent_session import open_agent_session
from gateway.protocols.openai.realtime.duplex_session import open_duplex_session
from gateway.protocols.openai.realtime.session import RealtimeSession, SessionHandler
from gateway.protocols.openai.realtime.session_state import create_session_state
from gateway.protocols.openai.realtime.speech_session import open_speech_session
from gateway.services.container import Services

PATH = "/v1/realtime"
_SUBPROTOCOL = "realtime"


def create_router(services: Services) -> APIRouter:
    router = APIRouter()
    router.include_router(client_secrets.create_router(services))

    @router.websocket(PATH)
    async def serve_session(
        websocket: WebSocket, intent: str | None = None, model: str | None = None
    ) -> None:
        reject_unsupported(websocket.query_params.multi_items())
        initial_fields = websocket.scope.get(CLIENT_SECRET_SCOPE_KEY, {})
        session = RealtimeSession(await create_session_state(services, initial_fields, intent, model))
        open_session: Callable[[RealtimeSession], AbstractAsyncContextManager[SessionHandler]]
        if session.state.agent:
            open_session = open_agent_session
        else:
            open_session = open_duplex_session if session.state.duplex_module else open_speech_session
        subprotocol = _SUBPROTOCOL if _SUBPROTOCOL in websocket.scope["subprotocols"] else None
        # Admission comes first, so that a load balancer sees a refusal as a status and can retry.
        async with open_session(session) as handler, accept_json_websocket(websocket, subprotocol) as socket:
            await session.start(socket)
            socket.start_task(handler.send_output())
            await _read_events(websocket, session, handler)

    return router


async def _read_events(websocket: WebSocket, session: RealtimeSession, handler: SessionHandler) -> None:
    async for data in iter_messages(websocket):
        event: dict[str, Any] = {}
        try:
            await handler.handle_event(event := parse_json_message(data))
        except GatewayError as error:
            event_id = event.get("event_id")
            event_id = event_id if isinstance(event_id, str) else None
            await session.send_event("error", error=build_error_body(error) | {"event_id": event_id})
