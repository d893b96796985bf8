"""Text to speech: the Tts module's POST, and its WebSocket at `path` + `_streaming`."""

import base64
from dataclasses import replace
from functools import partial
from typing import Annotated, Any, Self

from fastapi import APIRouter, Query, Request, WebSocket
from pydantic import Field, FiniteFloat, model_validator
from starlette.responses import JSONResponse, Response

from gateway.audio.encoder import AudioEncoder
from gateway.config.modules.kyutai import TtsConfig
from gateway.errors import BadInput
from gateway.protocols.common.http import build_openapi_body, cancel_on_disconnect, read_json
from gateway.protocols.kyutai.speech_input import (
    END_OF_TEXT,
    SpeechOptions,
    SpeechQuery,
    create_post_job,
    serve_speech_socket,
)
from gateway.protocols.kyutai.speech_output import serialize_word
from gateway.services.container import Services
from gateway.services.synthesis.request import VoiceLookup
from gateway.streams import (
    EndOfInput,
    Input,
    MainSpeakerText,
    SamplingParams,
    StreamOptions,
    Text,
    WordTimestamp,
)
from gateway.supervisor.module_handle import ModuleHandle

_VOICE_LOOKUP = VoiceLookup(allow_file=True)


class TtsFields(SpeechOptions):
    voice: str | None = None
    seed: int | None = None
    temperature: FiniteFloat | None = None
    top_k: int | None = None
    cfg_alpha: FiniteFloat | None = None
    max_seq_len: int | None = None

    def to_stream_options(self, config: TtsConfig, *, is_live: bool) -> StreamOptions:
        delay_steps = config.generation.text_audio_delay_in_tokens + config.generation.acoustic_delay
        if self.max_seq_len is not None and self.max_seq_len <= delay_steps:
            raise BadInput(
                f"max_seq_len must be over {delay_steps}, the steps before the first audio", "max_seq_len"
            )
        return StreamOptions(
            live=is_live,
            voice=self.voice,
            sampling=SamplingParams(self.seed, self.temperature, self.top_k, cfg_alpha=self.cfg_alpha),
            max_frames=self.max_seq_len and self.max_seq_len - delay_steps,
        )


class TtsQuery(TtsFields, SpeechQuery):
    pass


class TtsRequest(TtsFields):
    text: list[str] = Field(description="Alternating turns of two speakers, the main one first.")
    voices: list[str] | None = Field(None, min_length=1, description="A file of voice_dir for each speaker.")
    return_timestamps: bool | None = None

    @model_validator(mode="after")
    def _check_voices(self) -> Self:
        if self.voice is not None and self.voices is not None:
            raise ValueError("give voice or voices, not both")
        return self


def create_router(module: ModuleHandle, services: Services) -> APIRouter:
    config = module.config
    assert isinstance(config, TtsConfig)
    router = APIRouter()

    @router.websocket(f"{config.path}_streaming")
    async def stream_speech(websocket: WebSocket, query: Annotated[TtsQuery, Query()]) -> None:
        build_options = partial(query.to_stream_options, config, is_live=True)
        await serve_speech_socket(
            websocket,
            services,
            module,
            query,
            build_options,
            _VOICE_LOOKUP,
            _parse_message,
            sends_ready=False,
        )

    async def build_response(body: TtsRequest) -> Response:
        turns = [Text(text) if index % 2 else MainSpeakerText(text) for index, text in enumerate(body.text)]
        options = body.to_stream_options(config, is_live=False)
        lookup = replace(_VOICE_LOOKUP, speaker_files=body.voices or ())
        job = await create_post_job(services, module, turns, options, body, lookup)
        wav = await job.read_audio(AudioEncoder("wav", speed=job.stretch_factor, is_buffered=True))
        if not body.return_timestamps:
            return Response(wav, media_type="audio/wav")
        return JSONResponse(
            {"wav": base64.b64encode(wav).decode(), "transcript": _serialize_words(job.words)}
        )

    @router.post(
        config.path,
        summary="Synthesize a text or a dialogue",
        openapi_extra=build_openapi_body(TtsRequest),
        responses={200: {"content": {"audio/wav": {}}}},
    )
    async def synthesize_dialogue(request: Request) -> Response:
        """The response is a WAV file or, with `return_timestamps`, JSON: `wav` in base64 and `transcript`."""
        module.require_ready()
        body = await read_json(request, TtsRequest, module.limits.message_bytes)
        return await cancel_on_disconnect(request, build_response(body))

    return router


def _serialize_words(words: list[WordTimestamp]) -> list[dict[str, Any]]:
    """As on moshi-server, the first entry is the silence before the first word."""
    leading_silence = WordTimestamp("", 0.0, words[0].start if words else 0.0)
    return [serialize_word(word) for word in (leading_silence, *words)]


def _parse_message(data: bytes | str) -> Input | None:
    if isinstance(data, str):
        return Text(data)
    return EndOfInput() if data == END_OF_TEXT else None
