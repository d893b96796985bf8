"""A conversation with an Agent module."""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from typing import Any, Literal, override

from pydantic import Field, NonNegativeInt

from gateway.errors import BadInput, GatewayError
from gateway.protocols.common.json_websocket import validate_message
from gateway.protocols.common.schemas import StrictModel
from gateway.protocols.openai.realtime.input_audio_buffer import (
    handle_buffer_event,
    send_commit_events,
    send_turn_event,
)
from gateway.protocols.openai.realtime.items import ItemFields, send_item_events, serialize_item
from gateway.protocols.openai.realtime.llm_settings import AgentSettings, LlmOptions
from gateway.protocols.openai.realtime.response_request import ResponseRequest, parse_response_request
from gateway.protocols.openai.realtime.response_writer import ResponseWriter
from gateway.protocols.openai.realtime.session import RealtimeSession, SessionHandler
from gateway.protocols.openai.realtime.session_state import SessionState
from gateway.protocols.openai.realtime.settings import TurnDetection
from gateway.services.conversation.conversation import Conversation, open_conversation
from gateway.services.conversation.events import (
    ConversationEvent,
    IdleTimeoutReached,
    PlaybackInterrupted,
    Response,
    ResponseDone,
    ResponseEvent,
)
from gateway.services.conversation.history import Item
from gateway.services.conversation.options import ConversationOptions, ResponseOptions
from gateway.services.conversation.reply import SpeechOptions
from gateway.services.turns.events import TurnCommitted, TurnEvent
from gateway.streams import Pcm


class _AgentResponseRequest(ResponseRequest, LlmOptions):
    conversation: Literal["auto", "none"] | None = None
    input: list[ItemFields] | None = Field(None, max_length=2000)


class _CreateItemEvent(StrictModel):
    item: ItemFields
    previous_item_id: str | None = None


class _ItemEvent(StrictModel):
    item_id: str


class TruncateEvent(_ItemEvent):
    audio_end_ms: NonNegativeInt = Field(lt=10**12)
    content_index: Literal[0] = 0


class _CancelEvent(StrictModel):
    response_id: str | None = None


@asynccontextmanager
async def open_agent_session(session: RealtimeSession) -> AsyncIterator[SessionHandler]:
    assert session.state.agent
    handler, options = _AgentHandler(session), await _build_conversation_options(session.state)
    async with open_conversation(session.state.agent, options, handler.send_event) as handler.conversation:
        yield handler


async def _build_conversation_options(state: SessionState) -> ConversationOptions:
    detection = state.settings.audio.input.turn_detection or TurnDetection()
    return ConversationOptions(
        await _build_response_options(state, _AgentResponseRequest()),
        state.input_options,
        creates_responses=detection.create_response,
        interrupts_responses=detection.interrupt_response,
        idle_timeout_seconds=detection.idle_timeout_ms and detection.idle_timeout_ms / 1000,
    )


async def _build_response_options(state: SessionState, request: _AgentResponseRequest) -> ResponseOptions:
    settings, speech = state.settings, None
    assert state.agent and isinstance(settings, AgentSettings)
    if request.has_audio(settings):
        output = request.resolve_output_settings(settings)
        speech = SpeechOptions(await state.agent.select_tts_module(output.voice), output.voice, output.speed)
    llm = request.merge_defaults(settings)
    max_tokens = None if llm.max_output_tokens == "inf" else llm.max_output_tokens
    return ResponseOptions(
        llm.instructions or "", speech, llm.build_tool_fields(), max_tokens, settings.truncation != "disabled"
    )


class _AgentHandler(SessionHandler):
    conversation: Conversation

    def __init__(self, session: RealtimeSession) -> None:
        super().__init__(session)
        self._writers: dict[Response, ResponseWriter] = {}

    @override
    async def _add_audio(self, pcm: Pcm) -> None:
        await self.conversation.add_audio(pcm)

    @override
    async def _apply_state(self, state: SessionState) -> None:
        await self.conversation.set_options(await _build_conversation_options(state))

    @override
    async def _handle_other_event(self, event: dict[str, Any]) -> None:
        session, conversation = self._session, self.conversation
        match event.get("type"):
            case "response.create":
                await self._create_response(parse_response_request(_AgentResponseRequest, event))
            case "response.cancel":
                await conversation.cancel_response(validate_message(_CancelEvent, event).response_id)
            case "conversation.item.create":
                await self._create_item(validate_message(_CreateItemEvent, event))
            case "conversation.item.retrieve":
                item = conversation.history.get_item(validate_message(_ItemEvent, event).item_id)
                await session.send_event("conversation.item.retrieved", item=serialize_item(item))
            case "conversation.item.delete":
                item = conversation.history.get_item(validate_message(_ItemEvent, event).item_id, "delete")
                conversation.history.items.remove(item)
                await session.send_event("conversation.item.deleted", item_id=item.id)
            case "conversation.item.truncate":
                truncation = validate_message(TruncateEvent, event)
                conversation.truncate_item(truncation.item_id, truncation.audio_end_ms / 1000)
                await session.send_event("conversation.item.truncated", **truncation.model_dump())
            case _ if not await handle_buffer_event(session, conversation.turns, event):
                raise BadInput(
                    "type: must be session.update, input_audio_buffer.append, .commit or .clear, "
                    "conversation.item.create, .retrieve, .truncate or .delete, response.create or .cancel",
                    "type",
                )

    async def send_event(self, event: ConversationEvent) -> None:
        session, history = self._session, self.conversation.history
        if isinstance(event, TurnEvent):
            is_commit = isinstance(event, TurnCommitted)
            await send_turn_event(
                session, event, history.get_previous_id(history.items[-1]) if is_commit else None
            )
        elif isinstance(event, IdleTimeoutReached):
            await session.send_event(
                "input_audio_buffer.timeout_triggered",
                item_id=event.item.id,
                audio_start_ms=round(1000 * event.start_time),
                audio_end_ms=round(1000 * event.end_time),
            )
            await send_commit_events(session, event.item, history.get_previous_id(event.item))
        elif not isinstance(event, PlaybackInterrupted):  # the client stops at speech_started
            await self._send_response_event(event)

    async def _send_response_event(self, event: ResponseEvent) -> None:
        session, response = self._session, event.response
        if not (writer := self._writers.get(response)):
            audio_format, history = session.settings.audio.output.format, self.conversation.history
            writer = self._writers[response] = ResponseWriter(session, response, audio_format, history)
        if isinstance(event, ResponseDone):
            del self._writers[response]
        await writer.send_event(event)

    async def _create_item(self, event: _CreateItemEvent) -> None:
        history, item = self.conversation.history, event.item.to_item("item")
        pcm = event.item.decode_audio(self._session) if event.item.has_untranscribed_audio else None
        item.is_audio = item.is_transcribing = pcm is not None
        history.add_item(item, event.previous_item_id)
        await send_item_events(self._session, item, history.get_previous_id(item), "added", "done")
        if pcm is not None:
            await self.conversation.transcribe_item(item, pcm)

    async def _create_response(self, request: _AgentResponseRequest) -> None:
        session, conversation = self._session, self.conversation
        options = await _build_response_options(session.state, request)
        input_items = None if request.input is None else list(map(self._resolve_input_item, request.input))
        response = Response(options.speech is not None, request.conversation != "none", request.metadata)
        audio_format = request.resolve_output_settings(session.settings).format
        self._writers[response] = ResponseWriter(session, response, audio_format, conversation.history)
        try:
            await conversation.create_response(response, options, input_items)
        except GatewayError:
            del self._writers[response]
            raise

    def _resolve_input_item(self, fields: ItemFields) -> Item:
        if fields.type == "item_reference":
            return self.conversation.history.get_item(fields.id or "")
        if fields.has_untranscribed_audio:
            raise BadInput(
                "response.input: cannot have audio; add the item with conversation.item.create first",
                "response.input",
            )
        return fields.to_item("response.input")
