"""Frames per second of the Lm engine and of `moshi`, in alternating runs: python -m bench.duplex

The model is Moshi at an eighth of its width and a quarter of its depth, with random weights and real Mimi.
Both sides encode, sample every codebook, and decode.
"""

import statistics
import tempfile
from collections.abc import Sequence
from contextlib import nullcontext
from functools import partial
from pathlib import Path
from typing import Any

import torch
from moshi.models import LMGen, loaders
from moshi.utils.compile import no_compile

from bench.harness import time_call
from bench.random_models import DEVICE, DTYPE, build_moshi_model, load_bundled_section, write_module_files
from bench.steps import build_engine
from gateway.engines.kyutai.duplex import KyutaiDuplex
from gateway.streams import FRAME_SAMPLES, FRAME_SECONDS, Audio
from testing import in_process, tiny_kyutai

type ResultFields = dict[str, str | float]

ROUND_COUNT, FRAME_COUNT = 3, 16
PCM = tiny_kyutai.generate_test_audio(FRAME_COUNT * FRAME_SECONDS)


def measure_duplex(stream_counts: Sequence[int] = (1, 4)) -> list[ResultFields]:
    """The peer's language model runs at the faster of f32 and the gateway's dtype."""
    rows: list[ResultFields] = []
    with tempfile.TemporaryDirectory() as directory, no_compile() if DEVICE.type == "cpu" else nullcontext():
        section = load_bundled_section("moshi", 8, 4) | {"batch_size": max(stream_counts)}
        peers = [build_moshi_model(section, dtype) for dtype in {torch.float32, DTYPE}]
        engine = build_engine(
            KyutaiDuplex, write_module_files(Path(directory), section, peers[0].state_dict())
        )
        mimi = loaders.get_mimi(tiny_kyutai.get_mimi_file(), device=DEVICE)
        for count in stream_counts:
            runs = [
                partial(_run_gateway, engine, count),
                *(partial(_run_moshi, peer, mimi, count) for peer in peers),
            ]
            rates = [[count * FRAME_COUNT / time_call(run) for run in runs] for _ in range(ROUND_COUNT)]
            gateway_rate, *moshi_rates = (
                round(statistics.median(column), 1) for column in zip(*rates, strict=True)
            )
            path = f"Lm, reduced shape, {count} stream{'s' * (count > 1)}"
            rows.append(
                {
                    "path": path,
                    "ours": gateway_rate,
                    "peer": max(moshi_rates),
                    "peer_name": "moshi",
                    "unit": "frames/s",
                }
            )
    return rows


def _run_gateway(engine: KyutaiDuplex, stream_count: int) -> None:
    streams = [in_process.RecordingStream(engine, Audio(PCM), slot=slot) for slot in range(stream_count)]
    in_process.run_streams(engine, *streams, max_steps=FRAME_COUNT)


@torch.no_grad()
def _run_moshi(model: Any, mimi: Any, stream_count: int) -> None:
    generator = LMGen(model)
    with generator.streaming(stream_count), mimi.streaming(stream_count):
        for frame in torch.from_numpy(PCM).view(-1, 1, 1, FRAME_SAMPLES):
            tokens = generator.step(mimi.encode(frame.repeat(stream_count, 1, 1).to(DEVICE)))
            if tokens is not None:
                mimi.decode(tokens[:, 1:]).cpu()


if __name__ == "__main__":
    for row in measure_duplex():
        print(f"{row['path']:32} {row['ours']:7} frames/s   moshi {row['peer']:7}", flush=True)
