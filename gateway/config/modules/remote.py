"""The config section of a module that forwards its requests to a backend server."""

from typing import Annotated, Literal, Self
from urllib.parse import urlsplit

from pydantic import AfterValidator, Field, NonNegativeInt, PositiveFloat, model_validator

from gateway.config.base import SECRET, TEXT, CloningTtsModuleConfig, OfflineSttModuleConfig


def is_http_url(url: str) -> bool:
    """Return True for an HTTP or HTTPS URL with a host, and without a query or fragment."""
    try:
        parts = urlsplit(url)
        has_host = bool(parts.hostname) and parts.port != 0
    except ValueError:
        return False
    return parts.scheme in ("http", "https") and has_host and not (parts.query or parts.fragment)


def _check_url(url: str) -> str:
    if "$" not in url and not is_http_url(url):  # a URL with variables is checked once they are expanded
        raise ValueError("must be http://HOST:PORT or https://HOST, with an optional path")
    return url


HttpUrl = Annotated[str, AfterValidator(_check_url), TEXT]


class RemoteConfig(CloningTtsModuleConfig, OfflineSttModuleConfig):
    task: Literal["stt", "tts"]
    url: HttpUrl
    api_key: Annotated[str | None, SECRET, Field(repr=False)] = None
    dialect: Literal["openai", "fish"] = "openai"
    model: str | None = None
    languages: list[str] | None = None
    translation: bool | None = None  # None: detected from the backend and `model`
    cloning: bool = False
    parameters: dict[str, str | int | float | bool] = Field(default_factory=dict)
    timeout_s: PositiveFloat = 60.0
    retries: NonNegativeInt = 2

    @model_validator(mode="after")
    def _check_dialect(self) -> Self:
        if self.fallback and self.task == "stt":
            raise ValueError("fallback: applies only to task = 'tts'")
        if self.dialect == "fish" and self.task == "stt":
            raise ValueError("the fish dialect only speaks; task must be 'tts'")
        if self.dialect == "fish" and (untranscribed := sorted(self.voices.keys() - self.transcripts.keys())):
            raise ValueError(f"transcripts: the fish dialect needs one for the voice {untranscribed[0]!r}")
        if self.voices and not (self.cloning or self.dialect == "fish"):
            raise ValueError("voices: the backend must support voice cloning; if it does, set cloning = true")
        return self
