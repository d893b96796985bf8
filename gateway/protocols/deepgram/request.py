"""A validated request to /v1/listen, with its module selected."""

import hashlib
import re
import uuid
from dataclasses import replace
from datetime import UTC, datetime
from typing import Any

from starlette.datastructures import QueryParams

from gateway.config.base import OfflineSttModuleConfig
from gateway.errors import BadInput, UnknownModelError
from gateway.protocols.deepgram.options import ListenOptions
from gateway.services.model_registry import ModelRegistry, select_capable_module
from gateway.streams import StreamOptions
from gateway.supervisor.module_handle import ModuleHandle
from gateway.supervisor.option_validation import resolve_options
from gateway.text.inverse_normalization import NUMBER_LANGUAGES
from gateway.text.language import get_language_code, match_language

_DEEPGRAM_MODEL_PATTERN = re.compile(
    r"(nova|enhanced|base|whisper)(-.*)?|general|meeting|phonecall|finance|conversationalai|voicemail|video"
    r"|custom",
    re.IGNORECASE,
)


class ListenRequest:
    @classmethod
    async def parse_query(cls, models: ModelRegistry, query: QueryParams) -> ListenRequest:
        """Raise `GatewayError` for an invalid query, or for a module that is not ready."""
        options = ListenOptions.parse_query(query)
        stream_options = StreamOptions(
            language=None if options.detects_language else options.language,
            languages=options.get_language_candidates(),
            keywords=options.get_keywords(),
            silence_prefix=True,
        )
        module = await select_capable_module(_find_modules(models, options.model), stream_options)
        return cls(module, options, stream_options)

    def __init__(self, module: ModuleHandle, options: ListenOptions, stream_options: StreamOptions) -> None:
        self.id = str(uuid.uuid4())
        self.module, self.options = module, options
        self.raw_format = options.get_raw_format()
        self.audio_hash = hashlib.sha256()
        self._created = datetime.now(UTC).isoformat(timespec="milliseconds").replace("+00:00", "Z")
        module.require_ready()
        if not (options.language or options.detects_language):
            stream_options = replace(stream_options, language=_get_default_language(module))
        self.stream_options = resolve_options(stream_options, module.capabilities)
        self.model_id = str(uuid.uuid5(uuid.NAMESPACE_OID, module.name))
        self.model_info = {"name": module.name, "version": "", "arch": module.config.type}
        self.validate_numerals(options)

    @property
    def language(self) -> str | None:
        """The code of the audio's language, if that is known in advance."""
        supported = self.module.capabilities.languages or ()
        language = self.stream_options.language or (supported[0] if len(supported) == 1 else None)
        return language and get_language_code(language)

    def validate_numerals(self, options: ListenOptions) -> None:
        if options.numerals and self.language not in (None, *NUMBER_LANGUAGES):
            raise BadInput(f"numerals: is supported for {', '.join(NUMBER_LANGUAGES)}", "numerals")

    def build_metadata(self, duration: float, channel_count: int) -> dict[str, Any]:
        return {
            "transaction_key": "deprecated",
            "request_id": self.id,
            "sha256": self.audio_hash.hexdigest(),
            "created": self._created,
            "duration": round(duration, 3),
            "channels": channel_count,
            "models": [self.model_id],
            "model_info": {self.model_id: self.model_info},
            **self.options.get_extra_metadata(),
        }


def _find_modules(models: ModelRegistry, name: str | None) -> list[ModuleHandle]:
    """A module's name or an alias takes precedence over a name of Deepgram's."""
    try:
        return models.find_modules("stt", name)
    except UnknownModelError:
        if not _DEEPGRAM_MODEL_PATTERN.fullmatch(name or ""):
            raise
        return models.find_modules("stt", None)


def _get_default_language(module: ModuleHandle) -> str | None:
    """Deepgram's clients omit `language` for English. A language in the module's config replaces that."""
    if isinstance(module.config, OfflineSttModuleConfig) and module.config.language:
        return module.config.language
    return match_language("en", module.capabilities.languages or ["en"])
