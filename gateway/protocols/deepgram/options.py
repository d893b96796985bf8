"""The query parameters of /v1/listen. One that is neither honored nor without effect is refused."""

import re
from typing import Annotated, Any, Literal, Self, get_origin

from pydantic import BaseModel, BeforeValidator, ConfigDict, Field, ValidationError
from starlette.datastructures import QueryParams

from gateway.audio.raw import MAX_SAMPLE_RATE, MIN_SAMPLE_RATE, RawFormat
from gateway.errors import BadInput
from gateway.protocols.common.http import to_request_error
from gateway.protocols.common.schemas import CASE_INSENSITIVE
from gateway.protocols.common.unsupported import is_false_value
from gateway.services.multichannel_transcription import MAX_CHANNEL_COUNT

_RAW_ENCODINGS = {
    "linear16": "pcm_s16le",
    "linear32": "pcm_f32le",
    "mulaw": "pcm_mulaw",
    "alaw": "pcm_alaw",
    "opus": "opus",
}
# They concern billing, Deepgram's own model versions, authentication, or a feature that is refused.
_IGNORED_NAMES = {
    *("mip_opt_out", "redact_usage", "no_delay", "tier", "version", "auth_id", "worker_auth_id"),
    *("callback_method", "custom_topic_mode", "custom_intent_mode"),
}
NO_FETCH_REASON = "this server neither fetches nor calls a URL for a client; send the audio itself"
_REFUSAL_REASONS = {
    **dict.fromkeys(("url", "callback"), NO_FETCH_REASON),
    **dict.fromkeys(("redact", "profanity_filter"), "the transcript cannot be redacted or filtered"),
    **dict.fromkeys(
        ("diarize", "diarize_model"),
        "speakers within one channel cannot be identified; for one speaker per channel, use multichannel",
    ),
}
_WEIGHTED_KEYWORD = re.compile(r"(?s)(.*):([-+]?(?:\d+(?:\.\d*)?|\.\d+))")


def _parse_boolean_word(value: Any) -> Any:
    return {"true": True, "false": False}.get(str(value).lower(), value)


_Milliseconds = Annotated[int, Field(ge=0, le=600_000)]


class ListenOptions(BaseModel):
    model_config = ConfigDict(frozen=True, allow_inf_nan=False)

    model: str | None = Field(None, description="A module. Deepgram's model names select the default one.")
    language: str | None = Field(None, description="English by default; `multi` detects the language.")
    detect_language: list[str] = Field([], description="`true`, or the candidate languages.")
    language_hint: list[str] = []
    keyterm: list[str] = []
    keywords: list[str] = []
    encoding: Annotated[
        Literal["linear16", "linear32", "mulaw", "alaw", "opus", "ogg-opus", "flac"] | None, CASE_INSENSITIVE
    ] = None
    sample_rate: int | None = Field(None, ge=MIN_SAMPLE_RATE, le=MAX_SAMPLE_RATE)
    channels: int = Field(1, ge=1, le=MAX_CHANNEL_COUNT)
    multichannel: bool = False
    alternatives: int = Field(1, ge=1, le=1)
    punctuate: bool = False
    smart_format: bool = False
    numerals: bool = False
    filler_words: bool = False
    tag: list[str] = []
    extra: list[str] = []
    # Prerecorded only.
    utterances: bool = False
    utt_split: float = Field(0.8, gt=0)
    paragraphs: bool = False
    # Live only.
    interim_results: bool = False
    vad_events: bool = False
    endpointing: Annotated[
        _Milliseconds | Annotated[bool, Field(strict=True)], BeforeValidator(_parse_boolean_word)
    ] = True
    utterance_end_ms: _Milliseconds | None = None

    @classmethod
    def parse_query(cls, query: QueryParams) -> Self:
        fields: dict[str, Any] = {}
        for name, value in query.multi_items():
            if (field := cls.model_fields.get(name)) is None:
                if name not in _IGNORED_NAMES and not is_false_value(value):
                    reason = _REFUSAL_REASONS.get(name, "this server does not support the option")
                    raise BadInput(f"{name[:100]}: {reason}", name[:100])
            elif value and get_origin(field.annotation) is list:
                fields.setdefault(name, []).append(value)
            elif value:
                fields[name] = value
        try:
            return cls.model_validate(fields)
        except ValidationError as error:
            request_error = to_request_error(error)
            if (request_error.param or "").startswith("endpointing"):
                raise BadInput(
                    "endpointing: expected true, false or 0 to 600000 ms", "endpointing"
                ) from error
            raise request_error from error

    @property
    def is_punctuated(self) -> bool:
        return self.punctuate or self.smart_format or self.paragraphs

    @property
    def is_multilingual(self) -> bool:
        return (self.language or "").lower() == "multi"

    @property
    def detects_language(self) -> bool:
        return self.is_multilingual or not all(
            value.lower() in ("false", "0") for value in self.detect_language
        )

    def get_language_candidates(self) -> tuple[str, ...]:
        codes = [value for value in self.detect_language if value.lower() not in ("true", "false", "1", "0")]
        return (*codes, *(self.language_hint if self.is_multilingual else ()))

    def get_keywords(self) -> tuple[str, ...]:
        """The size of a positive intensifier is ignored, since each engine has one calibrated boost."""
        terms = list(self.keyterm)
        for keyword in self.keywords:
            match = _WEIGHTED_KEYWORD.fullmatch(keyword)
            term, intensifier = (match[1], float(match[2])) if match else (keyword, 1.0)
            if intensifier < 0:
                raise BadInput("keywords: a negative intensifier cannot suppress a word", "keywords")
            if intensifier:
                terms.append(term)
        return tuple(terms)

    def get_raw_format(self) -> RawFormat | None:
        """Return None if the audio has a header that states its format."""
        if (encoding := _RAW_ENCODINGS.get(self.encoding or "")) is None:
            return None
        if encoding == "opus" and self.channels > 2:
            raise BadInput("channels: Opus packets have 1 or 2 channels", "channels")
        if self.sample_rate is None and encoding != "opus":
            raise BadInput(f"sample_rate: is required with encoding={self.encoding}", "sample_rate")
        return RawFormat(encoding, self.sample_rate or 48_000, self.channels)

    def get_extra_metadata(self) -> dict[str, Any]:
        """Return the metadata fields that echo the request."""
        pairs = (entry.partition(":")[::2] for entry in self.extra)
        return ({"extra": dict(pairs)} if self.extra else {}) | ({"tags": self.tag} if self.tag else {})
