"""Selects the workload for a module of a running gateway, and searches for the module's capacity."""

import asyncio
from collections.abc import Callable
from contextlib import closing
from itertools import islice
from pathlib import Path

import numpy as np

from gateway.audio.files import decode_file
from gateway.cli.loadgen import workloads
from gateway.cli.loadgen.trial import TrialResult, Workload, find_max_streams, run_trial
from gateway.client import Audio, Client, Health, ModuleHealth, Rejected
from gateway.streams import SAMPLE_RATE, Pcm
from gateway.utils.system import raise_open_file_limit

_MAX_FILE_CHUNKS = 75  # five minutes of audio
_SATURATED_CPU_LOAD = 0.85
_COOLDOWN_SECONDS = 1  # between trials, for the server to discard the backlog of a failed one


def format_trial_result(result: TrialResult) -> str:
    details = [f"{percentile} {milliseconds:g} ms" for percentile, milliseconds in result.latency_ms.items()]
    if result.final_word_ms is not None:
        details.append(f"final words within {result.final_word_ms} ms")
    if result.generator_load > _SATURATED_CPU_LOAD:
        details.append("the load generator was saturated")
    return f"{result.streams:5} for {result.seconds:g} s: {result.failure or 'passed'} ({', '.join(details)})"


async def measure_capacity(
    url: str,
    module_name: str | None,
    audio_path: Path | None,
    is_listener_test: bool,
    seconds: float,
    max_streams: int,
    on_progress: Callable[[str], None],
) -> TrialResult:
    """Return the passing trial with the most streams or, if none passes, the failed trial of one stream."""
    results: list[TrialResult] = []
    raise_open_file_limit()
    async with Client(url) as client:
        workload, slot_count = await _select_workload(client, module_name, audio_path, is_listener_test)

        async def run_attempt(stream_count: int, trial_seconds: float) -> TrialResult:
            result = await run_trial(workload, stream_count, trial_seconds)
            results.append(result)
            on_progress(format_trial_result(result))
            await asyncio.sleep(_COOLDOWN_SECONDS)
            return result

        max_streams = min(max_streams, slot_count or max_streams)
        result = await find_max_streams(
            run_attempt, seconds=seconds, initial_streams=1, max_streams=max_streams
        )
    if result and result.streams == slot_count:
        on_progress(f"All {slot_count} slots were in use; the module may sustain more if its config allows.")
    return result or results[-1]


async def _select_workload(
    client: Client, module_name: str | None, audio_path: Path | None, is_listener_test: bool
) -> tuple[Workload, int | None]:
    """Return the workload, and the maximum number of streams that the module's config allows."""
    health = await client.health()
    module = (
        health.find("codec", module_name)
        if is_listener_test
        else health.modules.get(module_name or next(iter(health.modules), ""))
    )
    if module is None:
        raise Rejected(f"no module is named {module_name!r}; available: {', '.join(health.modules)}")
    if module.task == "stt" and await _is_batched(client, module):
        utterances = [_load_audio(audio_path)] if audio_path else await _synthesize_sentences(client, health)
        frames = workloads.build_conversation_frames(utterances)
        workload = workloads.create_stt_workload(
            client, module.routes[0], frames, measure_final_words=not _is_frame_model(module)
        )
        return workload, module.total_slots
    if module.task == "tts":
        return workloads.create_tts_workload(client, module.routes[-1]), module.total_slots
    if module.task == "codec":
        send_path, recv_path = module.routes
        if not (free_ids := [room.id for room in await client.rooms(module_name) if not room.producer]):
            raise Rejected("every room has a producer")
        workload = workloads.create_room_workload(
            client, send_path, recv_path, free_ids, is_single_room=is_listener_test
        )
        return workload, None if is_listener_test else len(free_ids)
    raise Rejected(f"there is no workload for {module.type} modules")


async def _is_batched(client: Client, module: ModuleHealth) -> bool:
    """Only a batched module sends the `Ready` message that the workload waits for."""
    async with client.request("GET", "/api/modules_info") as response:
        await response.aread()
    return any(entry["path"] == module.routes[0] for entry in response.json())


def _is_frame_model(module: ModuleHealth) -> bool:
    """Only frame models report these. Their words follow a fixed delay instead of an endpoint."""
    return "silence_prefix_s" in module.details or "word_delay_s" in module.details


def _load_audio(path: Path) -> Pcm:
    with path.open("rb") as file, closing(decode_file(file, SAMPLE_RATE, np.inf)) as chunks:
        return np.concatenate(list(islice(chunks, _MAX_FILE_CHUNKS)))


async def _synthesize_sentences(client: Client, health: Health) -> list[Pcm]:
    if not any(module.task == "tts" for module in health.modules.values()):
        raise Rejected("this server has no text-to-speech module for test audio; pass a file with --audio")
    utterances = []
    for sentence in workloads.SENTENCES:
        async with client.speech() as session:
            await session.send(sentence)
            await session.finish()
            chunks = [event.pcm async for event in session if isinstance(event, Audio)]
        utterances.append(np.concatenate(chunks))
    return utterances
