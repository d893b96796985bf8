"""Speech to text: the WebSocket of Asr, and the WebSocket and POST route of BatchedAsr."""

from contextlib import aclosing
from typing import Any

from fastapi import APIRouter, Request, WebSocket
from starlette.datastructures import QueryParams
from starlette.responses import JSONResponse

from gateway.audio.opus import OggOpusReader
from gateway.config.base import PathModuleConfig
from gateway.errors import BadInput
from gateway.protocols.common.http import build_openapi_body, cancel_on_disconnect
from gateway.protocols.common.unsupported import reject_unsupported
from gateway.protocols.common.uploads import build_warning_headers, spool_request_body
from gateway.protocols.common.websocket import accept_websocket, get_direct_connection, iter_messages
from gateway.protocols.kyutai.transcript_messages import TranscriptSerializer
from gateway.services.container import Services
from gateway.services.transcription import FileTranscription
from gateway.streams import (
    SAMPLE_RATE,
    Audio,
    Event,
    FrameProcessed,
    Marker,
    Reset,
    SpeechEnded,
    SpeechStarted,
    StreamOptions,
    Transcript,
)
from gateway.supervisor.client_stream import ClientStream
from gateway.supervisor.module_handle import ModuleHandle
from gateway.utils.asyncio_utils import run_until_first_complete
from gateway.wire import messages as wire

_PAUSE_HEAD_COUNT = 4  # the length of Step.prs, which clients index
_BOOLEAN_VALUES = {"true": True, "1": True, "false": False, "0": False}


def create_router(module: ModuleHandle, services: Services) -> APIRouter:
    return _create_websocket_router(module, services, is_batched=False)


def create_batched_router(module: ModuleHandle, services: Services) -> APIRouter:
    assert isinstance(module.config, PathModuleConfig)
    router = _create_websocket_router(module, services, is_batched=True)

    @router.post(module.config.path, summary="Transcribe a file", openapi_extra=build_openapi_body(None))
    async def transcribe_file(request: Request, language: str | None = None) -> JSONResponse:
        """The body is an audio file. The response lists its `Word` and `EndWord` messages.

        The query also takes `languages`, `keywords`, `prompt` and `confidence`.
        """
        module.require_ready()
        options = _build_options(request.query_params, language)
        serializer = _create_serializer(request.query_params)
        async with spool_request_body(request, services.uploads) as file:
            transcription = FileTranscription(
                await services.models.get_module_or_fallback(module, options), file, options
            )
            messages = await cancel_on_disconnect(request, _collect_messages(transcription, serializer))
        return JSONResponse(messages, headers=build_warning_headers(transcription.timeline))

    return router


def _create_websocket_router(module: ModuleHandle, services: Services, is_batched: bool) -> APIRouter:
    """Only a batched module sends Ready and handles Init."""
    assert isinstance(module.config, PathModuleConfig)
    router = APIRouter()

    @router.websocket(module.config.path)
    async def transcribe_stream(websocket: WebSocket, language: str | None = None) -> None:
        module.require_ready()
        query = websocket.query_params
        options = _build_options(query, language, partials=_parse_boolean(query, "partials"))
        serializer = _create_serializer(query)
        if query.get("sample_rate", str(SAMPLE_RATE)) != str(SAMPLE_RATE):
            raise BadInput(f"sample_rate: Audio messages are always at {SAMPLE_RATE} Hz", "sample_rate")
        async with accept_websocket(websocket, wire.pack_error):
            recognizer = await services.models.get_module_or_fallback(module, options)
            with await recognizer.open_stream(options) as stream:
                if is_batched:
                    await websocket.send_bytes(wire.READY_MESSAGE)
                await run_until_first_complete(
                    _forward_input(websocket, stream, is_batched),
                    _forward_events(websocket, stream, serializer),
                )

    return router


def _build_options(query: QueryParams, language: str | None, *, partials: bool = False) -> StreamOptions:
    reject_unsupported(query.multi_items())
    return StreamOptions(
        language=language,
        languages=_parse_list(query, "languages"),
        prompt=query.get("prompt") or None,
        keywords=_parse_list(query, "keywords"),
        partials=partials,
    )


def _create_serializer(query: QueryParams) -> TranscriptSerializer:
    return TranscriptSerializer(includes_confidence=_parse_boolean(query, "confidence"))


def _parse_list(query: QueryParams, name: str) -> tuple[str, ...]:
    return tuple(filter(None, (*query.getlist(name), *query.getlist(f"{name}[]"))))


def _parse_boolean(query: QueryParams, name: str) -> bool:
    text = query.get(name) or "false"
    if (value := _BOOLEAN_VALUES.get(text.lower())) is None:
        raise BadInput(f"{name}: expected true or false, got {text[:40]!r}", name)
    return value


async def _collect_messages(
    transcription: FileTranscription, serializer: TranscriptSerializer
) -> list[dict[str, Any]]:
    async with aclosing(transcription.iter_transcripts()) as transcripts:
        return [message async for item in transcripts for message in serializer.iter_messages(item)]


async def _forward_input(websocket: WebSocket, stream: ClientStream, is_batched: bool) -> None:
    def try_forward_audio(data: bytes) -> bool:
        # A stream that discards its input spends no credit, so only the route can apply backpressure.
        if stream.is_ended or stream.is_input_complete:
            return False
        if not stream.is_writable or (pcm := wire.try_unpack_audio(data)) is None:
            return False
        stream.send_nowait(Audio(pcm))
        return True

    connection = get_direct_connection(websocket)
    connection.try_handle_message = try_forward_audio
    try:
        await _forward_messages(websocket, stream, is_batched)
    finally:
        connection.try_handle_message = None  # the connection may outlive the stream and its buffers


async def _forward_messages(websocket: WebSocket, stream: ClientStream, is_batched: bool) -> None:
    opus_reader = None
    async for data in iter_messages(websocket):
        if isinstance(data, str):
            continue
        message = wire.unpack_message(data)
        match message["type"]:
            case "Audio":
                await stream.send(Audio(wire.get_float_array(message, "pcm")))
            case "OggOpus":
                opus_reader = opus_reader or OggOpusReader()
                for pcm in opus_reader.decode(wire.get_bytes(message, "data")):
                    await stream.send(Audio(pcm))
            case "Marker":
                await stream.send(Marker(wire.get_field(message, "id", int)))
            case "Init":
                if is_batched:
                    await stream.send(Reset())
                    await websocket.send_bytes(wire.READY_MESSAGE)
            case _:
                raise wire.build_unknown_type_error(message, "Audio, OggOpus, Marker and Init")


async def _forward_events(
    websocket: WebSocket, stream: ClientStream, serializer: TranscriptSerializer
) -> None:
    is_paused, connection = True, get_direct_connection(websocket)

    def pack_event(event: Event) -> list[bytes]:
        nonlocal is_paused
        if isinstance(event, FrameProcessed):
            probabilities = event.pause_probabilities or [float(is_paused)] * _PAUSE_HEAD_COUNT
            return [wire.pack_step(event.index, probabilities, event.buffered_samples)]
        match event:
            case Transcript():
                return [
                    wire.pack_message(fields.pop("type"), **fields)
                    for fields in serializer.iter_messages(event)
                ]
            case SpeechStarted() | SpeechEnded():
                is_paused = isinstance(event, SpeechEnded)
            case Marker(marker_id):
                return [wire.pack_message("Marker", id=marker_id)]
        return []

    def try_send_event(event: Event) -> bool:
        if not connection.is_writable:
            return False
        connection.write_messages(pack_event(event))
        return True

    stream.try_handle_event = try_send_event
    async for event in stream:
        for message in pack_event(event):
            await websocket.send_bytes(message)
