"""A conversation with an Lm module. The model listens while it speaks, and takes its turns by itself."""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from typing import Any, override

import numpy as np
import soxr

from gateway.errors import BadInput, UnavailableError
from gateway.protocols.common.json_websocket import validate_message
from gateway.protocols.openai.realtime.agent_session import TruncateEvent
from gateway.protocols.openai.realtime.response_writer import ResponseWriter
from gateway.protocols.openai.realtime.session import RealtimeSession, SessionHandler
from gateway.protocols.openai.realtime.session_state import SessionState
from gateway.services.conversation.events import (
    OutputAudio,
    OutputItemDone,
    OutputItemStarted,
    OutputText,
    Response,
    ResponseDone,
    ResponseStarted,
)
from gateway.services.conversation.history import History, Item
from gateway.streams import SAMPLE_RATE, Audio, Pcm, StreamOptions, Text
from gateway.supervisor.client_stream import ClientStream

_SILENCE_PEAK = 0.01
_END_SILENCE_SECONDS = 1.0  # of output without sound or text, which end a response


@asynccontextmanager
async def open_duplex_session(session: RealtimeSession) -> AsyncIterator[SessionHandler]:
    assert session.state.duplex_module
    with await session.state.duplex_module.open_stream(StreamOptions()) as stream:
        yield _DuplexHandler(session, stream)


class _DuplexHandler(SessionHandler):
    def __init__(self, session: RealtimeSession, stream: ClientStream) -> None:
        super().__init__(session)
        self._stream = stream
        self._input_rate: int | None = None
        self._history = History()  # only orders the items
        self._response: Response | None = None

    @override
    async def _add_audio(self, pcm: Pcm) -> None:
        if (sample_rate := self._session.settings.audio.input.format.sample_rate) != self._input_rate:
            self._input_rate, self._resampler = sample_rate, soxr.ResampleStream(sample_rate, SAMPLE_RATE, 1)
        for start in range(0, len(pcm), sample_rate):
            await self._stream.send(Audio(self._resampler.resample_chunk(pcm[start : start + sample_rate])))

    @override
    async def _apply_state(self, state: SessionState) -> None:
        if "audio" not in (state.settings.output_modalities or ["audio"]):
            raise BadInput('output_modalities: must include "audio" for a duplex model', "output_modalities")

    @override
    async def _handle_other_event(self, event: dict[str, Any]) -> None:
        match event.get("type"):
            case "input_audio_buffer.commit" | "response.create" | "response.cancel":
                pass  # frameworks send these at each turn, and treat an error as fatal
            case "input_audio_buffer.clear":
                await self._session.send_event("input_audio_buffer.cleared")
            case "conversation.item.truncate":
                fields = validate_message(TruncateEvent, event).model_dump()
                await self._session.send_event("conversation.item.truncated", **fields)
            case _:
                raise BadInput(
                    "type: a duplex model takes only audio, with input_audio_buffer.append", "type"
                )

    @override
    async def send_output(self) -> None:
        silence_seconds = 0.0
        async for event in self._stream:
            if isinstance(event, Text):
                response, silence_seconds = await self._open_response(), 0.0
                response.items[0].text += event.text
                await self._writer.send_event(OutputText(response, event.text))
            elif isinstance(event, Audio):
                is_silent = np.abs(event.pcm).max(initial=0) < _SILENCE_PEAK
                silence_seconds = silence_seconds + len(event.pcm) / SAMPLE_RATE if is_silent else 0.0
                if self._response or not is_silent:
                    response = await self._open_response()
                    await self._writer.send_event(OutputAudio(response, event.pcm))
                if silence_seconds >= _END_SILENCE_SECONDS:
                    await self._close_response()
        await self._close_response()
        raise UnavailableError("the model has ended the conversation")

    async def _open_response(self) -> Response:
        if not self._response:
            session = self._session
            response = self._response = Response(is_in_conversation=True)
            self._writer = ResponseWriter(
                session, response, session.settings.audio.output.format, self._history
            )
            await self._writer.send_event(ResponseStarted(response))
            response.items.append(item := Item("assistant", is_audio=True, status="in_progress"))
            self._history.add_item(item)
            await self._writer.send_event(OutputItemStarted(response, item))
        return self._response

    async def _close_response(self) -> None:
        response, self._response = self._response, None
        if response:
            response.status = response.items[0].status = "completed"
            await self._writer.send_event(OutputItemDone(response, response.items[0]))
            await self._writer.send_event(ResponseDone(response))
