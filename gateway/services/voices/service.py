"""Voice operations that span modules: selecting a module by voice, listing, uploading and deleting."""

import asyncio
from typing import IO

from gateway.errors import BadInput, UnknownVoiceError
from gateway.services.model_registry import ModelRegistry, select_capable_module
from gateway.services.voices.registry import VoiceRegistry
from gateway.services.voices.voice import Voice, VoiceMetadata, load_voice_clip
from gateway.streams import StreamOptions
from gateway.supervisor.module_handle import ModuleHandle


class VoiceService:
    def __init__(self, models: ModelRegistry) -> None:
        self.registries: dict[ModuleHandle, VoiceRegistry] = {}
        self._models = models

    async def select_module(
        self, model: str | None, voice: str | None, language: str | None = None
    ) -> ModuleHandle:
        """Clients list the voices of all modules and then send a stock `model`, so `voice` may decide."""
        return await self.select_among(self._models.find_modules("tts", model), voice, language)

    async def select_among(
        self, modules: list[ModuleHandle], voice: str | None, language: str | None
    ) -> ModuleHandle:
        """Return the first that has `voice` and `language`. If none does, its error names what is missing."""
        await modules[0].load_capabilities()
        if len(modules) == 1:
            return modules[0]
        is_found = self.registries[modules[0]].is_default_name(voice)
        for module in modules:
            if not is_found:  # a module that loads on demand starts only if it may be needed
                await module.load_capabilities()
            await self.registries[module].sync_voice(voice)
            is_found |= self.registries[module].has_voice(voice)
        candidates = [module for module in modules if self.registries[module].has_voice(voice)] or [
            module
            for module in modules
            # The voices of a module that is loading are not known yet.
            if module.state == "loading" or self.registries[module].accepts_voice(voice)
        ]
        if not candidates:
            return max(
                modules, key=lambda module: bool(self.registries[module].find_close_matches(voice or ""))
            )
        return await select_capable_module(candidates, StreamOptions(language=language))

    async def validate_voice(self, module: ModuleHandle, voice: str | None) -> None:
        registry = self.registries[module]
        await registry.sync_voice(voice)
        registry.resolve_voice(voice)

    async def list_voices(self, model: str | None) -> list[tuple[ModuleHandle, Voice]]:
        modules = await self._sync_modules(model)
        return [(module, voice) for module in modules for voice in self.registries[module].list_voices()]

    async def upload_voice(
        self, model: str | None, metadata: VoiceMetadata, file: IO[bytes] | None, may_replace: bool
    ) -> tuple[ModuleHandle, Voice]:
        """Add the voice to the first module that matches `model` and supports cloning."""
        modules = await self._sync_modules(model)
        module = next((module for module in modules if module.capabilities.cloning), modules[0])
        uploads = self.registries[module].uploads
        uploads.validate_upload(metadata.voice_id, may_replace)
        if metadata.mode == "named":
            raise BadInput("mode: a named voice is part of a model, and cannot be uploaded", "mode")
        voice, clip = await asyncio.to_thread(load_voice_clip, metadata, file, "upload")
        await uploads.add_voice(voice, clip, may_replace)
        return module, voice

    async def delete_voice(self, model: str | None, name: str) -> None:
        candidates = [self.registries[module].uploads for module in await self._sync_modules(model)]
        owners = [uploads for uploads in candidates if name in uploads.voices]
        if len(owners) > 1:
            raise BadInput("model: is required, since several modules have a voice of this name", "model")
        if owners:
            await owners[0].delete_voice(name)
        elif any(name in uploads.reserved_names for uploads in candidates):
            raise BadInput("this voice comes from the model or the config, and cannot be deleted", "voice_id")
        else:
            raise UnknownVoiceError(f"no voice is named {name[:200]!r}", "voice_id")

    async def _sync_modules(self, model: str | None) -> list[ModuleHandle]:
        """Return the modules that match `model`. One that is down does not hide the others' voices."""
        modules = self._models.find_modules("tts", model)
        for module in modules:
            # Another replica may have changed the uploads, which only a running engine reads.
            if module.state == "loading" or (
                module.state in ("standby", "starting")
                and (module.capabilities.cloning or not module.has_loaded)
            ):
                await module.wait_until_ready()
            await self.registries[module].uploads.sync_all_voices()
        return modules
