"""The request and response bodies of the transcription routes."""

from typing import Annotated, Any, Literal

from pydantic import AliasChoices, BaseModel, BeforeValidator, ConfigDict, Field

from gateway.protocols.common.forms import FormFile
from gateway.protocols.common.schemas import CASE_INSENSITIVE, StrictModel
from gateway.protocols.common.unsupported import is_false_value, reject_unsupported
from gateway.protocols.openai.logprobs import Logprob
from gateway.streams import SamplingParams, StreamOptions

_AS_LIST = BeforeValidator(lambda value: [value] if isinstance(value, str) else value)
_NORMALIZE_FALSE = BeforeValidator(lambda value: False if is_false_value(value) else value)


def _create_list_field(name: str) -> Any:
    return Field(None, validation_alias=AliasChoices(f"{name}[]", name))


class TranscriptionOptions(StrictModel):
    """The fields that uploads share with realtime sessions."""

    model: str | None = Field(
        None,
        description="A module's name. OpenAI's names mean the first module that has the language and task.",
    )
    language: str | None = Field(None, description="Detected when absent.")
    languages: Annotated[list[str] | None, _AS_LIST] = _create_list_field("languages")
    prompt: str | None = Field(None, description="Text that comes before the audio, such as names.")
    keywords: Annotated[list[str] | None, _AS_LIST] = _create_list_field("keywords")
    temperature: float | None = Field(None, ge=0, le=1)

    def to_stream_options(self, *, translate: bool = False) -> StreamOptions:
        reject_unsupported([("model", self.model)])
        return StreamOptions(
            language=self.language or None,
            languages=tuple(self.languages or ()),
            prompt=self.prompt or None,
            keywords=tuple(self.keywords or ()),
            translate=translate,
            sampling=SamplingParams(temperature=self.temperature),
            silence_prefix=True,
        )


class TranscriptionRequest(TranscriptionOptions):
    model_config = ConfigDict(extra="allow")  # for reject_unsupported

    response_format: Annotated[
        Literal["json", "text", "srt", "vtt", "verbose_json", "diarized_json"] | None, CASE_INSENSITIVE
    ] = None
    timestamp_granularities: Annotated[list[Literal["word", "segment"]] | None, _AS_LIST] = (
        _create_list_field("timestamp_granularities")
    )
    stream: bool | None = Field(
        None, description="Send the text as server-sent events, as it is transcribed."
    )
    include: Annotated[list[str] | None, _AS_LIST] = _create_list_field("include")
    multichannel: Annotated[bool, _NORMALIZE_FALSE] = Field(
        False, description="Transcribe each channel separately, and merge the results in time order."
    )


class TranscriptionForm(TranscriptionRequest):
    file: FormFile


class InputAudio(StrictModel):
    data: str = Field(description="A file, in base64.")


class TranscriptionJson(TranscriptionRequest):
    input_audio: InputAudio


class Usage(BaseModel):
    type: Literal["duration"] = "duration"
    seconds: int


class TranscriptionWord(BaseModel):
    word: str
    start: float
    end: float
    confidence: float | None = None
    channel: int | None = None


class TranscriptionSegment(BaseModel):
    id: int
    seek: int
    start: float
    end: float
    text: str
    tokens: list[int]
    temperature: float
    avg_logprob: float
    compression_ratio: float
    no_speech_prob: float
    language: str | None = None
    channel: int | None = None


class DiarizedSegment(BaseModel):
    """An entry of `segments` in diarized_json, and also a streamed event."""

    type: Literal["transcript.text.segment"] = "transcript.text.segment"
    id: str
    start: float
    end: float
    text: str
    speaker: str = Field(description="`A` for channel 0, `B` for channel 1, and so on.")
    channel: int


class DamageWarning(BaseModel):
    """A time range of the file that could not be decoded, so that its words are missing."""

    code: Literal["damaged_audio"] = "damaged_audio"
    message: str
    start: float
    end: float


class Transcription(BaseModel):
    """Only verbose_json and diarized_json have more than `text`, `usage`, `logprobs` and `warnings`."""

    text: str
    usage: Usage
    task: str | None = None
    language: str | None = None
    duration: float | None = None
    segments: list[TranscriptionSegment] | list[DiarizedSegment] | None = None
    words: list[TranscriptionWord] | None = None
    logprobs: list[Logprob] | None = None
    warnings: list[DamageWarning] | None = None
