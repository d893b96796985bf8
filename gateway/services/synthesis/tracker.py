"""Limits the requests of one module that are waiting for their first audio, and counts outcomes."""

import asyncio
import math
from collections import Counter
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from dataclasses import dataclass, field

from gateway.errors import OverloadedError


@dataclass
class RequestTracker:
    max_pending: float = math.inf
    first_audio_seconds: float = math.inf
    pending_count: int = 0  # requests without audio yet, with or without a slot
    outcomes: Counter[str] = field(default_factory=Counter)  # by their names in /health

    @asynccontextmanager
    async def track_pending(self) -> AsyncIterator[None]:
        """Enclose the work up to a request's first audio. Raise `OverloadedError` at either limit."""
        if self.pending_count >= self.max_pending:
            self.outcomes["rejected_pending"] += 1
            raise OverloadedError("too many requests are waiting for their first audio")
        self.outcomes["submitted"] += 1
        self.pending_count += 1
        timeout_seconds = self.first_audio_seconds
        try:
            async with asyncio.timeout(timeout_seconds if timeout_seconds < math.inf else None):
                yield
        except TimeoutError:
            self.outcomes["rejected_deadline"] += 1
            raise OverloadedError(f"no audio was ready within {timeout_seconds:g} s") from None
        finally:
            self.pending_count -= 1
