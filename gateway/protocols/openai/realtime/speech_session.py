"""A session that transcribes its input and synthesizes given texts."""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, closing
from typing import Any, override

from gateway.errors import BadInput
from gateway.protocols.openai.realtime.input_audio_buffer import handle_buffer_event, send_turn_event
from gateway.protocols.openai.realtime.session import RealtimeSession, SessionHandler
from gateway.protocols.openai.realtime.session_state import SessionState
from gateway.protocols.openai.realtime.speech_responses import SpeechResponseQueue, describe_session
from gateway.services.turns.detector import TurnDetector
from gateway.services.turns.events import TurnCommitted, TurnEvent
from gateway.streams import Pcm
from gateway.utils.asyncio_utils import TaskScope, open_task_scope


@asynccontextmanager
async def open_speech_session(session: RealtimeSession) -> AsyncIterator[SessionHandler]:
    async with open_task_scope() as scope:
        handler = _SpeechHandler(session, scope)
        with closing(handler.turns):
            yield handler


class _SpeechHandler(SessionHandler):
    def __init__(self, session: RealtimeSession, scope: TaskScope) -> None:
        super().__init__(session)
        self.turns = TurnDetector(
            session.services.models, scope, self._send_turn_event, session.state.input_options
        )
        self._responses = SpeechResponseQueue(session)
        self._previous_item_id: str | None = None

    @override
    async def _add_audio(self, pcm: Pcm) -> None:
        await self.turns.add_audio(pcm)

    @override
    async def _apply_state(self, state: SessionState) -> None:
        self.turns.options = state.input_options

    @override
    async def _handle_other_event(self, event: dict[str, Any]) -> None:
        match event.get("type"):
            case "response.create":
                await self._responses.create_response(event)
            case "response.cancel":
                await self._responses.cancel_responses(event.get("response_id"))
            case _ if not await handle_buffer_event(self._session, self.turns, event):
                raise BadInput(
                    "type: must be session.update, input_audio_buffer.append, .commit or .clear, "
                    f"response.create or response.cancel; {describe_session(self._session)}",
                    "type",
                )

    async def _send_turn_event(self, event: TurnEvent) -> None:
        previous_item_id = self._previous_item_id
        if isinstance(event, TurnCommitted):
            self._previous_item_id = event.turn.id
        await send_turn_event(self._session, event, previous_item_id)
