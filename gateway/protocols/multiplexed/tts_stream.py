"""WS /v1/tts/stream: concurrent synthesis of several texts on one WebSocket, each under a context id."""

import asyncio
import base64
import math
import struct
from contextlib import aclosing
from dataclasses import dataclass, field
from typing import Any

from fastapi import APIRouter, WebSocket

from gateway.audio.encoder import AudioEncoder
from gateway.errors import BadInput, GatewayError, TooManyContextsError
from gateway.protocols.common.json_websocket import (
    JsonWebSocket,
    accept_json_websocket,
    parse_json_message,
    validate_message,
)
from gateway.protocols.common.speech_fields import SpeechFields, create_speech_job
from gateway.protocols.common.websocket import iter_messages
from gateway.services.container import Services
from gateway.services.synthesis.job import SynthesisJob
from gateway.streams import FRAME_SAMPLES, SAMPLE_RATE
from gateway.text.normalise import LANGUAGES

_MAX_CONTEXT_ID_LENGTH = 128


class SpeakMessage(SpeechFields):
    text: str
    binary: bool | None = None


@dataclass
class _Context:
    id: str
    job: SynthesisJob
    sent_sample_count: int = 0
    task: asyncio.Task[None] = field(init=False)

    def build_end_message(self, reason: str) -> dict[str, Any]:
        first_audio_seconds = self.job.first_audio_seconds if self.sent_sample_count else None
        return {
            "type": "end",
            "reason": reason,
            "frames": math.ceil(self.sent_sample_count / FRAME_SAMPLES),
            "audio_s": round(self.sent_sample_count / SAMPLE_RATE, 3),
            "ttfa_ms": None if first_audio_seconds is None else round(1000 * first_audio_seconds, 1),
            "context_id": self.id,
        }


def create_router(services: Services) -> APIRouter:
    router = APIRouter()

    @router.websocket("/v1/tts/stream")
    async def stream_speech(websocket: WebSocket, model: str | None = None) -> None:
        await (module := services.models.get_tts_module(model)).load_capabilities()
        metadata = {
            "type": "metadata",
            "sample_rate": SAMPLE_RATE,
            "encoding": "pcm_s16le",
            "channels": 1,
            "max_contexts": services.config.limits.socket_contexts,
            "languages": module.capabilities.languages or sorted(LANGUAGES),
        }
        services.synthesis.websocket_count += 1
        try:
            async with accept_json_websocket(websocket) as socket:
                await socket.send(metadata)
                session = _MultiplexedSession(services, socket, model)
                async for data in iter_messages(websocket):
                    await session.handle_message(data)
        finally:
            services.synthesis.websocket_count -= 1

    return router


def _build_error_message(error: GatewayError, context_id: str | None) -> dict[str, Any]:
    return {"type": "error", "code": error.code, "error": error.message, "context_id": context_id}


class _MultiplexedSession:
    def __init__(self, services: Services, socket: JsonWebSocket, model: str | None) -> None:
        self._services, self._socket, self._model = services, socket, model
        self._limits = services.config.limits
        self._contexts: dict[str, _Context] = {}
        self._end_lock = asyncio.Lock()

    async def handle_message(self, data: bytes | str) -> None:
        context_id = None
        try:
            message = parse_json_message(data)
            raw_id = message.get("context_id")
            if isinstance(raw_id, str) and 0 < len(raw_id) <= _MAX_CONTEXT_ID_LENGTH:
                context_id = raw_id
            match message.get("type"):
                case "ping":
                    await self._socket.send(
                        {"type": "pong"} | ({"context_id": context_id} if context_id else {})
                    )
                case "speak" if context_id:
                    request = validate_message(SpeakMessage, {"model": self._model} | message)
                    await self._start_context(context_id, request)
                case "cancel" if context_id:
                    await self._cancel_context(context_id)
                case "speak" | "cancel":
                    raise BadInput(
                        f"context_id: must be a string of 1 to {_MAX_CONTEXT_ID_LENGTH} characters"
                    )
                case _:
                    raise BadInput("type: must be speak, cancel or ping")
        except GatewayError as error:
            await self._socket.send(_build_error_message(error, context_id))

    async def _start_context(self, context_id: str, request: SpeakMessage) -> None:
        if context_id in self._contexts:
            raise BadInput("context_id: is in use by an active context, which is not affected")
        if len(self._contexts) >= (max_contexts := self._limits.socket_contexts):
            raise TooManyContextsError(f"a connection may have at most {max_contexts} active contexts")
        job = await create_speech_job(self._services, request, request.text, "text")
        context = self._contexts[context_id] = _Context(context_id, job)
        context.task = self._socket.start_task(self._run_context(context, request))

    async def _run_context(self, context: _Context, request: SpeakMessage) -> None:
        binary_prefix = struct.pack("<I", len(context.id.encode())) + context.id.encode()
        encoder = AudioEncoder("pcm", speed=context.job.stretch_factor)
        try:
            async with aclosing(context.job.iter_audio(encoder, self._limits.socket_lag_s)) as chunks:
                async for chunk in chunks:
                    if request.binary:
                        await self._socket.send(binary_prefix + chunk)
                    else:
                        audio = base64.b64encode(chunk).decode()
                        await self._socket.send({"type": "audio", "context_id": context.id, "audio": audio})
                    context.sent_sample_count += len(chunk) // 2
            final_message = context.build_end_message(context.job.finish_reason)
        except GatewayError as error:
            final_message = _build_error_message(error, context.id)
        # The task that removes a context sends its final message. While the client is not reading,
        # the lock keeps the other finished contexts counted against `socket_contexts`.
        async with self._end_lock:
            del self._contexts[context.id]
            await self._socket.send(final_message)

    async def _cancel_context(self, context_id: str) -> None:
        if context := self._contexts.pop(context_id, None):
            context.job.is_cancelled_by_client = True
            context.task.cancel()
            await asyncio.wait([context.task])
            await self._socket.send(context.build_end_message("cancelled"))
