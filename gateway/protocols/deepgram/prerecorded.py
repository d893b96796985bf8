"""POST /v1/listen"""

import asyncio
import re
from contextlib import aclosing

from fastapi import APIRouter, Request
from pydantic_core import to_json
from starlette.responses import Response

from gateway.audio.container_stream import CONTAINER_SIGNATURE_BYTES, has_container_signature
from gateway.errors import BadInput
from gateway.protocols.common.http import build_openapi_body, cancel_on_disconnect, iter_body_chunks
from gateway.protocols.common.uploads import build_warning_headers
from gateway.protocols.deepgram.options import NO_FETCH_REASON, ListenOptions
from gateway.protocols.deepgram.prerecorded_response import build_response_body
from gateway.protocols.deepgram.request import ListenRequest
from gateway.services.container import Services
from gateway.services.multichannel_transcription import MultichannelTranscription
from gateway.services.transcription import FileTranscription
from gateway.services.uploads import Upload

_URL_BODY = re.compile(rb'\s*\{\s*"url"')


def create_router(services: Services) -> APIRouter:
    router = APIRouter()
    parameters = [
        {"name": name, "in": "query", "schema": schema}
        for name, schema in ListenOptions.model_json_schema()["properties"].items()
    ]

    @router.post(
        "/v1/listen",
        summary="Transcribe a file",
        openapi_extra=build_openapi_body(None) | {"parameters": parameters},
    )
    async def transcribe_prerecorded(request: Request) -> Response:
        """The body is an audio or video file, or raw samples with `encoding` and `sample_rate`."""
        listen_request = await ListenRequest.parse_query(services.models, request.query_params)
        module, options = listen_request.module, listen_request.stream_options
        with services.uploads.create_upload() as upload:
            await _store_body(request, listen_request, upload)
            transcription = (
                MultichannelTranscription(module, upload, options, services.uploads)
                if listen_request.options.multichannel
                else FileTranscription(module, upload.file, options)
            )
            await cancel_on_disconnect(request, _run_transcription(transcription))
        body = await asyncio.to_thread(lambda: to_json(build_response_body(listen_request, transcription)))
        headers = {"dg-request-id": listen_request.id, **build_warning_headers(transcription.timeline)}
        return Response(body, headers=headers, media_type="application/json")

    return router


async def _store_body(request: Request, listen_request: ListenRequest, upload: Upload) -> None:
    chunks, head = iter_body_chunks(request, listen_request.module.limits.upload_bytes), b""
    while len(head) < CONTAINER_SIGNATURE_BYTES and (chunk := await anext(chunks, None)) is not None:
        head += chunk
    is_json = "json" in request.headers.get("content-type", "").lower() and head.lstrip().startswith(b"{")
    if is_json or _URL_BODY.match(head):
        raise BadInput(f"url: {NO_FETCH_REASON}", "url")
    if (raw_format := listen_request.raw_format) and not has_container_signature(head):
        if raw_format.encoding == "opus":
            raise BadInput("encoding: Opus in a request body needs an Ogg or WebM container", "encoding")
        upload.write(raw_format.build_wav_header())

    def store_chunk(data: bytes) -> None:
        listen_request.audio_hash.update(data)
        upload.write(data)

    store_chunk(head)
    async for chunk in chunks:
        store_chunk(chunk)


async def _run_transcription(transcription: FileTranscription | MultichannelTranscription) -> None:
    async with aclosing(transcription.iter_text_deltas()) as deltas:
        async for _ in deltas:
            pass
