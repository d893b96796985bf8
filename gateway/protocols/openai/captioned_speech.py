"""POST /dev/captioned_speech: Kokoro-FastAPI's route for speech with word times."""

import base64
import json
from collections.abc import AsyncGenerator
from contextlib import aclosing
from typing import Any

from fastapi import APIRouter, Request
from starlette.responses import JSONResponse, Response

from gateway.audio.encoder import AudioEncoder
from gateway.protocols.common.http import (
    DeferredStreamingResponse,
    build_openapi_body,
    cancel_on_disconnect,
    read_json,
)
from gateway.protocols.common.schemas import STREAMING_HEADERS
from gateway.protocols.common.speech_fields import create_speech_job
from gateway.protocols.openai.speech import SpeechRequest
from gateway.services.container import Services
from gateway.services.synthesis.job import SynthesisJob
from gateway.streams import SAMPLE_RATE

_JSON_LINES = "application/x-ndjson"


def create_router(services: Services) -> APIRouter:
    router = APIRouter()
    limits = services.config.limits

    @router.post(
        "/dev/captioned_speech",
        summary="Synthesize a text with word times",
        openapi_extra=build_openapi_body(SpeechRequest),
        responses={200: {"content": {_JSON_LINES: {}}}},
    )
    async def create_captioned_speech(request: Request) -> Response:
        """Each line is JSON with `audio` in base64 and `timestamps`. With `stream` false, there is one."""
        body = await read_json(request, SpeechRequest, limits.message_bytes)
        job = await create_speech_job(services, body.to_speech_fields(), body.input, "input")
        encoder = AudioEncoder(
            body.response_format or services.config.openai.default_format,
            body.sample_rate or SAMPLE_RATE,
            job.stretch_factor,
            body.stream is False,
            body.volume_multiplier,
        )
        if body.stream is False:
            audio = await cancel_on_disconnect(request, job.read_audio(encoder))
            return JSONResponse(_build_chunk(audio, job, encoder))
        lines = _iter_lines(job, encoder, limits.http_lag_s)
        return DeferredStreamingResponse(lines, _JSON_LINES, STREAMING_HEADERS)

    return router


async def _iter_lines(
    job: SynthesisJob, encoder: AudioEncoder, max_lag_seconds: float
) -> AsyncGenerator[bytes]:
    async with aclosing(job.iter_audio(encoder, max_lag_seconds)) as chunks:
        async for audio in chunks:
            yield f"{json.dumps(_build_chunk(audio, job, encoder))}\n".encode()
    if job.words:
        yield f"{json.dumps(_build_chunk(b'', job, encoder))}\n".encode()


def _build_chunk(audio: bytes, job: SynthesisJob, encoder: AudioEncoder) -> dict[str, Any]:
    """Remove the words from `job`, so that each is sent once."""
    words, job.words = job.words, []
    return {
        "audio": base64.b64encode(audio).decode(),
        "audio_format": encoder.format.media_type,
        "timestamps": [{"word": word.text, "start_time": word.start, "end_time": word.end} for word in words],
    }
