"""The uploaded voices of one module, kept consistent between the disk and the engine.

The disk is the source of truth, since several workers may share one `data_dir`.
"""

import asyncio
import logging
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import replace
from pathlib import Path
from urllib.parse import unquote

from gateway.errors import (
    BadInput,
    GatewayError,
    OverloadedError,
    SetupError,
    UnavailableError,
    UnknownVoiceError,
    VoiceExistsError,
)
from gateway.services.voices.ownership import get_current_owner, require_ownership
from gateway.services.voices.store import FileFingerprint, VoiceStore
from gateway.services.voices.voice import PLAIN_VOICE, UPLOAD_NAME_PATTERN, Voice
from gateway.streams import AddVoice, RemoveVoice, VoiceClip
from gateway.supervisor.module_handle import ModuleHandle

log = logging.getLogger(__name__)


class UploadedVoices:
    def __init__(self, module: ModuleHandle, data_directory: Path) -> None:
        self.voices: dict[str, Voice] = {}
        self.reserved_names = {PLAIN_VOICE}  # with those of the model and the config
        self.upload_count = 0  # accepted by this worker since it started
        self._module = module
        self._store = VoiceStore(data_directory, module.name)
        self._fingerprints: dict[Path, FileFingerprint] = {}  # of the files when they were last read
        self._lock = asyncio.Lock()

    async def load_voices(self, reserved_names: Iterable[str]) -> None:
        """Add the stored voices to an engine that has just loaded."""
        async with self._lock:
            self.voices, self._fingerprints = {}, {}
            self.reserved_names = {PLAIN_VOICE, *reserved_names}
            if self._module.capabilities.cloning:
                for path in await asyncio.to_thread(self._store.scan_directory):
                    with suppress(OverloadedError, UnavailableError):
                        await self._sync_voice_file(path)

    def validate_upload(self, name: str, may_replace: bool) -> None:
        module = self._module
        module.require_ready()
        if not module.capabilities.cloning:
            raise BadInput(f"model {module.name} ({module.module_type.name}) cannot clone voices", "model")
        if not UPLOAD_NAME_PATTERN.fullmatch(name) or name.lower() == PLAIN_VOICE:
            rule = "1 to 64 ASCII letters, digits and `_.-`, starting with a letter or digit, and not `plain`"
            raise BadInput(f"voice_id: must be {rule}", "voice_id")
        if name in self.reserved_names:
            raise VoiceExistsError(
                f"voice {name!r} comes from the model or the config; pick another name", "voice_id"
            )
        if self._store.get_fingerprint(self._store.get_path(name)):
            if not may_replace:
                raise VoiceExistsError(
                    f"voice {name!r} exists; send replace=true to overwrite it", "voice_id"
                )
            require_ownership(name, self.voices.get(name))
        if name not in self.voices and len(self.voices) >= module.limits.voices:
            raise BadInput(f"this model has reached the limit of {module.limits.voices} uploaded voices")

    async def add_voice(self, voice: Voice, clip: VoiceClip | None, may_replace: bool) -> None:
        """The engine gets the clip first, so that one which it rejects is never stored."""
        path, voice = self._store.get_path(voice.id), replace(voice, owner=get_current_owner())
        async with self._lock:
            await self._sync_voice_file(path)  # another worker may have given the name a new owner
            self.validate_upload(voice.id, may_replace)
            may_replace &= path in self._fingerprints  # so that it cannot overwrite a concurrent first upload
            await self._register_voice(voice, clip)
            try:
                with self._wrap_write_errors():
                    fingerprint = await asyncio.to_thread(self._store.write, voice, clip, may_replace)
            except GatewayError:
                self._fingerprints.pop(path, None)
                await self._unregister_voice(voice.id)
                await self._sync_voice_file(path)  # restores the stored voice, if there is one
                raise
            self.voices[voice.id], self._fingerprints[path] = voice, fingerprint
            self.upload_count += 1

    async def delete_voice(self, name: str) -> None:
        async with self._lock:
            self._module.require_ready()
            await self._sync_voice_file(self._store.get_path(name))
            if name not in self.voices:
                raise UnknownVoiceError(f"no voice is named {name!r}", "voice_id")
            require_ownership(name, self.voices[name])
            with self._wrap_write_errors():
                await asyncio.to_thread(self._store.delete, name)
            await self._sync_voice_file(self._store.get_path(name))

    async def sync_voices(self, names: Iterable[str]) -> None:
        """Reload each of `names` whose file in `data_dir` changed. Takes no lock if none did."""
        if self._can_sync:
            paths = map(self._store.get_path, filter(UPLOAD_NAME_PATTERN.fullmatch, names))
            await self._sync_changed_files({path: self._store.get_fingerprint(path) for path in paths})

    async def sync_all_voices(self) -> None:
        if self._can_sync:
            fingerprints = await asyncio.to_thread(self._store.scan_directory)
            await self._sync_changed_files(dict.fromkeys(self._fingerprints) | fingerprints)

    @property
    def _can_sync(self) -> bool:
        return self._module.state == "ready" and self._module.capabilities.cloning

    async def _sync_changed_files(self, fingerprints: Mapping[Path, FileFingerprint | None]) -> None:
        for path, fingerprint in fingerprints.items():
            if fingerprint != self._fingerprints.get(path):
                async with self._lock:
                    await self._sync_voice_file(path)

    async def _sync_voice_file(self, path: Path) -> None:
        """Update the engine and `voices` from one file. An invalid file is skipped, and not modified."""
        fingerprint = self._store.get_fingerprint(path)
        if fingerprint == self._fingerprints.get(path):
            return
        if fingerprint is None:
            del self._fingerprints[path]
            if (name := unquote(path.stem)) in self.voices:
                await self._unregister_voice(name)
            return
        try:
            voice, clip = await asyncio.to_thread(self._store.read, path)
            if voice.id in self.reserved_names:
                raise SetupError("the model or the config has a voice of that name")
            await self._register_voice(voice, clip)
            self.voices[voice.id] = voice
        except OverloadedError, UnavailableError:
            raise  # the next request retries
        except (SetupError, GatewayError) as error:
            log.warning("%s is skipped: %s", path, error)
        self._fingerprints[path] = fingerprint

    async def _register_voice(self, voice: Voice, clip: VoiceClip | None) -> None:
        if clip:
            await self._module.call_engine(AddVoice(clip))
        elif voice.id in self.voices:  # a plain voice replaces a clip
            await self._module.call_engine(RemoveVoice(voice.id))

    async def _unregister_voice(self, name: str) -> None:
        self.voices.pop(name, None)
        # The name no longer resolves, so a failure here only leaves the encoding in the engine's memory.
        with suppress(OverloadedError, UnavailableError):
            await self._module.call_engine(RemoveVoice(name))

    @contextmanager
    def _wrap_write_errors(self) -> Iterator[None]:
        try:
            yield
        except OSError as error:
            log.error("data_dir: cannot write to %s: %s", self._store.directory, error.strerror)
            raise GatewayError(f"the server's data_dir cannot be written: {error.strerror}") from error
