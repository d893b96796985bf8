"""Traffic of a second API key that saturates the default config."""

import asyncio
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import asynccontextmanager, suppress
from dataclasses import dataclass
from typing import Never

import numpy as np

from gateway.bundled import CONFIGS_DIRECTORY
from gateway.cli.loadgen.workloads import SENTENCES
from gateway.client import Busy, Client
from gateway.streams import FRAME_SAMPLES, FRAME_SECONDS, SAMPLE_RATE, Pcm
from gateway.utils.asyncio_utils import open_task_scope, run_until_first_complete
from testing import kyutai
from testing.worker import Worker

OTHER_KEY = "other-key-5e02"
TWO_KEY_CONFIG = f'keys.other.key = "{OTHER_KEY}"\n' + (CONFIGS_DIRECTORY / "default.toml").read_text()
_RAMP_UP_SECONDS = 4
_RETRY_SECONDS = 1
_SHORT_FILE_SECONDS = 5


@dataclass(frozen=True)
class Load:
    client_count: int
    send_request: Callable[[Client], Awaitable[object]]  # each client repeats it


def build_loads(speech: Pcm, upload_slot_count: int) -> dict[str, Load]:
    """`speech` is a long recording."""
    long_file = kyutai.encode_audio(speech, sample_rate=16_000)
    short_file = kyutai.encode_audio(speech[: _SHORT_FILE_SECONDS * SAMPLE_RATE], sample_rate=16_000)
    frames = np.split(speech, range(FRAME_SAMPLES, len(speech), FRAME_SAMPLES))

    async def stream_audio(client: Client, frame_interval_seconds: float) -> None:
        async def send_frames() -> None:
            for frame in frames:
                await session.send(frame)
                await asyncio.sleep(frame_interval_seconds)
            await session.finish()
            await asyncio.Future()

        async with client.transcription(path=kyutai.ASR_PATH) as session:
            await run_until_first_complete(send_frames(), _discard_events(aiter(session)))

    async def synthesize_text(client: Client) -> None:
        body = {"input": " ".join(SENTENCES * 12), "response_format": "pcm"}
        async with client.request("POST", "/v1/audio/speech", json=body) as response:
            await _discard_events(response.aiter_raw())

    return {
        "8 long uploads": Load(8, lambda client: client.transcribe(long_file)),
        "8 short uploads": Load(8, lambda client: client.transcribe(short_file)),
        "more uploads than slots": Load(upload_slot_count + 4, lambda client: client.transcribe(long_file)),
        "4 Whisper uploads": Load(4, lambda client: client.transcribe(long_file, model="whisper")),
        "an unpaced socket": Load(1, lambda client: stream_audio(client, 0)),
        "16 live streams": Load(16, lambda client: stream_audio(client, FRAME_SECONDS)),
        "8 long texts": Load(8, synthesize_text),
    }


async def _discard_events(events: AsyncIterator[object]) -> None:
    async for _ in events:
        pass


@asynccontextmanager
async def apply_load(server: Worker, load: Load) -> AsyncIterator[None]:
    """Enter once `load` has ramped up."""

    async def repeat_request(delay_seconds: float) -> Never:
        await asyncio.sleep(delay_seconds)
        while True:
            with suppress(Busy):
                while True:
                    await load.send_request(client)
            await asyncio.sleep(_RETRY_SECONDS)

    async with Client(server.url, OTHER_KEY) as client, open_task_scope() as scope:
        for index in range(load.client_count):
            scope.start_task(repeat_request(_RAMP_UP_SECONDS * index / load.client_count))
        await asyncio.sleep(_RAMP_UP_SECONDS + 1)
        yield
