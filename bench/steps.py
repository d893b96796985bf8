"""Times 80 ms steps of a Kyutai engine or of `moshi` at full context, from host inputs to host outputs."""

import gc
import statistics
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
import torch
from moshi.models import LMGen
from moshi.modules.transformer import RingKVCache

from bench.harness import time_call
from bench.random_models import (
    DEVICE,
    Section,
    open_moshi_mimi,
)
from gateway.nn.attention import KvCache
from gateway.streams import FRAME_SAMPLES, FRAME_SECONDS, Audio
from testing import in_process, tiny_kyutai

type StepTimer = Callable[[int], list[float]]  # maps a batch size to the seconds of each step

WARMUP_STEPS = 6


def fill_caches() -> None:
    """Move every stream of either side to the end of its context, with random keys and values."""
    for item in gc.get_objects():
        if type(item) is KvCache:
            item.set_full_context(range(len(item.positions)))
            for layer in item.storage:
                layer.normal_() if item.scales is None else layer.random_(-127, 128)
            if item.scales is not None:
                item.scales.fill_(1 / 64)
        elif type(item) is RingKVCache:
            item.cache.normal_()
            item.end_offset += item.capacity
    if DEVICE.type == "cuda":
        torch.cuda.synchronize()


def time_steps(step_count: int, step: Callable[[], object]) -> list[float]:
    fill_caches()
    return [time_call(step) for _ in range(WARMUP_STEPS + step_count)]


def measure_frame_rate(timer: StepTimer, batch_size: int) -> float:
    gc.collect()
    torch.cuda.empty_cache()
    with torch.no_grad():
        return batch_size / statistics.median(timer(batch_size)[WARMUP_STEPS:])


def _generate_audio(step_count: int) -> np.ndarray:
    return tiny_kyutai.generate_test_audio((WARMUP_STEPS + step_count) * FRAME_SECONDS)


def build_engine(engine_class: type, section: Section) -> Any:
    toml = tiny_kyutai.format_module_config(
        "model", section["type"], section | {"threads": torch.get_num_threads()}
    )
    return in_process.build_engine(engine_class, toml, device=DEVICE.type)


def time_engine(step_count: int, engine_class: type, section: Section, batch_size: int) -> list[float]:
    engine = build_engine(engine_class, section | {"batch_size": batch_size})
    audio = Audio(_generate_audio(step_count))
    streams = [in_process.RecordingStream(engine, audio, slot=slot, live=True) for slot in range(batch_size)]
    return time_steps(step_count, partial(in_process.run_streams, engine, *streams, max_steps=1))


def time_moshi(step_count: int, model: Any, batch_size: int) -> list[float]:
    """A model without a depformer transcribes, and one with a depformer speaks."""
    generator, frames = LMGen(model, use_sampling=bool(model.dep_q)), _generate_audio(step_count)
    batches = iter(torch.from_numpy(frames).view(-1, 1, 1, FRAME_SAMPLES).repeat(1, batch_size, 1, 1))

    def run_step() -> object:
        codes = mimi.encode(next(batches).to(DEVICE))
        if not model.dep_q:
            tokens, heads = generator.step_with_extra_heads(codes)
            return tokens.cpu(), torch.stack(heads).cpu()
        tokens = generator.step(codes)
        return None if tokens is None else (mimi.decode(tokens[:, 1:]).cpu(), tokens.cpu())

    with open_moshi_mimi(batch_size, model.n_q - model.dep_q) as mimi, generator.streaming(batch_size):
        return time_steps(step_count, run_step)
