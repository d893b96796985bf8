"""The config section of Piper."""

import re
from pathlib import Path
from typing import Annotated, Any, Self

from pydantic import BeforeValidator, Field, model_validator

from gateway.config.base import PathSpec, TtsModuleConfig, expand_voice_names

_CATALOG_NAME = re.compile(r"(([a-z]{2,3})_[A-Z]{2})-([^/.]+)-(x_low|low|medium|high)")


def _get_hub_address(name: str) -> str | None:
    match = _CATALOG_NAME.fullmatch(name)
    return match and match.expand(r"hf://rhasspy/piper-voices/\2/\1/\3/\4/\g<0>.onnx")


def _expand_voices(value: Any) -> Any:
    return expand_voice_names(
        value, _get_hub_address, "a name in Piper's catalog, such as de_DE-thorsten-medium"
    )


class PiperConfig(TtsModuleConfig):
    has_background_threads = True

    voices: Annotated[
        dict[str, str],
        BeforeValidator(_expand_voices),
        PathSpec("file", sidecar_suffixes=(".json",)),
        Field(min_length=1),
    ]
    default_voice: str | None = None

    @model_validator(mode="after")
    def _check_default_voice(self) -> Self:
        if self.default_voice is not None and self.default_voice not in self.voices:
            raise ValueError(f"default_voice {self.default_voice!r} must be one of {list(self.voices)}")
        return self

    def get_voice_aliases(self) -> dict[str, str]:
        """A voice also has the name of its file, if that is a name in the catalog."""
        stems = {Path(path).stem: name for name, path in self.voices.items()}
        return {
            stem: name for stem, name in stems.items() if _CATALOG_NAME.fullmatch(stem)
        } | self.voice_aliases
