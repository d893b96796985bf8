"""The data of the events that clients send. The package's classes do not validate theirs."""

from typing import Literal

from pydantic import Field

from gateway.audio.raw import MAX_SAMPLE_RATE, MIN_SAMPLE_RATE, RawFormat
from gateway.protocols.common.schemas import StrictModel

_ENCODINGS_BY_WIDTH = {1: "pcm_u8", 2: "pcm_s16le", 3: "pcm_s24le", 4: "pcm_s32le"}
_MAX_CHANNEL_COUNT = 16


class TranscribeData(StrictModel):
    name: str | None = None
    language: str | None = None
    transcript_names: list[str] | None = None
    transcript_terms: list[str] | None = None


class AudioFormatData(StrictModel):
    rate: int = Field(ge=MIN_SAMPLE_RATE, le=MAX_SAMPLE_RATE)
    width: int = Field(ge=1, le=4)
    channels: int = Field(ge=1, le=_MAX_CHANNEL_COUNT)

    def to_raw_format(self) -> RawFormat:
        return RawFormat(_ENCODINGS_BY_WIDTH[self.width], self.rate, self.channels)


class VoiceData(StrictModel):
    name: str | None = None
    language: str | None = None
    speaker: str | None = None


class SynthesizeStartData(StrictModel):
    voice: VoiceData | None = None
    text_format: Literal["text"] | None = None


class TextData(StrictModel):
    text: str


class SynthesizeData(SynthesizeStartData, TextData):
    pass


class PingData(StrictModel):
    text: str | None = None
