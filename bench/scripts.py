"""Frames per second of the built-in Py script and of `moshi`, in alternating runs: python -m bench.scripts

The model has the published 1.6b model's features at a quarter of its width and half its depth, with
random weights and real Mimi. Both sides synthesize the same text at temperature 0.6, and decode each step.
"""

import statistics
import tempfile
import time
from collections.abc import Callable, Sequence
from contextlib import nullcontext
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import torch
from moshi.models.tts import TTSModel
from moshi.utils.compile import no_compile

from bench.random_models import DEVICE, TTS_CODEBOOK_COUNT, build_tts_config
from gateway.engines.scripts.builtin.tts import TtsScript, init
from gateway.engines.scripts.tts import END_OF_TEXT, HAS_PCM, IS_EOS, START_OF_TEXT
from gateway.nn.precision import select_dtype
from gateway.streams import FRAME_SAMPLES, StreamOptions
from testing import tiny_scripts
from testing.tiny_kyutai import SAMPLE_TEXT

type ResultFields = dict[str, str | float]

ROUND_COUNT = 3


def measure_builtin_tts(stream_counts: Sequence[int] = (1, 8)) -> list[ResultFields]:
    """The peer runs at the faster of f32 and the gateway's dtype."""
    rows: list[ResultFields] = []
    with tempfile.TemporaryDirectory() as name, no_compile() if DEVICE.type == "cpu" else nullcontext():
        py = tiny_scripts.write_checkpoint(directory := Path(name), build_tts_config(4, 2)) | {
            "dtype": None,
            "temp": 0.6,
            "n_q": TTS_CODEBOOK_COUNT,
        }
        script = init(max(stream_counts), py)
        peers = [
            TTSModel.from_checkpoint_info(
                tiny_scripts.load_checkpoint_info(directory),
                device=DEVICE,
                dtype=dtype,
                n_q=TTS_CODEBOOK_COUNT,
            )
            for dtype in {torch.float32, select_dtype(None, DEVICE)}
        ]
        voice = directory / "voices" / f"{py['default_voice']}{tiny_scripts.VOICE_SUFFIX}"
        words = [entry.tokens for entry in peers[0].prepare_script([SAMPLE_TEXT])]
        for count in stream_counts:
            runs = [
                partial(_run_gateway, script, words, count),
                *(partial(_run_moshi, peer, voice, count) for peer in peers),
            ]
            rates = [[_measure_frame_rate(run) for run in runs] for _ in range(ROUND_COUNT)]
            gateway_rate, *moshi_rates = (
                round(statistics.median(column), 1) for column in zip(*rates, strict=True)
            )
            path = f"Built-in TTS, reduced shape, {count} stream{'s' * (count > 1)}"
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


def _run_gateway(script: TtsScript, words: list[list[int]], stream_count: int) -> int:
    pcm, flags = np.zeros((stream_count, FRAME_SAMPLES), np.float32), np.zeros(stream_count, np.uint8)
    pending_tokens = [[START_OF_TEXT, *words[0]], *words[1:], [END_OF_TEXT]]
    for slot in range(stream_count):
        script.open(slot, StreamOptions())
    frame_count = ended_count = 0
    while ended_count < stream_count:
        tokens = pending_tokens.pop(0) if pending_tokens else None
        updates = [(slot, tokens, None) for slot in range(stream_count) if tokens]
        script.step(updates, pcm, flags, np.zeros((stream_count, 33), np.int32))
        frame_count += np.count_nonzero(flags & HAS_PCM)
        ended_count += np.count_nonzero(flags & IS_EOS)
    return frame_count


def _run_moshi(model: Any, voice: Path, stream_count: int) -> int:
    """Return the number of decoded frames, including those of streams that ended early."""
    frame_count = 0

    def decode_frame(frame: torch.Tensor) -> None:
        nonlocal frame_count
        if (frame[:, 1:] >= 0).all():
            frame_count += len(model.mimi.decode(frame[:, 1:]).cpu())

    entries = [model.prepare_script([SAMPLE_TEXT], padding_between=1) for _ in range(stream_count)]
    with model.mimi.streaming(stream_count):
        model.generate(
            entries, [model.make_condition_attributes([voice] * 2, 2.0)] * stream_count, on_frame=decode_frame
        )
    return frame_count


def _measure_frame_rate(run: Callable[[], int]) -> float:
    start = time.perf_counter()
    return run() / (time.perf_counter() - start)


if __name__ == "__main__":
    print(f"torch {torch.__version__} on {DEVICE}, {torch.get_num_threads()} threads")
    for row in measure_builtin_tts():
        gateway_rate, moshi_rate = float(row["ours"]), float(row["peer"])
        ratio = gateway_rate / moshi_rate
        print(
            f"{row['path']:40} {gateway_rate:7.1f} frames/s   moshi {moshi_rate:7.1f}   {ratio:4.1f}x",
            flush=True,
        )
