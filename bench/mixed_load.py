"""Real-time streams and a short upload on the default config, alone and beside another key's load."""

import asyncio
import statistics
import time
from collections.abc import Iterator
from contextlib import nullcontext
from dataclasses import asdict
from functools import partial
from unittest.mock import patch

import soxr
import uvloop

from bench.accuracy.sets import MODEL_SAMPLE_RATE
from bench.background_load import TWO_KEY_CONFIG, Load, apply_load, build_loads
from bench.harness import CORE_COUNT, BenchmarkContext, Measurement, get_cpu_seconds, log_progress
from gateway.cli.loadgen import workloads
from gateway.cli.loadgen.capacity_search import format_trial_result
from gateway.cli.loadgen.trial import Trial, TrialResult, Workload, run_trial
from gateway.client import Busy, Client
from gateway.streams import SAMPLE_RATE, Pcm
from testing import kyutai
from testing.worker import API_KEY, Worker

STREAM_NAMES = ("room", "transcription", "speech")
MAX_UPLOAD_SLOWDOWN = 3
_LONG_FILE_SECONDS, _SHORT_UPLOAD_SECONDS = 120, 3
_UPLOAD_COUNT, _UPLOAD_INTERVAL_SECONDS = 5, 0.4


def _load_utterances(context: BenchmarkContext) -> list[Pcm]:
    return [soxr.resample(clip.pcm, MODEL_SAMPLE_RATE, SAMPLE_RATE) for clip in context.clips]


def _build_loads(server: Worker, utterances: list[Pcm]) -> dict[str, Load]:
    speech = workloads.build_conversation_frames(utterances).ravel()[: _LONG_FILE_SECONDS * SAMPLE_RATE]
    return build_loads(speech, server.get_module_health("parakeet")["total_slots"])


def _wait_until_idle(server: Worker) -> None:
    """A room decodes its backlog after its producer has left, and the next listener would receive it."""
    server.wait_until(
        lambda: (
            not any(module["used_slots"] for module in server.http.get("/health").json()["modules"].values())
        )
    )


async def _run_to_end(workload: Workload, trial: Trial) -> None:
    """A trial stops at its first failure, which would lighten the load on the trials beside it."""
    failures: list[str] = []
    with patch.object(trial, "record_failure", failures.append):
        await workload(trial)
    trial.check_totals()
    for reason in failures:
        trial.record_failure(reason)


async def _run_streams(
    server: Worker, names: tuple[str, ...], frames: Pcm, seconds: float, load: Load | None
) -> tuple[list[TrialResult], float]:
    """Run one stream of each of `names` at once. Also return the fraction of the cores that were used."""
    _wait_until_idle(server)
    async with Client(server.url, API_KEY) as client, apply_load(server, load) if load else nullcontext():
        workload_by_name = {
            "room": workloads.create_room_workload(
                client, "/api/mimi/send", "/api/mimi/recv", ["lobby"], is_single_room=True
            ),
            "transcription": workloads.create_stt_workload(
                client, kyutai.ASR_PATH, frames, measure_final_words=True
            ),
            "speech": workloads.create_tts_workload(client, kyutai.TTS_PATH),
        }
        start_time, initial_cpu_time = time.perf_counter(), get_cpu_seconds(server)
        results = await asyncio.gather(
            *(run_trial(partial(_run_to_end, workload_by_name[name]), 1, seconds) for name in names)
        )
        cpu_time = get_cpu_seconds(server) - initial_cpu_time
        return results, cpu_time / (time.perf_counter() - start_time) / CORE_COUNT


def _measure_scenarios(
    context: BenchmarkContext, toml: str, alone_names: tuple[str, ...], label_suffix: str
) -> Iterator[Measurement]:
    """The trials without uploads tell a host that is too slow from a scheduling fault."""
    utterances = _load_utterances(context)
    frames = workloads.build_conversation_frames(utterances)
    with context.create_gateway(toml) as server:
        uploads = _build_loads(server, utterances)["8 long uploads"]
        uvloop.run(_run_streams(server, STREAM_NAMES, frames, 1, None))  # starts the rooms, and warms up
        server.wait_until(lambda: server.get_module_health("rooms")["state"] == "ready", timeout=280)
        scenarios = [
            *(("alone", (name,), None) for name in alone_names),
            ("with the other two", STREAM_NAMES, None),
            ("with those and uploads", STREAM_NAMES, uploads),
        ]
        for scenario, names, load in scenarios:
            results, cpu_load = uvloop.run(_run_streams(server, names, frames, context.seconds, load))
            for name, result in zip(names, results, strict=True):
                label = f"{name} {scenario}{label_suffix}"
                log_progress(f"{label}, {cpu_load:.0%} of the cores: {format_trial_result(result)}")
                details = asdict(result) | {"cpu_load": round(cpu_load, 2)}
                yield Measurement(f"Sustained: {label}", "streams", int(not result.failure), details=details)


def measure_mixed_load(context: BenchmarkContext) -> Iterator[Measurement]:
    """The second run gives Mimi every core instead of its default of half."""
    yield from _measure_scenarios(context, TWO_KEY_CONFIG, STREAM_NAMES, "")
    toml = TWO_KEY_CONFIG.replace("[modules.rooms]", f"[modules.rooms]\nthreads = {CORE_COUNT}")
    yield from _measure_scenarios(context, toml, ("room",), ", Mimi on all cores")


async def _time_uploads(server: Worker, file: bytes, load: Load | None) -> tuple[list[float], int]:
    """Return the seconds until each upload's transcript or rejection, and the number of rejections."""
    durations, rejection_count = [], 0
    _wait_until_idle(server)
    async with Client(server.url, API_KEY) as client, apply_load(server, load) if load else nullcontext():
        for _ in range(_UPLOAD_COUNT):
            await asyncio.sleep(_UPLOAD_INTERVAL_SECONDS)
            start_time = time.perf_counter()
            try:
                assert (await client.transcribe(file))["text"]
            except Busy:
                rejection_count += 1
            durations.append(time.perf_counter() - start_time)
    return durations, rejection_count


def measure_short_upload(context: BenchmarkContext) -> Iterator[Measurement]:
    """The slowest upload under each load, relative to the median on the idle worker just before it."""
    utterances = _load_utterances(context)
    file = min(context.clips, key=lambda clip: abs(clip.seconds - _SHORT_UPLOAD_SECONDS)).data
    with context.create_gateway(TWO_KEY_CONFIG) as server:
        for model in ("whisper", "parakeet"):
            server.http.post(
                "/v1/audio/transcriptions", files={"file": file}, data={"model": model}
            ).raise_for_status()
        for name, load in _build_loads(server, utterances).items():
            idle_seconds = statistics.median(uvloop.run(_time_uploads(server, file, None))[0])
            durations, rejection_count = uvloop.run(_time_uploads(server, file, load))
            slowdowns = [round(seconds / idle_seconds, 2) for seconds in durations]
            log_progress(f"idle {idle_seconds:.2f} s; slowdowns {slowdowns}; {rejection_count} rejected")
            yield Measurement(
                f"Short upload beside {name}",
                "times its idle time",
                max(slowdowns),
                MAX_UPLOAD_SLOWDOWN,
                "limit",
                lower_is_better=True,
                target=1,
                details={"idle_s": idle_seconds, "slowdowns": slowdowns, "rejected": rejection_count},
            )
