"""Responses without a language model: each synthesizes the text of its own `input`, one at a time."""

import asyncio
from contextlib import aclosing
from dataclasses import dataclass
from typing import Any, Literal

from gateway.audio.encoder import AudioEncoder
from gateway.errors import BadInput, GatewayError, TooManyContextsError
from gateway.protocols.common.schemas import StrictModel
from gateway.protocols.common.speech_fields import SpeechFields, create_speech_job
from gateway.protocols.openai.realtime.response_request import ResponseRequest, parse_response_request
from gateway.protocols.openai.realtime.response_writer import ResponseWriter
from gateway.protocols.openai.realtime.session import RealtimeSession
from gateway.services.conversation.conversation import ResponseNotActiveError
from gateway.services.conversation.events import (
    OutputItemDone,
    OutputItemStarted,
    OutputText,
    Response,
    ResponseDone,
    ResponseStarted,
)
from gateway.services.conversation.history import Item
from gateway.services.synthesis.job import SynthesisJob

_INSTRUCTION_ROLES = ("system", "developer")
_MAX_QUEUED_RESPONSES = 256


class _ContentPart(StrictModel):
    text: str | None = None


class _InputItem(StrictModel):
    role: str | None = None
    content: list[_ContentPart] | None = None


class _SpeechRequest(ResponseRequest):
    input: list[_InputItem] | None = None
    tool_choice: Literal["auto", "none"] | None = None


@dataclass
class _ActiveResponse:
    response: Response
    writer: ResponseWriter
    job: SynthesisJob
    task: asyncio.Task[None]


class SpeechResponseQueue:
    def __init__(self, session: RealtimeSession) -> None:
        self._session = session
        self._active_responses: dict[str, _ActiveResponse] = {}
        self._lock = asyncio.Lock()

    async def create_response(self, event: dict[str, Any]) -> None:
        session, request = self._session, parse_response_request(_SpeechRequest, event)
        if not request.has_audio(session.settings):
            raise BadInput(
                f'output_modalities: must include "audio"; {describe_session(session)}', "output_modalities"
            )
        items = [item for item in request.input or [] if item.role not in _INSTRUCTION_ROLES]
        text = " ".join(part.text for item in items for part in item.content or [] if part.text)
        if not text:
            raise BadInput(
                f"response.input: must contain the text to synthesize; {describe_session(session)}",
                "response.input",
            )
        if len(self._active_responses) >= _MAX_QUEUED_RESPONSES:
            raise TooManyContextsError(f"at most {_MAX_QUEUED_RESPONSES} responses may be queued")
        output = request.resolve_output_settings(session.settings)
        speech_fields = SpeechFields(model=session.settings.model, voice=output.voice, speed=output.speed)
        job = await create_speech_job(session.services, speech_fields, text, "response.input")
        encoder = AudioEncoder(output.format.name, output.format.sample_rate, job.stretch_factor)
        writer = ResponseWriter(session, response := Response(metadata=request.metadata), output.format)
        await writer.send_event(ResponseStarted(response))
        task = session.socket.start_task(self._run_response(response.id, text, encoder))
        self._active_responses[response.id] = _ActiveResponse(response, writer, job, task)

    async def cancel_responses(self, response_id: Any) -> None:
        """None cancels every active response."""
        entries = [entry for key, entry in self._active_responses.items() if response_id in (None, key)]
        if not entries:
            raise ResponseNotActiveError
        for entry in entries:
            del self._active_responses[entry.response.id]
            entry.job.is_cancelled_by_client = True
            entry.task.cancel()
        await asyncio.wait([entry.task for entry in entries])
        for entry in entries:
            entry.response.status, entry.response.reason, entry.response.items = (
                "cancelled",
                "client_cancelled",
                [],
            )
            await entry.writer.send_event(ResponseDone(entry.response))

    async def _run_response(self, response_id: str, text: str, encoder: AudioEncoder) -> None:
        entry = self._active_responses[response_id]
        response, writer = entry.response, entry.writer
        async with self._lock:
            response.items.append(item := Item("assistant", is_audio=True, status="in_progress"))
            try:
                await writer.send_event(OutputItemStarted(response, item))
                max_lag_seconds = self._session.services.config.limits.socket_lag_s
                async with aclosing(entry.job.iter_audio(encoder, max_lag_seconds)) as chunks:
                    async for chunk in chunks:
                        await writer.send_audio(chunk)
                item.text, item.status, response.status = text, "completed", "completed"
                await writer.send_event(OutputText(response, text))
                await writer.send_event(OutputItemDone(response, item))
            except GatewayError as error:
                response.status, response.error, response.items = "failed", error, []
            del self._active_responses[response_id]
            await writer.send_event(ResponseDone(response))


def describe_session(session: RealtimeSession) -> str:
    """Return the end of an error message for a client that expects a conversation."""
    agent_name = next(iter(session.services.agents), None)
    advice = f"connect with model={agent_name}" if agent_name else "add an Agent module to the server"
    return f"this session has no language model (for a conversation, {advice})"
