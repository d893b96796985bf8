"""The answer to `describe`."""

from collections.abc import Iterable
from importlib.metadata import version
from typing import Any

from wyoming.info import AsrModel, AsrProgram, Attribution, Info, TtsProgram, TtsVoice

from gateway.services.container import Services
from gateway.supervisor.module_handle import ModuleHandle
from gateway.text.language import get_language_code

PROGRAM_NAME = "gateway"


async def build_info(services: Services) -> Info:
    """Home Assistant uses only the first program of each kind, so one lists the entries of all modules."""
    for module in services.models.list_modules():
        await module.load_capabilities()
        if module.state == "loading":  # a client would keep an incomplete list
            module.require_ready()
    default_languages = services.config.wyoming.languages
    models = [
        AsrModel(
            **_describe_artifact(module.name, module),
            languages=_get_codes(module.capabilities.languages or default_languages),
        )
        for module in services.models.list_modules("stt")
    ]
    voices, info = await _list_voices(services), Info()
    program = _describe_artifact(PROGRAM_NAME, None)
    if models:
        info.asr.append(AsrProgram(**program, models=models, supports_transcript_streaming=True))
    if voices:
        info.tts.append(TtsProgram(**program, voices=voices, supports_synthesize_streaming=True))
    return info


async def _list_voices(services: Services) -> list[TtsVoice]:
    """A module without named voices is listed under its own name, which selects its default voice."""
    voices: dict[str, TtsVoice] = {}
    for module in services.models.list_modules("tts"):
        registry, capabilities = services.voices.registries[module], module.capabilities
        await registry.uploads.sync_all_voices()
        module_languages = capabilities.languages or services.config.wyoming.languages
        languages_by_name = {voice.id: voice.language for voice in registry.list_voices()}
        for name, language in (languages_by_name or {module.name: None}).items():
            languages = _get_codes([language] if language else module_languages)
            voices.setdefault(name, TtsVoice(**_describe_artifact(name, module), languages=languages))
    return list(voices.values())


def _describe_artifact(name: str, module: ModuleHandle | None) -> dict[str, Any]:
    return {
        "name": name,
        "description": f"{name} ({module.config.type})" if module else name,  # Home Assistant shows it
        "attribution": Attribution(module.config.type if module else name, url=""),
        "installed": True,
        "version": None if module else version("gateway"),
    }


def _get_codes(languages: Iterable[str]) -> list[str]:
    """Omit regions: Home Assistant would offer the voices of "en" or of "en-US", but not both."""
    return list(dict.fromkeys(map(get_language_code, languages)))
