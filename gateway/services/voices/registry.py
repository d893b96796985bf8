"""The voices of one module from all sources, and the resolution of their names."""

import asyncio
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, replace
from difflib import get_close_matches
from http import HTTPStatus
from pathlib import Path

from gateway.config.base import TtsModuleConfig
from gateway.errors import BadInput, GatewayError, SetupError, UnavailableError
from gateway.services.voices.config_sources import ConfiguredVoices, read_configured_voices
from gateway.services.voices.lexicon import read_pronunciations
from gateway.services.voices.uploaded_voices import UploadedVoices
from gateway.services.voices.voice import PLAIN_VOICE, Voice
from gateway.streams import AddVoice, VoiceClip, parse_voice_mix
from gateway.supervisor.module_handle import ModuleHandle
from gateway.text.frontend import Pronunciations
from gateway.text.language import get_language_code, get_language_name, match_language

# They select the default voice, since several OpenAI clients offer no other names.
_STOCK_VOICES = {
    *("alloy", "ash", "ballad", "cedar", "coral", "echo", "fable"),
    *("marin", "nova", "onyx", "sage", "shimmer", "verse", PLAIN_VOICE),
}


@dataclass(frozen=True, slots=True)
class ResolvedVoice:
    name: str | None  # for `StreamOptions.voice`
    language: str | None


class VoiceRegistry:
    def __init__(self, module: ModuleHandle, data_directory: Path) -> None:
        self.uploads = UploadedVoices(module, data_directory)
        self.pronunciations = Pronunciations({})
        self._module = module
        self._aliases = (
            module.config.get_voice_aliases() if isinstance(module.config, TtsModuleConfig) else {}
        )
        self._static_voices: dict[str, Voice] = {}  # from the model and the config
        self._configured_voices: ConfiguredVoices | None = None

    def list_voices(self) -> list[Voice]:
        return list((self._static_voices | self.uploads.voices).values())

    def has_voice(self, name: str | None) -> bool:
        """Return True if `name` is exactly that of a voice or an alias."""
        return self._get_voice(name) is not None or name in self._aliases

    def accepts_voice(self, name: str | None) -> bool:
        """Return True if `resolve_voice` would succeed."""
        if not name or self._engine_validates_names:
            return True
        is_mix = self._module.capabilities.voice_mixing and parse_voice_mix(name)
        return bool(is_mix) or self._match_name(name) is not None or name.lower() in _STOCK_VOICES

    def resolve_voice(
        self, name: str | None, language: str | None = None, *, forward_stock_names: bool = False
    ) -> ResolvedVoice:
        """Call `sync_voice` first. Raise `BadInput` if `name` is unknown, or cannot speak `language`.

        With `forward_stock_names`, an engine that validates names itself also gets OpenAI's stock names.
        """
        capabilities = self._module.capabilities
        default_name = self._select_default_voice(language)
        if not name:
            engine_name = default_name
        elif mix := self._resolve_mix(name):
            return mix
        elif (engine_name := self._match_name(name)) is not None:
            if (voice := self._get_voice(engine_name)) and voice.mode == "plain":
                engine_name = default_name
        elif name.lower() in _STOCK_VOICES and not (forward_stock_names and self._engine_validates_names):
            engine_name = default_name
        elif self._engine_validates_names:
            engine_name = name
        else:
            raise self._build_unknown_voice_error(name)
        voices = map(self._get_voice, (name, engine_name))
        voice_language = next((voice.language for voice in voices if voice and voice.language), None)
        is_restricted = capabilities.phonemes and not capabilities.cross_lingual_voices
        if is_restricted and language and voice_language and not match_language(language, [voice_language]):
            raise BadInput(
                f"the voice {engine_name!r} speaks {get_language_name(get_language_code(voice_language))}, "
                f"and language is {language[:40]!r}",
                "language",
            )
        return ResolvedVoice(engine_name, voice_language)

    def find_close_matches(self, name: str) -> list[str]:
        return get_close_matches(name[:200], [voice.id for voice in self.list_voices()], 3)

    def is_default_name(self, name: str | None) -> bool:
        """Return True if `name` leaves the choice of the voice to the server."""
        return not name or (name.lower() in _STOCK_VOICES and self._match_name(name) is None)

    def _select_default_voice(self, language: str | None) -> str | None:
        """Prefer a built-in voice of `language`, and of its region, to a default voice of another one."""
        default_name = self._module.capabilities.default_voice
        default_voice = self._get_voice(default_name)
        if not (language and default_voice and default_voice.language):
            return default_name
        tag = language.lower().replace("_", "-")
        candidates = [
            voice
            for voice in (default_voice, *self._static_voices.values())
            if voice.source == "model" and voice.language and match_language(language, [voice.language])
        ]
        best = max(candidates, key=lambda voice: str(voice.language).lower() == tag, default=default_voice)
        return best.id if default_voice.source == "model" else default_name

    def _resolve_mix(self, name: str) -> ResolvedVoice | None:
        is_mixable = self._module.capabilities.voice_mixing and not self._get_voice(name)
        if not (terms := parse_voice_mix(self._aliases.get(name, name)) if is_mixable else None):
            return None
        mix, languages = "", []
        for part, weight in terms:
            if not (voice := self._get_voice(self._match_name(part))):
                raise self._build_unknown_voice_error(part)
            mix += f"{'+' if weight > 0 else '-'}{voice.id}({max(abs(weight), 1e-9):.9f})"
            languages.append(voice.language)
        return ResolvedVoice(mix.removeprefix("+"), languages[0])

    async def sync_voice(self, name: str | None) -> None:
        """Apply other workers' changes to the uploads that `name` may resolve to."""
        names = [name, self._aliases.get(name or ""), self._aliases.get("*")]
        await self.uploads.sync_voices(filter(None, names))

    async def validate_config(self) -> None:
        """Raise `SetupError` for an invalid voice file. This needs no engine."""
        with self._wrap_setup_errors():
            await self._read_config()

    async def load_voices(self) -> None:
        """Run after each load of the engine, which then has only its built-in voices."""
        capabilities = self._module.capabilities
        languages = capabilities.voices or dict.fromkeys(filter(None, [capabilities.default_voice]))
        voices = {name: Voice(name, "model", language=language) for name, language in languages.items()}
        with self._wrap_setup_errors():
            configured_voices = await self._read_config()
            if self.pronunciations.has_phonemes and not capabilities.phonemes:
                raise SetupError("lexicon: this model does not take phonemes; use respellings")
            for model_clip in configured_voices.model_clips:
                await self._add_model_clip(model_clip)
                voices.setdefault(model_clip.name, Voice(model_clip.name, "model"))
            for voice, clip in configured_voices.entries:
                if voice.mode == "named":
                    voice = self._merge_named_voice(voice, voices.get(voice.id))
                elif clip:
                    await self._add_config_clip(clip)
                voices[voice.id] = voice
            self._static_voices = voices
            await self.uploads.load_voices(voices)
        self._validate_references()

    @property
    def _engine_validates_names(self) -> bool:
        return self._module.capabilities.voices is None

    def _get_voice(self, name: str | None) -> Voice | None:
        return self._static_voices.get(name) or self.uploads.voices.get(name) if name else None

    def _match_name(self, name: str) -> str | None:
        """Try the exact name, an alias, a unique case-insensitive match, and the alias `*`."""
        if self._get_voice(name):
            return name
        if name in self._aliases:
            return self._aliases[name]
        folded_name = name.casefold()
        matches = [voice.id for voice in self.list_voices() if voice.id.casefold() == folded_name]
        return matches[0] if len(matches) == 1 else self._aliases.get("*")

    def _build_unknown_voice_error(self, name: str) -> BadInput:
        names = [voice.id for voice in self.list_voices()]
        if close_matches := self.find_close_matches(name):
            hint = f"close matches: {', '.join(close_matches)}"
        else:
            hint = f"voices include: {', '.join(names[:10])}"
        return BadInput(f"unknown voice {name[:200]!r}; {hint}", "voice")

    async def _read_config(self) -> ConfiguredVoices:
        if self._configured_voices is None:
            self.pronunciations = await asyncio.to_thread(read_pronunciations, self._module.config)
            self._configured_voices = await asyncio.to_thread(read_configured_voices, self._module.config)
        return self._configured_voices

    async def _add_model_clip(self, clip: VoiceClip) -> None:
        try:
            await self._module.call_engine(AddVoice(clip))
        except GatewayError as error:
            message = f"voices.{clip.name}: {error.message}"
            is_backend_failure = error.status >= HTTPStatus.BAD_GATEWAY
            raise (UnavailableError(message) if is_backend_failure else SetupError(message)) from error

    async def _add_config_clip(self, clip: VoiceClip) -> None:
        if not self._module.capabilities.cloning:
            raise SetupError(f"voice {clip.name!r} is a clip, but this model cannot clone voices")
        try:
            await self._module.call_engine(AddVoice(clip))
        except GatewayError as error:
            raise SetupError(f"voice {clip.name!r}: {error.message}") from error

    def _merge_named_voice(self, voice: Voice, model_voice: Voice | None) -> Voice:
        if model_voice:
            return replace(voice, language=voice.language or model_voice.language)
        if not self._engine_validates_names:
            raise SetupError(f"voice {voice.id!r} is `named`, but the model has none of that name")
        return voice

    def _validate_references(self) -> None:
        references = {"default_voice": self._module.capabilities.default_voice}
        references |= {f"voice_aliases.{alias}": name for alias, name in self._aliases.items()}
        for key, name in references.items():
            if (
                name
                and not self._engine_validates_names
                and not (self._get_voice(name) or self._is_valid_mix(name))
            ):
                raise SetupError(f"modules.{self._module.name}.{key}: no voice is named {name!r}")

    def _is_valid_mix(self, name: str) -> bool:
        with suppress(BadInput):
            return bool(self._resolve_mix(name))
        return False

    @contextmanager
    def _wrap_setup_errors(self) -> Iterator[None]:
        prefix = f"modules.{self._module.name}"
        try:
            yield
        except SetupError as error:
            raise SetupError(f"{prefix}: {error}") from error
        except OSError as error:
            raise SetupError(f"{prefix}: {error.filename}: {error.strerror}") from error
