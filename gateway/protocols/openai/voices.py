"""Listing, uploading and deleting voices, on /v1/voices and /v1/audio/voices."""

import time
from typing import IO, Annotated, Any, Literal

from fastapi import APIRouter, Request
from pydantic import AliasChoices, BaseModel, Field, WithJsonSchema

from gateway.protocols.common.forms import (
    FormFile,
    UploadDependency,
    is_multipart_form,
    read_form,
    store_base64,
)
from gateway.protocols.common.http import build_openapi_body, read_json
from gateway.services.container import Services
from gateway.services.voices.voice import Voice, VoiceMetadata
from gateway.supervisor.module_handle import ModuleHandle

_FILE_FIELDS = ("ref_audio", "audio_sample", "file")


class VoiceCreateRequest(VoiceMetadata):
    model: str | None = Field(None, description="A module's name. Absent: the first that can clone.")
    replace: Annotated[
        bool | None, WithJsonSchema({"enum": [True, False, "true", "false", 1, 0, "1", "0", None]})
    ] = Field(None, strict=False)


class VoiceForm(VoiceCreateRequest):
    ref_audio: FormFile = Field(False, validation_alias=AliasChoices(*_FILE_FIELDS))


class VoiceJson(VoiceCreateRequest):
    ref_audio_b64: str | None = Field(None, description="The clip, in base64.")


class VoiceInfo(BaseModel):
    id: str
    name: str
    object: Literal["audio.voice"] = "audio.voice"
    type: Literal["audio_sample"] = "audio_sample"
    model: str
    mode: str
    ref_lang: str | None
    source: Literal["model", "config", "upload"] = Field(description="Only an upload can be deleted.")
    default: bool
    created_at: int
    meta: dict[str, Any]


class VoiceCreateResponse(VoiceInfo):
    register_s: float


class VoiceListResponse(BaseModel):
    voices: list[VoiceInfo]


class VoiceDeleteResponse(BaseModel):
    id: str
    deleted: bool = True
    object: Literal["audio.voice.deleted"] = "audio.voice.deleted"


def create_router(services: Services) -> APIRouter:
    router = APIRouter(prefix="/v1")
    max_body_bytes = 2 * services.config.limits.message_bytes

    async def list_voices(model: str | None = None) -> VoiceListResponse:
        """Those of every module, unless `model` names one."""
        entries = await services.voices.list_voices(model)
        return VoiceListResponse(voices=[VoiceInfo(**_serialize_voice(*entry)) for entry in entries])

    async def create_voice(request: Request, upload: UploadDependency) -> VoiceCreateResponse:
        """Clones a clip of 0.5 to 30 s. The voice is stored until it is deleted."""
        body: VoiceCreateRequest
        file: IO[bytes] | None
        if is_multipart_form(request):
            body = await read_form(request, VoiceForm, upload, _FILE_FIELDS, max_body_bytes)
            file = upload.file if body.ref_audio else None
        else:
            body = await read_json(request, VoiceJson, max_body_bytes)
            file = store_base64(body.ref_audio_b64, "ref_audio_b64", upload) if body.ref_audio_b64 else None
        start_time = time.monotonic()
        model = body.model or request.query_params.get("model")
        module, voice = await services.voices.upload_voice(model, body, file, bool(body.replace))
        elapsed_seconds = round(time.monotonic() - start_time, 3)
        return VoiceCreateResponse(**_serialize_voice(module, voice), register_s=elapsed_seconds)

    async def delete_voice(voice_id: str, model: str | None = None) -> VoiceDeleteResponse:
        await services.voices.delete_voice(model, voice_id)
        return VoiceDeleteResponse(id=voice_id)

    for path in ("/audio/voices", "/voices"):
        router.get(path, summary="List the voices")(list_voices)
        body_schema = build_openapi_body(VoiceJson, VoiceForm)
        router.post(path, summary="Upload a voice", status_code=201, openapi_extra=body_schema)(create_voice)
        router.delete(path + "/{voice_id:path}", summary="Delete an uploaded voice")(delete_voice)
    return router


def _serialize_voice(module: ModuleHandle, voice: Voice) -> dict[str, Any]:
    return {
        "id": voice.id,
        "name": voice.id,
        "model": module.name,
        "mode": voice.mode,
        "ref_lang": voice.language,
        "source": voice.source,
        "default": voice.id == module.capabilities.default_voice,
        "created_at": voice.created_at,
        "meta": voice.meta,
    }
