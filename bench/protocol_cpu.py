"""The CPU time of an 80 ms frame on each live protocol, in real time, for silence and for speech.

It counts the API process and the engine's event loop, which runs or skips the VAD. The model's threads are
left out, since their work does not depend on the protocol.
"""

import argparse
import asyncio
import tempfile
import time
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import AsyncExitStack, asynccontextmanager

import numpy as np
import psutil
import soxr
from websockets.asyncio.client import connect
from wyoming.audio import AudioChunk
from wyoming.client import AsyncClient

from bench.exchanges import WYOMING_CONFIG, get_wyoming_uri
from gateway.audio.pcm import encode_s16
from gateway.bundled import STATIC_DIRECTORY
from gateway.streams import FRAME_SAMPLES, FRAME_SECONDS, SAMPLE_RATE, Pcm
from testing import kyutai
from testing.worker import WHISPER_CONFIG, Worker

type SendFrame = Callable[[Pcm], Awaitable[None]]

_CLIENT_SAMPLE_RATE = 16_000  # of Pipecat, LiveKit and Home Assistant. Kyutai's protocol has only 24 kHz
_WARM_UP_FRAMES = 12
_CONFIG = "limits.max_load = 1000\n" + WYOMING_CONFIG + WHISPER_CONFIG.replace("base", "tiny")


def _encode_frame(frame: Pcm) -> bytes:
    return encode_s16(soxr.resample(frame, SAMPLE_RATE, _CLIENT_SAMPLE_RATE))


@asynccontextmanager
async def _connect_kyutai(worker: Worker) -> AsyncIterator[SendFrame]:
    async with connect(worker.get_websocket_url(kyutai.ASR_PATH, language="en"), max_queue=None) as socket:
        yield lambda frame: socket.send(kyutai.pack_message("Audio", pcm=frame.tolist()))


@asynccontextmanager
async def _connect_deepgram(worker: Worker) -> AsyncIterator[SendFrame]:
    url = worker.get_websocket_url("/v1/listen", encoding="linear16", sample_rate=_CLIENT_SAMPLE_RATE)
    async with connect(url, max_queue=None) as socket:
        yield lambda frame: socket.send(_encode_frame(frame))


@asynccontextmanager
async def _connect_wyoming(worker: Worker) -> AsyncIterator[SendFrame]:
    async with AsyncClient.from_uri(get_wyoming_uri(worker)) as client:
        yield lambda frame: client.write_event(
            AudioChunk(_CLIENT_SAMPLE_RATE, 2, 1, _encode_frame(frame)).event()
        )


_PROTOCOLS = {"Kyutai": _connect_kyutai, "Deepgram": _connect_deepgram, "Wyoming": _connect_wyoming}


def _get_cpu_seconds(worker: Worker) -> tuple[float, float]:
    """Return the times of the API process and of the engine's main thread."""
    engine = worker.get_engine_process("whisper")
    loop_thread = next(thread for thread in engine.threads() if thread.id == engine.pid)
    return sum(
        psutil.Process(worker.process.pid).cpu_times()[:2]
    ), loop_thread.user_time + loop_thread.system_time


async def _measure_frame_ms(worker: Worker, protocol: str, frames: Pcm, stream_count: int) -> Pcm:
    """The streams' frames are spread evenly over each period, as those of independent clients are."""
    async with AsyncExitStack() as stack:
        senders = [await stack.enter_async_context(_PROTOCOLS[protocol](worker)) for _ in range(stream_count)]
        deadline = time.monotonic()
        for index, frame in enumerate(frames):
            if index == _WARM_UP_FRAMES:
                initial_seconds = _get_cpu_seconds(worker)
            for send_frame in senders:
                deadline += FRAME_SECONDS / stream_count
                await asyncio.sleep(deadline - time.monotonic())
                await send_frame(frame)
        seconds = np.subtract(_get_cpu_seconds(worker), initial_seconds)
    return 1000 * seconds / (stream_count * (len(frames) - _WARM_UP_FRAMES))


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m bench.protocol_cpu", description=__doc__)
    parser.add_argument("--streams", type=int, default=4)
    parser.add_argument("--seconds", type=float, default=8, help="the duration of a trial")
    parser.add_argument("--trials", type=int, default=3)
    arguments = parser.parse_args()
    shape = _WARM_UP_FRAMES + round(arguments.seconds / FRAME_SECONDS), FRAME_SAMPLES
    inputs = {
        "silence": np.random.default_rng(0).normal(0, 1e-3, shape).astype(np.float32),
        "speech": np.resize(kyutai.decode_audio((STATIC_DIRECTORY / "sample.opus").read_bytes()), shape),
    }
    print(f"ms of CPU per frame; the median of {arguments.trials} trials\n{'':18}   API  engine   total")
    with tempfile.TemporaryDirectory() as directory, Worker(directory, _CONFIG, args=["--cpu"]) as worker:
        for name, frames in inputs.items():
            trials: dict[str, list[Pcm]] = {protocol: [] for protocol in _PROTOCOLS}
            for protocol in [*_PROTOCOLS] * arguments.trials:
                trials[protocol].append(
                    asyncio.run(_measure_frame_ms(worker, protocol, frames, arguments.streams))
                )
            for protocol, results in trials.items():
                api_ms, engine_ms = sorted(results, key=sum)[len(results) // 2]
                print(
                    f"{name:9}{protocol:9}{api_ms:6.2f}{engine_ms:8.2f}{api_ms + engine_ms:8.2f}", flush=True
                )


if __name__ == "__main__":
    main()
