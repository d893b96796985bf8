"""The full-duplex WebSocket of an Lm module, in the tagged wire format."""

import asyncio
from collections.abc import AsyncIterator

from fastapi import APIRouter, WebSocket
from pydantic import FiniteFloat

from gateway.audio.codec_pool import run_codec
from gateway.audio.ogg import OggOpusWriter
from gateway.audio.opus import OggOpusReader
from gateway.config.base import PathModuleConfig
from gateway.errors import BadInput
from gateway.protocols.common.websocket import accept_websocket, iter_messages
from gateway.services.container import Services
from gateway.streams import Audio, Pcm, SamplingParams, StreamOptions, Text
from gateway.supervisor.client_stream import ClientStream
from gateway.supervisor.module_handle import ModuleHandle
from gateway.utils.asyncio_utils import run_until_first_complete
from gateway.wire import tags


def create_router(module: ModuleHandle, services: Services) -> APIRouter:
    assert isinstance(module.config, PathModuleConfig)
    router = APIRouter()

    @router.websocket(module.config.path)
    async def handle_conversation(
        websocket: WebSocket,
        seed: int | None = None,
        temperature: FiniteFloat | None = None,
        top_k: int | None = None,
    ) -> None:
        module.require_ready()
        async with accept_websocket(websocket, tags.pack_error):
            options = StreamOptions(sampling=SamplingParams(seed, temperature, top_k))
            with await module.open_stream(options) as stream:
                await run_until_first_complete(
                    _send_output(websocket, stream), _forward_input(websocket, stream), send_pings(websocket)
                )

    return router


async def iter_input_audio(websocket: WebSocket) -> AsyncIterator[Pcm]:
    opus_reader = OggOpusReader()
    async for data in iter_messages(websocket):
        if isinstance(data, str):
            continue
        if data[:1] > tags.CODES:
            raise BadInput(f"unknown tag {data[0]}; audio is tag 1 followed by Ogg/Opus")
        if data[:1] == tags.AUDIO:
            for pcm in opus_reader.decode(data[1:]):
                yield pcm


async def send_handshake(websocket: WebSocket, opus_writer: OggOpusWriter) -> None:
    await websocket.send_bytes(tags.HANDSHAKE)
    await websocket.send_bytes(tags.AUDIO + opus_writer.headers)


async def _forward_input(websocket: WebSocket, stream: ClientStream) -> None:
    async for pcm in iter_input_audio(websocket):
        await stream.send(Audio(pcm))


async def _send_output(websocket: WebSocket, stream: ClientStream) -> None:
    await send_handshake(websocket, opus_writer := OggOpusWriter())
    async for event in stream:
        match event:
            case Audio(pcm):
                await websocket.send_bytes(tags.AUDIO + await run_codec(opus_writer.encode, pcm))
            case Text(text):
                await websocket.send_bytes(tags.TEXT + text.encode())


async def send_pings(websocket: WebSocket) -> None:
    """Moshi's web client disconnects after 10 s without a message."""
    while True:
        await asyncio.sleep(tags.PING_INTERVAL_SECONDS)
        await websocket.send_bytes(tags.PING)
