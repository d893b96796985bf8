"""WS /v1/listen"""

import asyncio
from contextlib import closing, suppress
from dataclasses import replace
from functools import partial
from typing import Any

from fastapi import APIRouter, WebSocket
from starlette.websockets import WebSocketDisconnect, WebSocketState

from gateway.config.base import DEFAULT_PAUSE_SECONDS, OfflineSttModuleConfig
from gateway.errors import BadInput, GatewayError, IdleTimeoutError
from gateway.protocols.common.json_websocket import JsonWebSocket, parse_json_message, validate_message
from gateway.protocols.common.websocket import DIRECT_CONNECTION_EXTENSION, iter_messages
from gateway.protocols.deepgram.auth import find_key_subprotocol
from gateway.protocols.deepgram.errors import get_close_frame
from gateway.protocols.deepgram.live_audio import LiveAudioDecoder
from gateway.protocols.deepgram.live_messages import ControlMessage, build_error_message, build_event_message
from gateway.protocols.deepgram.request import ListenRequest
from gateway.services.container import Services
from gateway.services.endpointing import (
    ChannelEvent,
    ChannelResult,
    ChannelTranscription,
    EndpointingOptions,
    SpeechOnset,
)
from gateway.services.multichannel_transcription import MAX_CHANNEL_COUNT
from gateway.streams import Pcm
from gateway.supervisor.option_validation import resolve_options
from gateway.utils.asyncio_utils import open_task_scope

_IDLE_TIMEOUT_SECONDS = 10.0  # Deepgram's, for which its clients send KeepAlive
_MAX_ECHOED_CHARACTERS = 1000
_CONFIGURABLE_FEATURES = ("punctuate", "smart_format", "numerals", "filler_words")


def create_router(services: Services) -> APIRouter:
    router = APIRouter()

    @router.websocket("/v1/listen")
    async def transcribe_live(websocket: WebSocket) -> None:
        request = await ListenRequest.parse_query(services.models, websocket.query_params)
        # Only speech takes a slot. But a client that is rejected now can try another replica without loss.
        if not request.module.has_spare_slot(is_live=True):
            (await request.module.open_stream(request.stream_options)).close()
        await websocket.accept(find_key_subprotocol(websocket)[0], [(b"dg-request-id", request.id.encode())])
        close_frame = 1000, ""
        try:
            async with open_task_scope() as scope:
                socket = JsonWebSocket(websocket, scope)
                await _LiveSession(websocket, socket, request).run()
        except WebSocketDisconnect:
            pass
        except GatewayError as error:
            close_frame = get_close_frame(error)
            await socket.send(build_error_message(error.code, error.message))
        if websocket.client_state == websocket.application_state == WebSocketState.CONNECTED:
            with suppress(WebSocketDisconnect):
                await websocket.close(*close_frame)

    return router


class _LiveSession:
    def __init__(self, websocket: WebSocket, socket: JsonWebSocket, request: ListenRequest) -> None:
        self._websocket, self._socket, self._request = websocket, socket, request
        self._sample_rate = request.module.capabilities.sample_rate
        self._decoder = LiveAudioDecoder(
            request.raw_format, self._sample_rate, separate_channels=request.options.multichannel
        )
        self._stream_options = replace(request.stream_options, partials=request.options.interim_results)
        self._channels: list[ChannelTranscription] = []  # created once the audio shows their count
        self._sample_count = 0
        self._connection = websocket.scope["extensions"].get(DIRECT_CONNECTION_EXTENSION)

    async def run(self) -> None:
        """After an input error, the audio before it is still transcribed."""
        with closing(self._decoder):
            try:
                if not await self._read_messages():
                    return
                await self._add_audio(b"")
            except GatewayError:
                await self._finish()
                raise
            await self._finish()

    async def _read_messages(self) -> bool:
        """Return True at CloseStream, and False if the client has disconnected."""
        messages, module = iter_messages(self._websocket), self._request.module
        timeout_seconds = min(_IDLE_TIMEOUT_SECONDS, module.limits.idle_s)
        while True:
            try:
                async with asyncio.timeout(timeout_seconds):
                    data = await anext(messages, None)
            except TimeoutError:
                raise IdleTimeoutError(f"no audio or KeepAlive for {timeout_seconds:g} s") from None
            if data is None:
                return False
            if isinstance(data, str):
                if await self._handle_control_message(data) == "CloseStream":
                    return True
            elif data:
                self._request.audio_hash.update(data)
                await self._add_audio(data)
            else:  # the older form of CloseStream
                return True
            if module.state == "draining" and not any(channel.is_speech_active for channel in self._channels):
                module.require_ready()  # in a pause, the client can reconnect without losing speech

    async def _add_audio(self, data: bytes) -> None:
        async for samples in self._decoder.decode(data):
            # One message can hold hours of audio, and the disconnect event is queued behind it.
            if self._connection and self._connection.is_closed:
                raise WebSocketDisconnect
            await self._add_samples(samples)
            await asyncio.sleep(0)  # the buffered messages of a fast client would otherwise block others
        for damage in self._decoder.pop_damage():
            await self._socket.send(build_error_message("damaged_audio", damage.message))

    async def _add_samples(self, samples: Pcm) -> None:
        if not self._channels:
            self._create_channels(samples.shape[1])
        self._sample_count += len(samples)
        for channel, pcm in zip(self._channels, samples.T, strict=True):
            await channel.add_audio(pcm)

    def _create_channels(self, channel_count: int) -> None:
        if channel_count > MAX_CHANNEL_COUNT:
            raise BadInput(
                f"multichannel: the audio has {channel_count} channels; the limit is {MAX_CHANNEL_COUNT}"
            )
        request = self._request
        for index in range(channel_count):
            on_event = partial(self._send_event, [index, channel_count])
            channel = ChannelTranscription(
                request.module, self._stream_options, _build_endpointing_options(request), on_event
            )
            self._channels.append(channel)
            self._socket.start_task(channel.run())

    async def _send_event(self, channel: list[int], event: ChannelEvent) -> None:
        if self._request.options.vad_events or not isinstance(event, SpeechOnset):
            await self._socket.send(build_event_message(event, channel, self._request))

    async def _handle_control_message(self, text: str) -> str | None:
        """Return the message's type. An invalid message is answered, and the session continues."""
        try:
            message = validate_message(ControlMessage, parse_json_message(text))
            if message.type == "Finalize":
                await self._finalize(message.channel)
        except BadInput as error:
            echo = {"message": text[:_MAX_ECHOED_CHARACTERS]}
            await self._socket.send(build_error_message("SchemaError", error.message) | echo)
            return None
        if message.type == "Configure":
            await self._socket.send({"request_id": self._request.id, **self._configure(message)})
        return message.type

    async def _finalize(self, index: int | None) -> None:
        if not self._channels:  # a client may wait for the answer, although it has sent no audio
            await self._send_event([0, 1], ChannelResult(0, 0, [], is_final=True, is_requested=True))
            return
        if index is not None and index >= len(self._channels):
            raise BadInput(f"channel: must be less than {len(self._channels)}")
        for samples in self._decoder.flush():
            await self._add_samples(samples)
        for channel in self._channels if index is None else [self._channels[index]]:
            await channel.finalize()

    def _configure(self, message: ControlMessage) -> dict[str, Any]:
        """Apply all of `message` or none of it, and return the answer."""
        request, features, code = self._request, message.features or {}, "CONFIGURE_INTERNAL_ERROR"
        try:
            for name, is_enabled in features.items():
                if is_enabled and name not in _CONFIGURABLE_FEATURES:
                    raise BadInput(f"features: {name[:100]} is not supported")
            options = request.options.model_copy(
                update={name: features[name] for name in _CONFIGURABLE_FEATURES if name in features}
            )
            request.validate_numerals(options)
            if message.keyterms is not None:
                options = options.model_copy(update={"keyterm": message.keyterms})
                code = "CONFIGURE_KEYTERM_LIMIT_EXCEEDED"
                stream_options = replace(self._stream_options, keywords=options.get_keywords())
                self._stream_options = resolve_options(stream_options, request.module.capabilities)
        except BadInput as error:
            return {"type": "ConfigureFailure", "code": code, "description": error.message}
        request.options = options
        if message.keyterms is None:
            return {"type": "ConfigureSuccess"}
        for channel in self._channels:
            channel.set_options(self._stream_options)
        return {"type": "ConfigureSuccess", "keyterms": message.keyterms}

    async def _finish(self) -> None:
        await asyncio.gather(*(channel.finish() for channel in self._channels))
        metadata = self._request.build_metadata(self._sample_count / self._sample_rate, len(self._channels))
        await self._socket.send({"type": "Metadata", **metadata})


def _build_endpointing_options(request: ListenRequest) -> EndpointingOptions:
    options, config = request.options, request.module.config
    endpoint_seconds: float | None = options.endpointing / 1000
    if options.endpointing is False:
        endpoint_seconds = None
    elif options.endpointing is True:
        endpoint_seconds = (
            config.pause_s if isinstance(config, OfflineSttModuleConfig) else DEFAULT_PAUSE_SECONDS
        )
    gap_ms = options.utterance_end_ms
    return EndpointingOptions(endpoint_seconds, None if gap_ms is None else gap_ms / 1000)
