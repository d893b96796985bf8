"""The config section of a voice agent."""

from typing import Annotated, Any, Literal, Self

from pydantic import Field, PositiveFloat, PositiveInt, field_validator, model_validator

from gateway.config.base import SECRET, TEXT, ConfigSection, PathModuleConfig
from gateway.config.modules.remote import HttpUrl

_MANAGED_PARAMETERS = ("model", "messages", "stream", "tools", "n", "max_tokens", "max_completion_tokens")


class LlmConfig(ConfigSection):
    """A server with OpenAI's chat completions API."""

    url: HttpUrl
    model: Annotated[str, TEXT]
    api_key: Annotated[str | None, SECRET, Field(repr=False)] = None
    timeout_s: PositiveFloat = 30.0  # without a token
    max_tokens: PositiveInt = 1024
    max_tokens_field: Literal["max_tokens", "max_completion_tokens"] = "max_tokens"
    parameters: dict[str, str | int | float | bool | list[Any] | dict[str, Any]] = Field(default_factory=dict)

    @field_validator("parameters")
    @classmethod
    def _check_parameters(cls, parameters: dict[str, Any]) -> dict[str, Any]:
        if names := [name for name in _MANAGED_PARAMETERS if name in parameters]:
            raise ValueError(f"{names[0]!r} is set by the server; see the keys of the llm table")
        return parameters


class AgentConfig(PathModuleConfig):
    llm: LlmConfig
    instructions: str = ""
    stt: str | None = None  # None: the first module for the task
    tts: str | None = None
    voice: str | None = None
    history_characters: PositiveInt = 12_000  # of the latest items, which the language model receives
    speculation: bool = True

    @model_validator(mode="after")
    def _check_turn_model(self) -> Self:
        if "turn_model" in (self.model_extra or {}):
            raise ValueError("turn_model: belongs in the table of the speech-to-text module, which runs it")
        return self
