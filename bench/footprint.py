"""A worker's CPU and memory use when idle, and during a long upload."""

import time
from collections.abc import Iterator

import numpy as np

from bench.harness import (
    BenchmarkContext,
    Measurement,
    get_cpu_seconds,
    get_peak_megabytes,
    get_resident_bytes,
)
from gateway.audio.pcm import build_wav_header, encode_s16
from testing import kyutai
from testing.worker import WHISPER_CONFIG

IDLE_SECONDS = 20
MAX_IDLE_MEGABYTES = 1500  # of 10^6 bytes


def measure_idle(context: BenchmarkContext) -> Iterator[Measurement]:
    with context.create_gateway(None) as server:

        def measure_memory(label: str) -> Measurement:
            megabytes = get_resident_bytes(server) / 1e6
            return Measurement(
                label, "MB", megabytes, MAX_IDLE_MEGABYTES, "limit", lower_is_better=True, target=1
            )

        speech = kyutai.extract_audio(kyutai.stream_text(server, "Every thread pool has now been woken."))
        kyutai.stream_audio(server, speech)
        time.sleep(2)
        initial_cpu_time = get_cpu_seconds(server)
        time.sleep(IDLE_SECONDS)
        cpu_percent = 100 * (get_cpu_seconds(server) - initial_cpu_time) / IDLE_SECONDS
        yield Measurement(
            "Idle worker, default config",
            "% of a core",
            cpu_percent,
            details={"peak_mb": get_peak_megabytes(server)},
        )
        yield measure_memory("Idle memory, default config")
        file = kyutai.encode_audio(np.tile(speech, 50))
        server.http.post("/v1/audio/transcriptions", files={"file": file}).raise_for_status()
        time.sleep(IDLE_SECONDS)
        yield measure_memory("Idle memory after a long upload")


def measure_upload_memory(context: BenchmarkContext) -> Iterator[Measurement]:
    """Upload a 16 kHz WAV file of low-level noise with one speech clip every 5 minutes."""
    block = np.random.default_rng(0).normal(0, 0.001, 300 * 16_000).astype(np.float32)
    block[: len(context.clips[0].pcm)] += context.clips[0].pcm
    peak_megabytes_by_minutes = {}
    for minutes in (180, 20):
        with context.create_gateway(WHISPER_CONFIG) as server:
            body = iter([build_wav_header(None, 16_000), *[encode_s16(block)] * (minutes // 5)])
            words = server.http.post(kyutai.ASR_PATH, content=body, timeout=None).raise_for_status().json()
            assert words[-1]["stop_time"] > 60 * (minutes - 5)
            peak_megabytes_by_minutes[minutes] = get_peak_megabytes(server)
    yield Measurement(
        "Peak memory for a 3-hour upload",
        "MB",
        peak_megabytes_by_minutes[180],
        peak_megabytes_by_minutes[20],
        "a 20-minute one",
        lower_is_better=True,
    )
