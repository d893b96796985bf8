"""Uploaded voices on disk, one file each: `data_dir/voices/MODULE/NAME.voice`.

Format 1 is a safetensors file. Its tensor `pcm` is the clip as mono float32, empty for a plain voice.
Its metadata has `format` ("1") and `voice`, a JSON object. The clip is stored instead of a model's
encoding of it, so that the voice survives a change of model. Every later release must read this format.
The object's `owner` is optional: the first release neither writes nor reads it.
"""

import json
import os
import tempfile
import time
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from urllib.parse import quote

from safetensors import SafetensorError, safe_open
from safetensors.numpy import save

from gateway.audio.pcm import make_silence
from gateway.errors import SetupError, VoiceExistsError
from gateway.services.voices.voice import Voice, VoiceWithClip
from gateway.streams import VoiceClip

_FORMAT_VERSION = "1"
# A newer partial file may still be written by another worker that shares the directory.
_STALE_PARTIAL_FILE_SECONDS = 3600

type FileFingerprint = tuple[int, int, int]  # changes whenever the file is replaced


def _compute_fingerprint(status: os.stat_result) -> FileFingerprint:
    return status.st_ino, status.st_mtime_ns, status.st_size


def _escape_name(name: str) -> str:
    """Uppercase letters are escaped too, since some file systems are case-insensitive."""
    return "".join(f"%{ord(char):02X}" if "A" <= char <= "Z" else quote(char, safe="") for char in name)


class VoiceStore:
    def __init__(self, data_directory: Path, module_name: str) -> None:
        self.directory = (
            data_directory.expanduser() / "voices" / _escape_name(module_name).replace(".", "%2E")
        )

    def get_path(self, name: str) -> Path:
        return self.directory / f"{_escape_name(name)}.voice"

    def scan_directory(self) -> dict[Path, FileFingerprint]:
        """Return the fingerprint of every voice file, and delete the partial files of killed workers."""
        fingerprints = {}
        stale_time = time.time() - _STALE_PARTIAL_FILE_SECONDS
        for path in sorted(self.directory.iterdir()) if self.directory.exists() else []:
            with suppress(FileNotFoundError):  # another worker may delete it concurrently
                if path.suffix == ".voice":
                    fingerprints[path] = _compute_fingerprint(path.stat())
                elif path.suffix == ".partial" and path.stat().st_mtime < stale_time:
                    path.unlink()
        return fingerprints

    def get_fingerprint(self, path: Path) -> FileFingerprint | None:
        try:
            return _compute_fingerprint(path.stat())
        except OSError:  # including an unreachable data_dir, which must not stop synthesis
            return None

    def write(self, voice: Voice, clip: VoiceClip | None, may_replace: bool) -> FileFingerprint:
        """Write atomically and durably: after a power failure, the file has the old voice or the new one."""
        fields = {
            "id": voice.id,
            "mode": voice.mode,
            "language": voice.language,
            "created_at": voice.created_at,
            "owner": voice.owner,
            "text": clip and clip.text,
            "sample_rate": clip and clip.sample_rate,
        }
        metadata = {"format": _FORMAT_VERSION, "voice": json.dumps(fields)}
        data = save({"pcm": clip.pcm if clip else make_silence(0)}, metadata)
        self.directory.mkdir(mode=0o700, parents=True, exist_ok=True)
        with tempfile.NamedTemporaryFile(
            dir=self.directory, suffix=".partial", delete_on_close=False
        ) as file:
            file.write(data)
            file.flush()
            os.fsync(file.fileno())
            fingerprint = _compute_fingerprint(os.fstat(file.fileno()))
            try:
                (os.replace if may_replace else os.link)(file.name, self.get_path(voice.id))
            except FileExistsError as error:
                raise VoiceExistsError(
                    f"voice {voice.id!r} was just uploaded by another request", "voice_id"
                ) from error
        self._sync_directory()
        return fingerprint

    def read(self, path: Path) -> VoiceWithClip:
        try:
            with safe_open(path, "numpy") as file:
                metadata = file.metadata()
                if metadata["format"] != _FORMAT_VERSION:
                    raise SetupError(f"it is in format {metadata['format']}, from a later release")
                fields, pcm = json.loads(metadata["voice"]), file.get_tensor("pcm")
            voice = Voice(fields["id"], "upload", fields["mode"], fields["language"], fields["created_at"])
            voice = replace(voice, owner=fields.get("owner"))
            clip = VoiceClip(voice.id, pcm, fields["sample_rate"], fields["text"], voice.language)
        except (SafetensorError, OSError, ValueError, LookupError, TypeError) as error:
            raise SetupError(f"it cannot be read: {error}") from error
        if path != self.get_path(voice.id):
            raise SetupError(f"it was renamed from {self.get_path(voice.id).name}")
        return voice, clip if len(pcm) else None

    def delete(self, name: str) -> None:
        self.get_path(name).unlink(missing_ok=True)
        self._sync_directory()

    def _sync_directory(self) -> None:
        descriptor = os.open(self.directory, os.O_RDONLY)
        try:
            os.fsync(descriptor)
        finally:
            os.close(descriptor)
