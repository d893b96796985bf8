"""Checks at startup that a language model fits in GPU memory when every stream has a full context."""

import gc
from collections.abc import Callable
from dataclasses import replace

import torch

from gateway.engines.kyutai.guidance import GuidedBatch
from gateway.engines.kyutai.sampling import SamplingState
from gateway.errors import SetupError
from gateway.nn.config import LmConfig
from gateway.nn.lm import LanguageModel
from gateway.streams import SamplingParams

GIB = 1 << 30


def check_gpu_memory(
    *,
    free_bytes: int,
    weight_bytes: int,
    bytes_per_stream: int,
    batch_size: int,
    measure_model_bytes: Callable[[int], int],
) -> None:
    """`bytes_per_stream` is the size of a stream's caches at full context.

    `measure_model_bytes` maps a batch size to the memory of everything else, the weights included.
    """
    model_bytes = weight_bytes
    if (probe_size := min(batch_size, (free_bytes - weight_bytes) // bytes_per_stream)) > 0:
        model_bytes = measure_model_bytes(probe_size)
    max_batch_size = min((free_bytes - model_bytes) // bytes_per_stream, probe_size)
    if max_batch_size < batch_size:
        hint = f"batch_size = {max_batch_size} fits" if max_batch_size > 0 else "not even one stream fits"
        raise SetupError(
            f"batch_size: {batch_size} streams need {batch_size * bytes_per_stream / GIB:.1f} GiB and the "
            f"model {model_bytes / GIB:.1f} GiB, but the GPU has {free_bytes / GIB:.1f} GiB free; {hint}"
        )


def release_cached_memory(device: torch.device) -> int:
    """Return the bytes that are free afterwards."""
    gc.collect()  # a model and its graphs refer to each other
    torch.cuda.empty_cache()
    return torch.cuda.mem_get_info(device)[0]


def measure_peak_bytes(
    create_model: Callable[[LmConfig, int], LanguageModel],
    config: LmConfig,
    slot_count: int,
    device: torch.device,
) -> int:
    """Return the memory of the weights, CUDA graphs, activations and library workspaces.

    It steps all slots of a temporary model, whose context of one position leaves almost no KV cache.
    """
    initial_free_bytes = release_cached_memory(device)
    torch.cuda.reset_peak_memory_stats(device)
    model = create_model(replace(config, transformer=replace(config.transformer, context=1)), slot_count)
    _step_all_slots(model, slot_count)
    released_bytes = torch.cuda.max_memory_reserved(device) - torch.cuda.memory_reserved(device)
    peak_bytes = initial_free_bytes - torch.cuda.mem_get_info(device)[0] + released_bytes
    del model
    release_cached_memory(device)
    return peak_bytes


def _step_all_slots(model: LanguageModel, slot_count: int) -> None:
    tokens = torch.zeros(slot_count, 1 + model.config.audio_codebooks, dtype=torch.long)
    hidden = model.step(range(slot_count), tokens[:, 0], tokens[:, 1:]).hidden
    if model.depformer:
        states = [SamplingState(SamplingParams(), temperature=1, top_k=None, seed=0)] * slot_count
        GuidedBatch([None] * slot_count).sample_audio(model.depformer, hidden, tokens[:, 0], states)
