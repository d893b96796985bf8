"""POST /v1/audio/transcriptions and /v1/audio/translations"""

from typing import Any

from fastapi import APIRouter, Request
from starlette.responses import Response

from gateway.errors import BadInput
from gateway.protocols.common.forms import UploadDependency, is_multipart_form, read_form, store_base64
from gateway.protocols.common.http import (
    DeferredStreamingResponse,
    build_openapi_body,
    cancel_on_disconnect,
    encode_sse,
    read_json,
)
from gateway.protocols.common.schemas import EVENT_STREAM, STREAMING_HEADERS
from gateway.protocols.common.unsupported import reject_unsupported
from gateway.protocols.openai.transcription_responses import TranscriptionResponseBuilder
from gateway.protocols.openai.transcription_schemas import (
    Transcription,
    TranscriptionForm,
    TranscriptionJson,
    TranscriptionRequest,
)
from gateway.services.container import Services
from gateway.services.multichannel_transcription import MultichannelTranscription
from gateway.services.transcription import FileTranscription
from gateway.services.uploads import Upload


def create_router(services: Services) -> APIRouter:
    router = APIRouter(prefix="/v1")
    limits = services.config.limits
    text_schema = {"schema": {"type": "string"}}
    route_options: dict[str, Any] = {
        "openapi_extra": build_openapi_body(TranscriptionJson, TranscriptionForm),
        "response_model": Transcription,
        "responses": {
            200: {"content": {"text/plain": text_schema, "text/vtt": text_schema, EVENT_STREAM: {}}}
        },
    }

    async def handle_request(request: Request, upload: Upload, translate: bool) -> Response:
        fields: TranscriptionRequest
        if is_multipart_form(request):
            fields = await read_form(request, TranscriptionForm, upload, ["file"], limits.upload_bytes)
        elif "json" in request.headers.get("content-type", "").lower():
            max_bytes = 2 * min(limits.message_bytes, limits.upload_bytes)
            fields = await read_json(request, TranscriptionJson, max_bytes)
            store_base64(fields.input_audio.data, "input_audio.data", upload)
        else:
            raise BadInput("send a multipart form with the audio as `file`, as `curl -F file=@NAME` does")
        parameters = [*request.query_params.multi_items(), *(fields.model_extra or {}).items()]
        reject_unsupported(parameters, translates=translate)
        options = fields.to_stream_options(translate=translate)
        if fields.response_format == "diarized_json" and not fields.multichannel:
            raise BadInput(
                "response_format: diarized_json requires multichannel=true, which labels each channel as a "
                "speaker; speakers within one channel cannot be identified",
                "response_format",
            )
        module = await services.models.get_stt_module(fields.model, options)
        transcription = (
            MultichannelTranscription(module, upload, options, services.uploads)
            if fields.multichannel
            else FileTranscription(module, upload.file, options)
        )
        builder = TranscriptionResponseBuilder(transcription, fields, options, module.capabilities)
        if not fields.stream:
            return await cancel_on_disconnect(request, builder.build_response())
        return DeferredStreamingResponse(encode_sse(builder.iter_events()), EVENT_STREAM, STREAMING_HEADERS)

    @router.post("/audio/transcriptions", summary="Transcribe a file", **route_options)
    async def create_transcription(request: Request, upload: UploadDependency) -> Response:
        """The file may be audio or video in any common format, whatever its name."""
        return await handle_request(request, upload, translate=False)

    @router.post("/audio/translations", summary="Translate a file into English", **route_options)
    async def create_translation(request: Request, upload: UploadDependency) -> Response:
        return await handle_request(request, upload, translate=True)

    return router
