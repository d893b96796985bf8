"""The fields of response.create that every kind of session reads."""

from typing import Any

from gateway.errors import BadInput
from gateway.protocols.common.json_websocket import validate_message
from gateway.protocols.common.schemas import StrictModel
from gateway.protocols.openai.realtime.beta_fields import convert_beta_fields
from gateway.protocols.openai.realtime.settings import (
    AudioOutputSettings,
    AudioSettings,
    Modalities,
    SessionSettings,
    merge_settings,
)

_MAX_METADATA_CHARACTERS = 16_384


class ResponseRequest(StrictModel):
    metadata: dict[str, Any] | None = None
    audio: dict[str, Any] | None = None
    output_modalities: Modalities = None

    def has_audio(self, settings: SessionSettings) -> bool:
        return "audio" in (self.output_modalities or settings.output_modalities or ["audio"])

    def resolve_output_settings(self, settings: SessionSettings) -> AudioOutputSettings:
        defaults = settings.audio.model_dump(include={"output"}, exclude_none=True)
        return validate_message(AudioSettings, merge_settings(defaults, self.audio or {})).output


def parse_response_request[T: ResponseRequest](schema: type[T], event: dict[str, Any]) -> T:
    if not isinstance(fields := event.get("response") or {}, dict):
        raise BadInput("response: must be an object", "response")
    request = validate_message(schema, convert_beta_fields(fields))
    if len(str(request.metadata)) > _MAX_METADATA_CHARACTERS:
        raise BadInput(
            f"response.metadata: is over {_MAX_METADATA_CHARACTERS} characters", "response.metadata"
        )
    return request
