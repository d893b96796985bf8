"""Text to speech: the Py module's WebSocket and POST."""

import math
from functools import partial
from typing import Annotated, Any

import numpy as np
from fastapi import APIRouter, Query, Request, WebSocket

from gateway.audio.encoder import AudioEncoder
from gateway.config.base import PathModuleConfig
from gateway.errors import BadInput
from gateway.protocols.common.http import DeferredStreamingResponse, build_openapi_body, read_json
from gateway.protocols.kyutai.speech_input import (
    END_OF_TEXT,
    SpeechOptions,
    SpeechQuery,
    create_post_job,
    serve_speech_socket,
)
from gateway.services.container import Services
from gateway.services.synthesis.request import VoiceLookup
from gateway.streams import EndOfInput, Input, SpeakerEmbedding, StreamOptions, Text
from gateway.supervisor.module_handle import ModuleHandle
from gateway.wire import messages as wire

_VOICE_LOOKUP = VoiceLookup(forward_stock_names=True)


class PyRequest(SpeechOptions):
    text: str
    voice: str | None = None


def create_router(module: ModuleHandle, services: Services) -> APIRouter:
    assert isinstance(module.config, PathModuleConfig)
    router = APIRouter()

    @router.websocket(module.config.path)
    async def stream_speech(websocket: WebSocket, query: Annotated[SpeechQuery, Query()]) -> None:
        build_options = partial(StreamOptions, voice=query.voice)
        await serve_speech_socket(
            websocket, services, module, query, build_options, _VOICE_LOOKUP, _parse_message, sends_ready=True
        )

    @router.post(
        module.config.path,
        summary="Synthesize a text",
        openapi_extra=build_openapi_body(PyRequest),
        responses={200: {"content": {"audio/wav": {}}}},
        response_class=DeferredStreamingResponse,
        status_code=200,
    )
    async def synthesize_text(request: Request) -> DeferredStreamingResponse:
        """The response is a WAV file, streamed as it is synthesized."""
        module.require_ready()
        body = await read_json(request, PyRequest, module.limits.message_bytes)
        options = StreamOptions(voice=body.voice)
        job = await create_post_job(services, module, [Text(body.text)], options, body, _VOICE_LOOKUP)
        chunks = job.iter_audio(AudioEncoder("wav", speed=job.stretch_factor), module.limits.http_lag_s)
        return DeferredStreamingResponse(chunks, "audio/wav")

    return router


def _parse_message(data: bytes | str) -> Input:
    if isinstance(data, str):
        return Text(data)
    if data == END_OF_TEXT:
        return EndOfInput()
    message = wire.unpack_message(data)
    match message["type"]:
        case "Text":
            return Text(wire.get_field(message, "text", str))
        case "Voice":
            return _parse_embedding(message)
        case "Eos":
            return EndOfInput()
    raise wire.build_unknown_type_error(message, "Text, Voice and Eos")


def _parse_embedding(message: dict[str, Any]) -> SpeakerEmbedding:
    values, shape = wire.get_float_array(message, "embeddings"), wire.get_field(message, "shape", list)
    is_valid_shape = 1 <= len(shape) <= 3 and all(type(size) is int and size > 0 for size in shape)
    if not is_valid_shape or math.prod(shape) != len(values):
        raise BadInput(f"Voice.shape must be 1 to 3 sizes that multiply to its {len(values)} embeddings")
    if not np.isfinite(values).all():
        raise BadInput("Voice.embeddings must be finite")
    return SpeakerEmbedding(values.reshape(shape))
