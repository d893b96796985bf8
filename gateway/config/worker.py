"""The top level of the config, and its `[limits]`, `[openai]`, `[wyoming]` and `[keys]` sections."""

import os
import re
from pathlib import Path
from typing import Annotated, Literal, Self

from pydantic import AfterValidator, Field, NonNegativeFloat, PositiveFloat, PositiveInt, model_validator

from gateway.config.base import SECRET, TEXT, ConfigSection, ModuleConfig
from gateway.config.cluster import ClusterConfig

MIB = 1 << 20

SpeechFormat = Literal["mp3", "opus", "aac", "flac", "wav", "pcm"]


class LimitsConfig(ConfigSection):
    upload_bytes: PositiveInt = 1024 * MIB
    upload_seconds: PositiveFloat = 6 * 3600
    spool_bytes: PositiveInt = 8192 * MIB
    message_bytes: PositiveInt = 16 * MIB
    speech_characters: PositiveInt = 4096
    http_lag_s: PositiveFloat = 120
    socket_lag_s: PositiveFloat = 20
    socket_contexts: PositiveInt = 8
    voices: PositiveInt = 1000
    idle_s: PositiveFloat = 120
    queue_s: NonNegativeFloat = 30
    max_load: PositiveFloat = 0.75
    step_timeout_s: PositiveFloat | None = None
    drain_s: NonNegativeFloat = 25


class OpenAiConfig(ConfigSection):
    """Settings of the routes under /v1."""

    default_format: SpeechFormat = "mp3"
    stream: bool = True
    normalize: bool = True
    model_aliases: dict[str, str] = Field(default_factory=dict)
    public: bool = False
    public_lists: bool = False


def parse_listen_address(address: str) -> tuple[str, int]:
    """Return the host and port of HOST:PORT, or raise ValueError."""
    match = re.fullmatch(r"(?:\[([0-9a-fA-F:.]+)\]|([\w.-]+)):([0-9]{1,5})", address)
    if not match or int(match[3]) > 65535:
        raise ValueError('must be HOST:PORT, such as "127.0.0.1:10300" or "[::]:10300"')
    return match[1] or match[2], int(match[3])


def _check_listen_address(address: str) -> str:
    parse_listen_address(address)
    return address


class WyomingConfig(ConfigSection):
    listen: Annotated[str, AfterValidator(_check_listen_address)] | None = None
    zeroconf: bool = False
    partials: bool = False
    languages: list[str] = Field(default_factory=lambda: ["en"])  # of a module that reports none

    @model_validator(mode="after")
    def _check_zeroconf(self) -> Self:
        if self.zeroconf and not self.listen:
            raise ValueError("zeroconf requires listen")
        return self


class ApiKeyConfig(ConfigSection):
    key: Annotated[str, SECRET]
    max_streams: PositiveInt | None = None
    modules: list[str] | None = None  # None: all


def _normalize_origin(origin: str) -> str:
    if not re.fullmatch(r"\*|[a-zA-Z][\w+.-]*://[^/\s*]+/?", origin):
        raise ValueError('must be SCHEME://HOST with an optional port and no path, or "*"')
    # Browsers send the Origin header in lowercase, without a default port or trailing slash.
    return re.sub(r"^(https://.*):443$|^(http://.*):80$", r"\1\2", origin.lower().rstrip("/"))


def _get_default_data_directory() -> str:
    return str(Path(os.environ.get("XDG_DATA_HOME") or "~/.local/share", "gateway"))


class WorkerConfig(ConfigSection):
    authorized_ids: Annotated[list[str], SECRET]
    keys: dict[str, ApiKeyConfig] = Field(default_factory=dict)
    cors_origins: list[Annotated[str, AfterValidator(_normalize_origin)]] = Field(default_factory=list)
    static_dir: Annotated[str | None, TEXT] = None
    log_dir: Annotated[str | None, TEXT] = None
    instance_name: Annotated[str, TEXT] = "gateway"
    data_dir: Annotated[str, TEXT] = Field(default_factory=_get_default_data_directory)
    limits: LimitsConfig = Field(default_factory=LimitsConfig)
    openai: OpenAiConfig = Field(default_factory=OpenAiConfig)
    wyoming: WyomingConfig = Field(default_factory=WyomingConfig)
    cluster: ClusterConfig = Field(default_factory=ClusterConfig)
    modules: dict[str, ModuleConfig] = Field(default_factory=dict)

    def get_api_keys(self) -> tuple[str, ...]:
        return (*self.authorized_ids, *(entry.key for entry in self.keys.values()))
