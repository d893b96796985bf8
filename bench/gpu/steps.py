"""The frame rates of Kyutai's models beside `moshi`, which runs with torch.compile and CUDA graphs.

GPU memory holds only one side's KV caches, so the sides take turns.
"""

import itertools
import time
from collections.abc import Iterator, Sequence
from contextlib import suppress
from functools import partial
from typing import Any

import numpy as np
import torch
from moshi.models.tts import TTSModel

from bench.gpu.plan import Plan
from bench.harness import Measurement
from bench.random_models import (
    DEVICE,
    DTYPE,
    TTS_CODEBOOK_COUNT,
    build_moshi_model,
    write_module_files,
)
from bench.steps import (
    WARMUP_STEPS,
    StepTimer,
    fill_caches,
    measure_frame_rate,
    time_engine,
    time_moshi,
    time_steps,
)
from gateway.engines.kyutai.duplex import KyutaiDuplex
from gateway.engines.kyutai.stt import KyutaiStt
from gateway.engines.scripts.builtin import tts
from gateway.engines.scripts.tts import HAS_PCM, START_OF_TEXT
from gateway.streams import FRAME_SAMPLES, StreamOptions
from testing import tiny_kyutai, tiny_scripts

_TTS_TEXT = " ".join([tiny_kyutai.SAMPLE_TEXT] * 10)  # outlasts the timed steps


def _compare_frame_rates(
    label: str, batch_sizes: Sequence[int], ours: dict[str, StepTimer], peer: StepTimer
) -> Iterator[Measurement]:
    for batch_size in batch_sizes:
        peer_rate = measure_frame_rate(peer, batch_size)
        for suffix, timer in ours.items():
            rate = measure_frame_rate(timer, batch_size)
            path = f"{label}, batch of {batch_size}{suffix}"
            yield Measurement(path, "frames/s", rate, peer_rate, "moshi", target=2)


def measure_stt(plan: Plan) -> Iterator[Measurement]:
    section = plan.get_stt_section()
    ours = {
        "": partial(time_engine, plan.step_count, KyutaiStt, section),
        ", 8-bit cache": partial(time_engine, plan.step_count, KyutaiStt, section | {"int8_kv_cache": True}),
    }
    peer = partial(time_moshi, plan.step_count, build_moshi_model(section))
    yield from _compare_frame_rates("stt-1b", plan.stt_batch_sizes, ours, peer)


def measure_duplex(plan: Plan) -> Iterator[Measurement]:
    (directory := plan.directory / "duplex").mkdir()
    model = build_moshi_model(section := plan.load_section("moshi"))
    ours = {
        "": partial(
            time_engine,
            plan.step_count,
            KyutaiDuplex,
            write_module_files(directory, section, model.state_dict()),
        )
    }
    peer = partial(time_moshi, plan.step_count, model)
    yield from _compare_frame_rates("Moshi 7B", plan.duplex_batch_sizes, ours, peer)


def _time_tts_script(plan: Plan, words: list[list[int]], batch_size: int) -> list[float]:
    script, slots = tts.init(batch_size, plan.get_tts_section()), range(batch_size)
    pcm, flags = np.zeros((batch_size, FRAME_SAMPLES), np.float32), np.zeros(batch_size, np.uint8)
    run_step = partial(
        script.step, pcm_out=pcm, flags_out=flags, code_out=np.zeros((batch_size, 33), np.int32)
    )
    for slot in slots:
        script.open(slot, StreamOptions())
    run_step([(slot, tokens, None) for slot in slots for tokens in ([START_OF_TEXT, *words[0]], *words[1:])])
    while not (flags & HAS_PCM).all():
        run_step([])
    times = time_steps(plan.step_count, partial(run_step, []))
    assert (flags & HAS_PCM).all(), "the text ended before the timed steps did"
    return times


def _time_moshi_tts(plan: Plan, model: Any, batch_size: int) -> list[float]:
    py, timestamps = plan.get_tts_section(), []
    voice = plan.directory / "tts/voices" / f"{py['default_voice']}{tiny_scripts.VOICE_SUFFIX}"

    def decode_frame(frame: torch.Tensor) -> None:
        if (frame[:, 1:] >= 0).all():
            model.mimi.decode(frame[:, 1:]).cpu()
            if not timestamps:
                fill_caches()
            timestamps.append(time.perf_counter())
            if len(timestamps) > WARMUP_STEPS + plan.step_count:
                raise StopIteration

    entries = [model.prepare_script([_TTS_TEXT], padding_between=1) for _ in range(batch_size)]
    attributes = [model.make_condition_attributes([voice], 2.0)] * batch_size
    with model.mimi.streaming(batch_size), suppress(StopIteration):
        model.generate(entries, attributes, on_frame=decode_frame)
    return [end - start for start, end in itertools.pairwise(timestamps)]


def measure_tts(plan: Plan) -> Iterator[Measurement]:
    checkpoint = tiny_scripts.load_checkpoint_info(plan.get_tts_section()["hf_repo"])
    model = TTSModel.from_checkpoint_info(checkpoint, device=DEVICE, dtype=DTYPE, n_q=TTS_CODEBOOK_COUNT)
    words = [entry.tokens for entry in model.prepare_script([_TTS_TEXT])]
    ours = {"": partial(_time_tts_script, plan, words)}
    yield from _compare_frame_rates(
        "tts-1.6b", plan.tts_batch_sizes, ours, partial(_time_moshi_tts, plan, model)
    )
