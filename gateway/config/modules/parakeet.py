"""The config section of Parakeet."""

from typing import Annotated, Literal

from gateway.config.base import OfflineSttModuleConfig, PathSpec

PARAKEET_FILES = ("config.json", "model.safetensors", "tokenizer.json")


class ParakeetConfig(OfflineSttModuleConfig):
    has_background_threads = True

    model: Annotated[str, PathSpec("model", PARAKEET_FILES)]
    dtype: Literal["auto", "int8", "bf16", "f16", "f32"] = "auto"
    languages: list[str] | None = None  # None: those of parakeet-tdt-0.6b-v3
    early_words: bool = True
    fallback: str | None = None  # the name of the Whisper module for languages that the model lacks

    @property
    def fallback_module_name(self) -> str | None:
        return self.fallback
