"""Reads the voices that a module's config names: the `voices` table, `clips_dir` and `voices_file`."""

import json
import logging
import unicodedata
from collections import Counter
from collections.abc import Iterator
from contextlib import nullcontext
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from pydantic import ValidationError

from gateway.audio.suffixes import AUDIO_SUFFIXES
from gateway.config.base import DIRECTORY, FILE, CloningTtsModuleConfig, ModuleConfig, TtsModuleConfig
from gateway.config.fetch import fetch_path
from gateway.errors import BadInput, SetupError
from gateway.services.voices.voice import (
    Voice,
    VoiceMetadata,
    VoiceWithClip,
    decode_voice_clip,
    load_voice_clip,
    normalize_transcript,
)
from gateway.streams import VoiceClip
from gateway.text.language import get_language_code

log = logging.getLogger(__name__)


class _VoicesFileEntry(VoiceMetadata):
    ref_audio: str | None = None
    meta: dict[str, Any] | None = None


_ENTRY_KEYS = {*_VoicesFileEntry.model_fields, "id", "name", "language"}


@dataclass(frozen=True, slots=True)
class ConfiguredVoices:
    # From the `voices` table of a model whose voices are clips. They are listed as the model's voices.
    model_clips: list[VoiceClip] = field(default_factory=list)
    entries: list[VoiceWithClip] = field(default_factory=list)  # from `clips_dir`, then `voices_file`


def read_configured_voices(config: ModuleConfig) -> ConfiguredVoices:
    if not isinstance(config, TtsModuleConfig):
        return ConfiguredVoices()
    model_clips = list(_read_voices_table(config)) if isinstance(config, CloningTtsModuleConfig) else []
    entries: list[VoiceWithClip] = []
    if config.clips_dir:
        entries += _read_clips_directory(Path(fetch_path(config.clips_dir, DIRECTORY)))
    if config.voices_file:
        entries += _read_voices_file(Path(fetch_path(config.voices_file, FILE)))
    for name, count in Counter(voice.id for voice, _ in entries).items():
        if count > 1:
            raise SetupError(f"clips_dir and voices_file define the voice {name!r} more than once")
    return ConfiguredVoices(model_clips, entries)


def _read_voices_table(config: CloningTtsModuleConfig) -> Iterator[VoiceClip]:
    for name, address in config.voices.items():
        try:
            with Path(fetch_path(address, FILE)).open("rb") as file:
                pcm, sample_rate = decode_voice_clip(file)
        except BadInput as error:
            raise SetupError(f"voices.{name}: {error.message}") from error
        yield VoiceClip(name, pcm, sample_rate, normalize_transcript(config.transcripts.get(name)))


def _read_clips_directory(directory: Path) -> Iterator[VoiceWithClip]:
    # Hidden files include the `._NAME.wav` that macOS writes on other file systems.
    paths = [path for path in sorted(directory.iterdir()) if not path.name.startswith(".")]
    transcript_paths = {path.stem.casefold(): path for path in paths if path.suffix.lower() == ".txt"}
    for clip_path in (path for path in paths if path.suffix.lower() in AUDIO_SUFFIXES):
        if transcript_path := transcript_paths.get(clip_path.stem.casefold()):
            name = unicodedata.normalize("NFC", clip_path.stem)
            fields = {"id": name, "ref_text": _read_utf8(transcript_path), "ref_audio": clip_path.name}
            yield _load_entry(fields, directory, str(clip_path))
        else:
            log.warning("%s is skipped: it has no transcript, %s.txt", clip_path, clip_path.stem)


def _read_voices_file(path: Path) -> Iterator[VoiceWithClip]:
    try:
        document = json.loads(_read_utf8(path))
    except json.JSONDecodeError as error:
        raise SetupError(f"{path}: line {error.lineno}, column {error.colno}: {error.msg}") from error
    entries = document.get("voices") if isinstance(document, dict) else document
    if not isinstance(entries, list) or not all(isinstance(entry, dict) for entry in entries):
        raise SetupError(f'{path}: must be a list of objects, or {{"voices": [...]}}')
    for number, entry in enumerate(entries, 1):
        for key in entry.keys() - _ENTRY_KEYS:
            log.warning("%s: voice %d: unknown key %r", path, number, key)
        yield _load_entry(entry, path.parent, f"{path}: voice {number}")


def _read_utf8(path: Path) -> str:
    encoding_error = SetupError(f"{path}: is not UTF-8; save it as UTF-8")
    try:
        text = path.read_text(encoding="utf-8-sig")
    except OSError as error:
        raise SetupError(f"{path}: cannot be read: {error.strerror}") from error
    except UnicodeDecodeError as error:
        raise encoding_error from error
    if "\0" in text:  # UTF-16 without a byte order mark
        raise encoding_error
    return text


def _load_entry(fields: dict[str, Any], directory: Path, location: str) -> VoiceWithClip:
    """`ref_audio` is relative to `directory`. `location` prefixes error messages."""
    try:
        entry = _VoicesFileEntry.model_validate(fields)
        if entry.mode == "named" and not entry.ref_audio:
            language = entry.lang and get_language_code(entry.lang)
            return Voice(entry.voice_id, "config", language=language or None, meta=entry.meta or {}), None
        path = entry.ref_audio and directory / entry.ref_audio.replace("\\", "/")
        with path.open("rb") if path else nullcontext() as file:
            voice, clip = load_voice_clip(entry, file, "config")
        return replace(voice, meta=entry.meta or {}), clip
    except ValidationError as error:
        detail = error.errors()[0]
        raise SetupError(f"{location}: {detail['loc'][0]}: {detail['msg']}") from error
    except BadInput as error:
        raise SetupError(f"{location}: {error.message}") from error
    except OSError as error:
        raise SetupError(f"{location}: ref_audio: {error.filename}: {error.strerror}") from error
