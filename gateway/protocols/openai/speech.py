"""POST /v1/audio/speech"""

import base64
from collections.abc import AsyncGenerator
from contextlib import aclosing
from typing import Annotated, Any, Literal, get_args
from urllib.parse import quote

from fastapi import APIRouter, Request
from pydantic import Field
from starlette.responses import Response

from gateway.audio.encoder import FORMATS, AudioEncoder
from gateway.config.worker import SpeechFormat
from gateway.errors import BadInput
from gateway.protocols.common.http import (
    BINARY_SCHEMA,
    DeferredStreamingResponse,
    build_openapi_body,
    cancel_on_disconnect,
    encode_sse,
    read_json,
)
from gateway.protocols.common.schemas import CASE_INSENSITIVE, EVENT_STREAM, STREAMING_HEADERS, SampleRate
from gateway.protocols.common.speech_fields import create_speech_job
from gateway.protocols.openai.kokoro_fields import KokoroSpeechFields
from gateway.services.container import Services
from gateway.services.synthesis.job import SynthesisJob
from gateway.services.voices.voice import PLAIN_VOICE
from gateway.streams import SAMPLE_RATE


class SpeechRequest(KokoroSpeechFields):
    input: str = Field(min_length=1, description="The text to synthesize.")
    response_format: Annotated[SpeechFormat | None, CASE_INSENSITIVE] = None
    stream_format: Annotated[Literal["audio", "sse"] | None, CASE_INSENSITIVE] = None
    stream: bool | None = Field(None, description="False sends a complete file, with its exact length.")
    sample_rate: SampleRate | None = None


def create_router(services: Services) -> APIRouter:
    router = APIRouter(prefix="/v1")
    defaults, limits = services.config.openai, services.config.limits
    audio_content: dict[str, Any] = {
        FORMATS[name].media_type: {"schema": BINARY_SCHEMA} for name in get_args(SpeechFormat)
    }

    @router.post(
        "/audio/speech",
        summary="Synthesize a text",
        openapi_extra=build_openapi_body(SpeechRequest),
        response_class=Response,
        responses={200: {"description": "The speech", "content": audio_content | {EVENT_STREAM: {}}}},
    )
    async def create_speech(request: Request) -> Response:
        """The status is sent with the first audio. A later failure aborts the connection."""
        body = await read_json(request, SpeechRequest, limits.message_bytes)
        job = await create_speech_job(services, body.to_speech_fields(), body.input, "input")
        is_sse = body.stream_format == "sse"
        if is_sse and body.stream is False:
            raise BadInput("stream: cannot be false when stream_format is sse", "stream")
        is_buffered = not (is_sse or (defaults.stream if body.stream is None else body.stream))
        format_name = body.response_format or defaults.default_format
        encoder = AudioEncoder(
            format_name,
            body.sample_rate or SAMPLE_RATE,
            job.stretch_factor,
            is_buffered,
            body.volume_multiplier,
        )
        headers = _build_headers(job, encoder)
        if is_buffered:
            content = await cancel_on_disconnect(request, job.read_audio(encoder))
            return Response(content, media_type=encoder.format.media_type, headers=headers)
        chunks = job.iter_audio(encoder, limits.http_lag_s)
        if is_sse:
            events = _iter_events(chunks, len(body.input), job, encoder)
            return DeferredStreamingResponse(encode_sse(events), EVENT_STREAM, headers)
        return DeferredStreamingResponse(chunks, encoder.format.media_type, headers)

    return router


def _build_headers(job: SynthesisJob, encoder: AudioEncoder) -> dict[str, str]:
    return {
        "X-Sample-Rate": str(encoder.sample_rate),
        "X-Channels": "1",
        "X-Encoding": encoder.format.encoding,
        "X-Maya3-Language": quote(job.language),
        "X-Maya3-Voice": quote(job.voice or PLAIN_VOICE)[:1024],
        "X-Maya3-Normalized": str(int(job.is_normalized)),
        **STREAMING_HEADERS,
    }


async def _iter_events(
    chunks: AsyncGenerator[bytes], character_count: int, job: SynthesisJob, encoder: AudioEncoder
) -> AsyncGenerator[dict[str, Any]]:
    async with aclosing(chunks):
        async for chunk in chunks:
            yield {"type": "speech.audio.delta", "audio": base64.b64encode(chunk).decode()}
    usage = {
        "audio_s": round(encoder.encoded_seconds, 3),
        "frames": job.frame_count,
        "reason": job.finish_reason,
        # Tokenization differs between models, so the token counts are characters and frames.
        "input_tokens": character_count,
        "output_tokens": job.frame_count,
        "total_tokens": character_count + job.frame_count,
    }
    yield {"type": "speech.audio.done", "usage": usage}
