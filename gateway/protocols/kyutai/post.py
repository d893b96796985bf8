"""PyPost: computes a speaker embedding from an audio file, and returns it as a `Voice` message."""

import asyncio
import math
from contextlib import closing
from typing import IO

import msgpack
from fastapi import APIRouter, Request
from starlette.responses import Response

from gateway.audio.files import decode_file
from gateway.audio.pcm import make_silence
from gateway.config.base import PathModuleConfig
from gateway.protocols.common.http import build_openapi_body, cancel_on_disconnect
from gateway.protocols.common.uploads import spool_request_body
from gateway.services.container import Services
from gateway.streams import SAMPLE_RATE, EmbedClip, Pcm
from gateway.supervisor.module_handle import ModuleHandle
from gateway.wire import messages as wire

_CLIP_SAMPLES = 10 * SAMPLE_RATE
_MEDIA_TYPE = "application/octet-stream"
_VOICE_MESSAGE_PREFIX = b"\x83\xa4type\xa5Voice\xaaembeddings"


def create_router(module: ModuleHandle, services: Services) -> APIRouter:
    assert isinstance(module.config, PathModuleConfig)
    router = APIRouter()

    @router.post(
        module.config.path,
        summary="Compute a speaker embedding from a clip",
        openapi_extra=build_openapi_body(None),
        responses={200: {"content": {_MEDIA_TYPE: {}}}},
        response_class=Response,
    )
    async def embed_clip(request: Request) -> Response:
        """Uses the first 10 s of the audio file. The response is a `Voice` message for a Py WebSocket."""
        module.require_ready()
        async with spool_request_body(request, services.uploads) as file:
            clip = await asyncio.to_thread(_decode_clip, file)
        values = await cancel_on_disconnect(request, module.call_engine(EmbedClip(clip)))
        shape_field = b"\xa5shape" + msgpack.packb(values.shape)
        return Response(
            _VOICE_MESSAGE_PREFIX + wire.pack_floats(values) + shape_field, media_type=_MEDIA_TYPE
        )

    return router


def _decode_clip(file: IO[bytes]) -> Pcm:
    """Truncate or zero-pad to `_CLIP_SAMPLES`. The remainder of a longer file is not decoded."""
    clip, offset = make_silence(_CLIP_SAMPLES), 0
    with closing(decode_file(file, SAMPLE_RATE, math.inf)) as chunks:
        for pcm in chunks:
            clip[offset : offset + len(pcm)] = pcm[: _CLIP_SAMPLES - offset]
            offset += len(pcm)
            if offset >= _CLIP_SAMPLES:
                break
    return clip
