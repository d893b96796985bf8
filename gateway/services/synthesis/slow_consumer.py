"""Releases the slot of a client that reads audio more slowly than real time."""

import asyncio
import time
from collections.abc import Iterator
from contextlib import contextmanager

from gateway.errors import SlowConsumerError
from gateway.supervisor.client_stream import ClientStream


class SlowConsumerGuard:
    """Lag is the time spent blocked on the client, minus the duration of the audio that it has read.

    The amount of unsent audio is no measure, since an engine may be far faster than real time.
    Reading ahead of real time earns a credit of at most `max_lag_seconds`.
    """

    def __init__(self, stream: ClientStream, max_lag_seconds: float) -> None:
        self._stream = stream
        self._max_lag_seconds = self._budget_seconds = max_lag_seconds
        self._error: SlowConsumerError | None = None

    @contextmanager
    def measure_write(self, audio_seconds: float) -> Iterator[None]:
        start_time = time.monotonic()
        timer = asyncio.get_running_loop().call_later(self._budget_seconds, self._close_stream)
        try:
            yield
        finally:
            timer.cancel()
        if self._error:
            raise self._error
        budget_seconds = self._budget_seconds + audio_seconds - (time.monotonic() - start_time)
        self._budget_seconds = min(budget_seconds, 2 * self._max_lag_seconds)

    def _close_stream(self) -> None:
        self._error = SlowConsumerError(
            f"the client fell over {self._max_lag_seconds:g} s behind in reading the audio"
        )
        self._stream.close(self._error)
