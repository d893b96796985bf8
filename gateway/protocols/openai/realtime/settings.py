"""The schema of a realtime session's settings, and how an update is merged into them."""

from collections.abc import Collection
from typing import Annotated, Any, ClassVar, Literal, Self

from pydantic import ConfigDict, Field, model_validator

from gateway.protocols.common.schemas import SampleRate, StrictModel
from gateway.protocols.common.speech_fields import Speed, VoiceName
from gateway.protocols.openai.transcription_schemas import TranscriptionOptions
from gateway.services.turns.options import TurnDetectionOptions
from gateway.streams import SAMPLE_RATE
from gateway.text.end_of_turn import Eagerness

_G711_SAMPLE_RATE = 8000

Milliseconds = Annotated[int, Field(ge=0, le=10_000)]
Modalities = list[Literal["text", "audio"]] | None


class ClosedModel(StrictModel):
    """Rejects unknown fields, since a misspelled or misplaced one would change how audio is decoded."""

    model_config = ConfigDict(extra="forbid")

    IGNORED_FIELDS: ClassVar[Collection[str]] = ()

    @model_validator(mode="before")
    @classmethod
    def _drop_ignored_fields(cls, fields: Any) -> Any:
        if not isinstance(fields, dict):
            return fields
        return {name: value for name, value in fields.items() if name not in cls.IGNORED_FIELDS}


class AudioFormat(ClosedModel):
    type: Literal["audio/pcm", "audio/pcmu", "audio/pcma"] = "audio/pcm"
    rate: SampleRate | None = None

    @model_validator(mode="after")
    def _set_default_rate(self) -> Self:
        self.rate = self.rate or SAMPLE_RATE if self.type == "audio/pcm" else None
        return self

    @property
    def name(self) -> str:
        return self.type.removeprefix("audio/")

    @property
    def sample_rate(self) -> int:
        return self.rate or _G711_SAMPLE_RATE


class TurnDetection(StrictModel):
    type: Literal["server_vad", "semantic_vad"] = "server_vad"
    threshold: float = Field(0.5, ge=0, le=1)
    prefix_padding_ms: Milliseconds = 300
    silence_duration_ms: Milliseconds = 500
    eagerness: Literal["low", "medium", "high", "auto"] | None = None
    create_response: bool = True
    interrupt_response: bool = True
    idle_timeout_ms: int | None = Field(None, ge=1000, le=3_600_000)

    @property
    def options(self) -> TurnDetectionOptions:
        eagerness: Eagerness = "medium" if self.eagerness in (None, "auto") else self.eagerness
        return TurnDetectionOptions(
            self.threshold,
            self.prefix_padding_ms / 1000,
            self.silence_duration_ms / 1000,
            eagerness if self.type == "semantic_vad" else None,
        )


class AudioInputSettings(ClosedModel):
    IGNORED_FIELDS = ("noise_reduction",)

    format: AudioFormat = AudioFormat()
    transcription: TranscriptionOptions = TranscriptionOptions()
    turn_detection: TurnDetection | None = TurnDetection()


class AudioOutputSettings(ClosedModel):
    format: AudioFormat = AudioFormat()
    voice: VoiceName = None
    speed: Speed = 1


class AudioSettings(ClosedModel):
    input: AudioInputSettings = AudioInputSettings()
    output: AudioOutputSettings = AudioOutputSettings()


class SessionSettings(ClosedModel):
    IGNORED_FIELDS: ClassVar[Collection[str]] = (
        *("id", "object", "expires_at", "client_secret", "tracing"),
        # Options of the language model, which only an agent has.
        *("instructions", "prompt", "reasoning", "temperature", "tools", "parallel_tool_calls"),
        *("truncation", "max_output_tokens"),
    )

    type: Literal["realtime", "transcription"]
    model: str | None = None  # an agent, a duplex model or a voice model
    output_modalities: Modalities = None
    tool_choice: Literal["auto", "none"] | None = None  # the other values require a tool call
    audio: AudioSettings = AudioSettings()
    include: list[str] | None = None

    @property
    def includes_logprobs(self) -> bool:
        return "item.input_audio_transcription.logprobs" in (self.include or [])


def merge_settings(current: dict[str, Any], update: dict[str, Any]) -> dict[str, Any]:
    """Merge recursively. Null restores a field's default, except that it disables `turn_detection`."""
    result = dict(current)
    for key, value in update.items():
        if isinstance(value, dict):
            result[key] = merge_settings(current[key] if isinstance(current.get(key), dict) else {}, value)
        elif value is None and key != "turn_detection":
            result.pop(key, None)
        else:
            result[key] = value
    return result
