"""The limit on concurrent streams of each API key, and its usage metrics."""

from contextvars import ContextVar

from gateway.errors import TooManyStreamsError
from gateway.supervisor.metrics import Metrics

UNNAMED_KEY_NAME = "unnamed"  # shared by the keys in `authorized_ids`


class ApiKeyQuota:
    def __init__(self, name: str, metrics: Metrics) -> None:
        self.name = name
        self.max_streams: int | None = None
        self._stream_count = 0  # open, or waiting for a slot
        self._streams_gauge = metrics.key_streams.labels(name)
        self._rejected_counter = metrics.key_rejected.labels(name)
        self._audio_counter = metrics.key_audio_seconds.labels(name)

    @property
    def is_exhausted(self) -> bool:
        return self.max_streams is not None and self._stream_count >= self.max_streams

    def acquire(self) -> None:
        if self.is_exhausted:
            self._rejected_counter.inc()
            raise TooManyStreamsError(f"API key {self.name!r} reached max_streams={self.max_streams}")
        self._stream_count += 1
        self._streams_gauge.inc()

    def release(self, audio_seconds: float) -> None:
        self._stream_count -= 1
        self._streams_gauge.dec()
        self.record_audio(audio_seconds)

    def record_audio(self, seconds: float) -> None:
        self._audio_counter.inc(seconds)


# Set by the authentication middleware, and inherited by every task of the request. None without a valid key.
current_quota: ContextVar[ApiKeyQuota | None] = ContextVar("quota", default=None)


def get_current_key_name() -> str | None:
    return quota.name if (quota := current_quota.get()) else None
