"""The `[cluster]` section, for a worker that is one of several replicas."""

from typing import Annotated, Self
from urllib.parse import urlsplit

from pydantic import Field, NonNegativeFloat, model_validator

from gateway.config.base import SECRET, ConfigSection


def check_redis_url(url: str) -> None:
    """Raise ValueError if `url` is invalid. The message omits `url`, which may contain a password."""
    try:
        parts = urlsplit(url)
        _ = parts.port  # raises ValueError unless the port is a number
    except ValueError:
        pass
    else:
        database = parts.path.strip("/") or "0"
        if parts.scheme in ("redis", "rediss") and parts.hostname and database.isdecimal():
            if not parts.fragment:
                return
        elif parts.scheme == "unix" and parts.path:
            return
    raise ValueError(
        "redis_url must be redis://[USER:PASSWORD@]HOST[:PORT][/DB], rediss://... or unix://PATH,"
        " with the password percent-encoded"
    )


class ClusterConfig(ConfigSection):
    redis_url: Annotated[str | None, SECRET] = None
    namespace: Annotated[str, Field(pattern=r"^[\w.-]+$")] = "gateway"
    notice_s: NonNegativeFloat = 0  # after SIGTERM, the worker reports unready but admits requests

    @model_validator(mode="after")
    def _check_redis_url(self) -> Self:
        if self.redis_url is not None and not self.redis_url.startswith("$"):
            if "$" in self.redis_url:
                raise ValueError(
                    "redis_url takes a $VARIABLE only as its whole value; write a plain $ as %24"
                )
            check_redis_url(self.redis_url)
        return self
