"""Times Mimi against `moshi`, in interleaved rounds, with random weights and a full context.

Each result is the median time of one 80 ms frame for the whole batch.
"""

import statistics
from collections.abc import Callable, Sequence
from functools import partial

import torch
from moshi.utils.compile import no_compile

from bench.harness import time_call
from bench.random_models import DEVICE, DTYPE, make_mimi_weights, open_moshi_mimi
from gateway.nn.config import FRAME_SAMPLES
from gateway.nn.mimi import MimiDecoder, MimiEncoder
from gateway.nn.precision import DTYPES

type ResultRow = dict[str, str | float]
type Step = Callable[[], torch.Tensor]

_ROUND_COUNT, _STEPS_PER_ROUND = 4, 5


def measure_mimi_decode(stream_counts: Sequence[int] = (1, 32)) -> list[ResultRow]:
    """8 codebooks. The peer is f32, the only precision that `moshi` loads Mimi in."""
    rows = []
    for stream_count in stream_counts:
        codes = torch.randint(2048, (stream_count, 8), device=DEVICE)
        ours = {
            _get_dtype_name(dtype): _build_decoder_step(codes, dtype)
            for dtype in dict.fromkeys([torch.float32, DTYPE])
        }
        with open_moshi_mimi(stream_count, 8) as peer:
            rows += _compare_steps("Mimi decode", stream_count, ours, partial(peer.decode, codes[:, :, None]))
    return rows


def measure_mimi_encode(stream_counts: Sequence[int] = (1, 8)) -> list[ResultRow]:
    """32 codebooks, which is the input of the STT models."""
    rows = []
    for stream_count in stream_counts:
        pcm = _make_noise(stream_count)
        with open_moshi_mimi(stream_count, 32) as peer:
            rows += _compare_steps(
                "Mimi encode",
                stream_count,
                {"f32": _build_encoder_step(pcm)},
                partial(peer.encode, pcm[:, None]),
            )
    return rows


def _build_decoder_step(codes: torch.Tensor, dtype: torch.dtype) -> Step:
    model = MimiDecoder(
        make_mimi_weights(), slot_count=len(codes), codebook_count=8, device=DEVICE, dtype=dtype
    )
    model.set_full_context(range(len(codes)))
    return partial(model.step, range(len(codes)), codes)


def _build_encoder_step(pcm: torch.Tensor) -> Step:
    model = MimiEncoder(make_mimi_weights(), slot_count=len(pcm), codebook_count=32, device=DEVICE)
    model.set_full_context(range(len(pcm)))
    return partial(model.step, range(len(pcm)), pcm)


def _make_noise(stream_count: int) -> torch.Tensor:
    return 0.1 * torch.randn(stream_count, FRAME_SAMPLES, device=DEVICE)


def _get_dtype_name(dtype: torch.dtype) -> str:
    return next(name for name, candidate in DTYPES.items() if candidate == dtype)


def _compare_steps(label: str, stream_count: int, ours: dict[str, Step], peer: Step) -> list[ResultRow]:
    steps = {**ours, "moshi": peer}
    times: dict[str, list[float]] = {name: [] for name in steps}
    with no_compile(), torch.no_grad():  # torch.compile needs a C++ compiler on a CPU
        for _ in range(_ROUND_COUNT):
            for name, step in steps.items():
                step()  # refills the CPU's caches
                times[name] += [
                    1000 * time_call(lambda step=step: step().cpu()) for _ in range(_STEPS_PER_ROUND)
                ]
    return _build_rows(label, stream_count, times)


def _build_rows(label: str, stream_count: int, times: dict[str, list[float]]) -> list[ResultRow]:
    medians = {name: round(statistics.median(samples), 2) for name, samples in times.items()}
    return [
        {
            "path": f"{label}, {stream_count} stream{'s' * (stream_count > 1)}, {name}",
            "ours": medians[name],
            "peer": medians["moshi"],
            "peer_name": "moshi",
            "unit": "ms",
        }
        for name in times
        if name != "moshi"
    ]
