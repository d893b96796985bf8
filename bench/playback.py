"""A listener that plays synthesized audio as it arrives."""

import asyncio
import math
import time
from collections.abc import AsyncIterator
from typing import NamedTuple

MAX_GAP_SECONDS = 0.16


class Playback(NamedTuple):
    first_audio_seconds: float
    max_gap_seconds: float  # during which the listener had no audio to play
    end_time: float  # of `time.perf_counter`

    async def wait_until_played(self) -> None:
        await asyncio.sleep(self.end_time - time.perf_counter())


async def receive_speech(chunk_durations: AsyncIterator[float]) -> Playback:
    start_time, first_audio_seconds, max_gap_seconds, end_time = time.perf_counter(), math.inf, 0.0, 0.0
    async for seconds in chunk_durations:
        now = time.perf_counter()
        if end_time:
            max_gap_seconds = max(max_gap_seconds, now - end_time)
        else:
            first_audio_seconds = now - start_time
        end_time = max(end_time, now) + seconds
    return Playback(first_audio_seconds, max_gap_seconds, end_time)
