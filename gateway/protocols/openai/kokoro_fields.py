"""The fields that Kokoro-FastAPI adds to a speech request."""

from typing import Literal

from pydantic import Field

from gateway.errors import BadInput
from gateway.protocols.common.schemas import StrictModel
from gateway.protocols.common.speech_fields import SpeechFields
from gateway.text.language import KOKORO_LANGUAGES


class NormalizationOptions(StrictModel):
    normalize: bool | None = None


class KokoroSpeechFields(SpeechFields):
    lang_code: Literal["a", "b", "e", "f", "h", "i", "j", "p", "z"] | None = Field(
        None, description="Kokoro's letter for `language`."
    )
    volume_multiplier: float | None = Field(None, ge=0, le=10)
    normalization_options: NormalizationOptions | None = None
    allow_voice_tags: bool | None = Field(None, description="True is rejected, unless `ssml` is true.")
    ssml: bool | None = Field(None, description="Ignored: SSML is always recognized.")

    def to_speech_fields(self) -> SpeechFields:
        if self.allow_voice_tags and not self.ssml:
            raise BadInput("allow_voice_tags: a request has one voice", "allow_voice_tags")
        normalize = self.normalization_options and self.normalization_options.normalize
        return self.model_copy(
            update={
                "language": self.language or KOKORO_LANGUAGES.get(self.lang_code or ""),
                "normalize": normalize if self.normalize is None else self.normalize,
            }
        )
