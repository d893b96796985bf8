"""A voice, and how one is built from its metadata and a reference clip."""

import re
import time
import unicodedata
from dataclasses import dataclass, field
from typing import IO, Annotated, Any, Literal

import numpy as np
from pydantic import AliasChoices, BaseModel, BeforeValidator, ConfigDict, Field

from gateway.audio.files import decode_clip
from gateway.errors import BadInput, PayloadTooLargeError
from gateway.streams import Pcm, VoiceClip
from gateway.text.language import get_language_code

type VoiceSource = Literal["model", "config", "upload"]

# Maya3's modes: the default voice, a clip alone, a clip with its transcript (two ways), a trained speaker.
VoiceMode = Literal["plain", "spk", "icl", "icl_spk", "named"]
_MODE_ALIASES = {"joint_null": "plain", "spk_only": "spk", "icl_only": "icl", "clone": "icl_spk"}

PLAIN_VOICE = "plain"  # Maya3's name for the default voice
UPLOAD_NAME_PATTERN = re.compile(r"[A-Za-z0-9][A-Za-z0-9_.-]{0,63}")

_MIN_CLIP_SECONDS, _MAX_CLIP_SECONDS = 0.5, 30.0
_CODEC_PADDING_SECONDS = 0.2  # that a lossy format may add to a clip of the maximum duration
_MIN_PEAK_AMPLITUDE = 1e-4


@dataclass(frozen=True, slots=True)
class Voice:
    id: str
    source: VoiceSource
    mode: str = "named"
    language: str | None = None
    created_at: int = 0
    meta: dict[str, Any] = field(default_factory=dict)
    owner: str | None = None  # the name of the API key that uploaded it, if that key has a name


type VoiceWithClip = tuple[Voice, VoiceClip | None]  # `plain` and `named` voices have no clip


def _normalize_mode(value: Any) -> Any:
    if not isinstance(value, str):
        return value
    name = value.strip().lower()
    return _MODE_ALIASES.get(name, name or None)


class VoiceMetadata(BaseModel):
    """The fields that an upload shares with an entry of `voices_file`."""

    model_config = ConfigDict(strict=True, str_strip_whitespace=True)

    voice_id: str = Field(min_length=1, validation_alias=AliasChoices("voice_id", "id", "name"))
    ref_text: str | None = Field(None, max_length=4096, description="The transcript of the clip.")
    lang: str | None = Field(None, max_length=35, validation_alias=AliasChoices("lang", "language"))
    mode: Annotated[VoiceMode | None, BeforeValidator(_normalize_mode)] = Field(
        None, description="Absent: `icl_spk` with `ref_text`, else `spk`."
    )


def normalize_transcript(text: str | None) -> str | None:
    return " ".join(unicodedata.normalize("NFC", text or "").split()) or None


def decode_voice_clip(file: IO[bytes]) -> tuple[Pcm, int]:
    """Return the samples of a reference clip, limited to full scale, and their sample rate."""
    duration_error = BadInput(f"the clip must be {_MIN_CLIP_SECONDS:g} to {_MAX_CLIP_SECONDS:g} s long")
    try:
        pcm, sample_rate = decode_clip(file, _MAX_CLIP_SECONDS + _CODEC_PADDING_SECONDS)
    except PayloadTooLargeError as error:
        raise duration_error from error
    if len(pcm) < _MIN_CLIP_SECONDS * sample_rate:
        raise duration_error
    if (peak := float(np.abs(pcm).max())) < _MIN_PEAK_AMPLITUDE:
        raise BadInput("the clip is silent")
    return pcm / max(peak, 1), sample_rate


def load_voice_clip(metadata: VoiceMetadata, file: IO[bytes] | None, source: VoiceSource) -> VoiceWithClip:
    """A `plain` voice has no clip: it is an alias of the default voice."""
    text = normalize_transcript(metadata.ref_text)
    mode = metadata.mode if metadata.mode and metadata.mode != "named" else "icl_spk" if text else "spk"
    language_code = get_language_code(metadata.lang or "auto")
    language = None if language_code == "auto" else language_code
    voice = Voice(metadata.voice_id, source, mode, language, int(time.time()) if source == "upload" else 0)
    if mode == "plain":
        return voice, None
    if mode != "spk" and not text:
        raise BadInput(f"ref_text: mode {mode} needs the clip's transcript", "ref_text")
    if file is None:
        raise BadInput("ref_audio: a recording of the voice is required", "ref_audio")
    try:
        pcm, sample_rate = decode_voice_clip(file)
    except BadInput as error:
        raise BadInput(f"ref_audio: {error.message}", "ref_audio") from error
    return voice, VoiceClip(voice.id, pcm, sample_rate, None if mode == "spk" else text, language)
