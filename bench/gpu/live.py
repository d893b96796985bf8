"""Live streams through a worker's sockets. Each load starts at its target, and drops until a trial passes."""

import asyncio
import itertools
import time
from collections.abc import AsyncIterator, Iterator
from dataclasses import asdict
from functools import partial

import numpy as np
import uvloop

from bench.gpu.plan import Plan
from bench.harness import Measurement, log_progress, run_metered_trial
from bench.playback import MAX_GAP_SECONDS, receive_speech
from bench.random_models import Section
from gateway.cli.loadgen import workloads
from gateway.client import Audio, Busy, Client, Speech
from gateway.streams import FRAME_SAMPLES, FRAME_SECONDS, SAMPLE_RATE
from testing import tiny_kyutai
from testing.oracle import COMMON_CONFIG_HEADER
from testing.worker import API_KEY, Worker

_PATH = "/api/model"
_LOAD_FRACTIONS = (1, 0.85, 0.7, 0.5)
_MAX_FIRST_AUDIO_SECONDS = 0.2  # at the 95th percentile
_RAMP_UP_SECONDS = 4  # about the duration of a sentence


def _create_worker(plan: Plan, section: Section) -> Worker:
    module = tiny_kyutai.format_module_config("model", section["type"], section | {"path": _PATH})
    return Worker(plan.directory / "worker", COMMON_CONFIG_HEADER + module)


def _iter_stream_counts(worker: Worker, target_count: int) -> Iterator[int]:
    for stream_count in dict.fromkeys(max(round(fraction * target_count), 1) for fraction in _LOAD_FRACTIONS):
        worker.wait_until(lambda: not worker.get_module_health("model")["used_slots"])
        yield stream_count


def _measure_stt(plan: Plan, label: str, target_count: int, overrides: Section) -> Measurement:
    section = plan.get_stt_section() | overrides | {"batch_size": target_count}
    frames = tiny_kyutai.generate_test_audio(8).reshape(-1, FRAME_SAMPLES)
    workload = partial(workloads.create_stt_workload, path=_PATH, frames=frames, measure_final_words=False)
    seconds = section["model"]["transformer"]["context"] * FRAME_SECONDS + plan.live_seconds
    with _create_worker(plan, section) as worker:
        for stream_count in _iter_stream_counts(worker, target_count):
            details = run_metered_trial(worker, workload, stream_count, seconds)
            if not details["result"].failure:
                return Measurement(label, "streams", stream_count, details=asdict(details["result"]))
    return Measurement(label, "streams", 0)


def measure_live_stt(plan: Plan) -> Iterator[Measurement]:
    yield _measure_stt(plan, "stt-1b, live", plan.live_stt_streams, {})


def measure_live_int8_stt(plan: Plan) -> Iterator[Measurement]:
    yield _measure_stt(plan, "stt-1b, live, 8-bit cache", plan.live_int8_stt_streams, {"int8_kv_cache": True})


async def _run_tts_trial(url: str, stream_count: int, seconds: float) -> dict[str, float]:
    """Each stream requests a sentence when its previous one has played."""
    first_audio_seconds, gap_seconds, rejected_count = [], [0.0], 0
    end_time = time.perf_counter() + _RAMP_UP_SECONDS + seconds

    async def iter_durations(session: Speech, text: str) -> AsyncIterator[float]:
        await session.send(text)
        await session.finish()
        async for event in session:
            if isinstance(event, Audio):
                yield len(event.pcm) / SAMPLE_RATE

    async def play_sentence(client: Client, text: str) -> None:
        async with client.speech(path=_PATH) as session:
            playback = await receive_speech(iter_durations(session, text))
        first_audio_seconds.append(playback.first_audio_seconds)
        gap_seconds.append(playback.max_gap_seconds)
        await playback.wait_until_played()

    async def run_stream(client: Client, index: int) -> None:
        nonlocal rejected_count
        await asyncio.sleep(_RAMP_UP_SECONDS * index / stream_count)
        for text in itertools.islice(itertools.cycle(workloads.SENTENCES), index, None):
            try:
                await play_sentence(client, text)
            except Busy:
                rejected_count += 1
                return
            if time.perf_counter() > end_time:
                return

    async with Client(url, API_KEY) as client:
        await asyncio.gather(*(run_stream(client, index) for index in range(stream_count)))
    median, p95 = np.percentile(first_audio_seconds or [np.inf], [50, 95]).round(3).tolist()
    return {
        "first_audio_p50_s": median,
        "first_audio_p95_s": p95,
        "max_gap_s": round(max(gap_seconds), 3),
        "sentence_count": len(first_audio_seconds),
        "rejected_count": rejected_count,
    }


def measure_live_tts(plan: Plan) -> Iterator[Measurement]:
    py, label = plan.get_tts_section(), "tts-1.6b, live"
    section = {"type": "Py", "batch_size": plan.live_tts_streams, "text_bos_token": 1, "py": py}
    with _create_worker(
        plan, section | {"text_tokenizer_file": f"{py['hf_repo']}/tokenizer.model"}
    ) as worker:
        for stream_count in _iter_stream_counts(worker, plan.live_tts_streams):
            details = uvloop.run(_run_tts_trial(worker.url, stream_count, plan.live_seconds))
            log_progress(f"{stream_count} streams: {details}")
            if (
                details["first_audio_p95_s"] < _MAX_FIRST_AUDIO_SECONDS
                and details["max_gap_s"] < MAX_GAP_SECONDS
                and not details["rejected_count"]
            ):
                yield Measurement(label, "streams", stream_count, details=details)
                return
    yield Measurement(label, "streams", 0)
