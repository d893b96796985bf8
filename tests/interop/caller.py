"""The caller of the framework scripts: it asks, interrupts the answer, and asks again."""

import asyncio
import sys
import time
from pathlib import Path

SAMPLE_RATE, CHUNK_BYTES = 24_000, 960
_PLAYBACK_SECONDS = (2.0, 5.0, 3.0)  # after the first audio of each answer


class Caller:
    """The script's arguments are the example from the docs, and then a PCM file for each turn."""

    def __init__(self):
        self.example_globals = {}
        exec(sys.argv[1], self.example_globals)
        self._first_audio_time = None

    def record_audio(self):
        self._first_audio_time = self._first_audio_time or time.monotonic()

    async def iter_chunks(self):
        """Yield 20 ms of the microphone at a time, in real time."""
        deadline = time.monotonic()
        for chunk in self._iter_script():
            yield chunk
            await asyncio.sleep((deadline := deadline + 0.02) - time.monotonic())

    def _iter_script(self):
        for path, playback_seconds in zip(sys.argv[2:], _PLAYBACK_SECONDS, strict=True):
            pcm = bytes(50 * CHUNK_BYTES) + Path(path).read_bytes()
            yield from (pcm[start : start + CHUNK_BYTES] for start in range(0, len(pcm), CHUNK_BYTES))
            self._first_audio_time, timeout_time = None, time.monotonic() + 60
            while time.monotonic() < (self._first_audio_time or timeout_time) + playback_seconds:
                assert time.monotonic() < timeout_time, "no answer"
                yield bytes(CHUNK_BYTES)
