"""moshi-server's three module types that run a Python script."""

from typing import Annotated, Any

from pydantic import Field, NonNegativeInt, PositiveInt

from gateway.config.base import FILE, PathModuleConfig, PathSpec, TtsModuleConfig


class ScriptModuleConfig(PathModuleConfig):
    script: Annotated[str | None, FILE] = None
    py: Annotated[dict[str, Any], PathSpec("script_value")] = Field(default_factory=dict)


class PyConfig(ScriptModuleConfig, TtsModuleConfig):
    batch_size: PositiveInt
    text_tokenizer_file: Annotated[str, FILE]
    text_bos_token: NonNegativeInt


class PyBatchedAsrConfig(ScriptModuleConfig):
    batch_size: PositiveInt
    text_tokenizer_file: Annotated[str, FILE]
    asr_delay_in_tokens: NonNegativeInt


class PyPostConfig(ScriptModuleConfig):
    pass
