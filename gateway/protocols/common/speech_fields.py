"""The synthesis fields that /v1/audio/speech, /v1/tts/stream and /v1/realtime share."""

from typing import Annotated, Any

from pydantic import AliasChoices, BaseModel, BeforeValidator, Field

from gateway.errors import BadInput
from gateway.protocols.common.schemas import StrictModel
from gateway.services.container import Services
from gateway.services.synthesis.job import SynthesisJob
from gateway.services.synthesis.request import SynthesisRequest
from gateway.streams import SamplingParams, StreamOptions, Text


class VoiceId(BaseModel):
    id: str


def _unwrap_voice_id(value: Any) -> Any:
    return value.get("id", value) if isinstance(value, dict) else value


VoiceName = Annotated[
    str | None, BeforeValidator(_unwrap_voice_id, json_schema_input_type=str | VoiceId | None)
]
Speed = Annotated[float, Field(ge=0.25, le=4)]


class SpeechFields(StrictModel):
    model: str | None = Field(None, description="A module's name. OpenAI's names mean the first module.")
    voice: VoiceName = Field(None, description="OpenAI's stock names mean the default voice.")
    language: str | None = Field(None, max_length=35, validation_alias=AliasChoices("language", "lang"))
    normalize: bool | None = Field(
        None,
        validation_alias=AliasChoices("normalize", "normalise"),
        description="Spell out numbers and addresses, and remove Markdown syntax and emoji.",
    )
    speed: Speed | None = None
    max_frames: int | None = Field(None, ge=1, le=10**9, description="Stop after this many 80 ms frames.")
    seed: int | None = Field(None, ge=0, lt=2**63)
    temperature: float | None = Field(None, ge=0, le=1.5)
    top_k: int | None = Field(None, ge=1, le=2048)
    top_p: float | None = Field(None, gt=0, le=1)
    repetition_penalty: float | None = Field(None, ge=0, le=5)
    cfg_alpha: float | None = Field(None, ge=0, le=10)


async def create_speech_job(
    services: Services, fields: SpeechFields, text: str, text_param: str
) -> SynthesisJob:
    """`text_param` is the protocol's name for `text`."""
    modules = services.models.find_modules("tts", fields.model)
    if not (text := text.strip()):
        raise BadInput(f"{text_param}: must not be blank", text_param)
    options = StreamOptions(
        language=fields.language,
        voice=fields.voice,
        sampling=SamplingParams(**fields.model_dump(include=set(SamplingParams.__slots__))),
        max_frames=fields.max_frames,
        speed=fields.speed or 1,
    )
    request = SynthesisRequest([Text(text)], options, text_param, fields.normalize)
    return await services.synthesis.create_job(modules, request)
