"""Parakeet's model runner against transformers, from samples to tokens, on clips of noise."""

import warnings
from collections.abc import Iterator
from functools import partial

import numpy as np
import torch
from transformers import ParakeetFeatureExtractor, ParakeetForTDT

from bench.gpu.plan import Plan
from bench.harness import Measurement, measure_interleaved, time_call
from bench.random_models import DEVICE, DTYPE
from gateway.engines.cancellation import Cancellation
from gateway.engines.parakeet.checkpoint import Checkpoint
from gateway.engines.parakeet.features import SAMPLE_RATE
from gateway.engines.parakeet.runner import ModelRunner, Window
from gateway.engines.parakeet.torch_backend import TorchBackend
from testing import tiny_parakeet

_CLIP_SECONDS = 10


def measure_parakeet(plan: Plan) -> Iterator[Measurement]:
    width = 1024 // plan.width_divisor
    with DEVICE:
        tiny_parakeet.save_model(
            directory := plan.directory / "parakeet",
            encoder_sizes={
                "hidden_size": width,
                "intermediate_size": 4 * width,
                "num_hidden_layers": 24 // plan.depth_divisor,
                "num_attention_heads": 8,
                "num_key_value_heads": 8,
                "subsampling_conv_channels": width // 4,
            },
            predictor_width=640 // plan.width_divisor,
            vocabulary_size=8193,
        )
    checkpoint = Checkpoint(directory)
    runner = ModelRunner(TorchBackend(checkpoint, DEVICE, DTYPE), checkpoint)
    peer = ParakeetForTDT.from_pretrained(directory, dtype=DTYPE).to(DEVICE).eval()
    extractor = ParakeetFeatureExtractor(feature_size=checkpoint.mel_count)
    warnings.filterwarnings("ignore", "Using the model-agnostic default")  # the length follows the audio

    @torch.inference_mode()
    def run_peer(clips: np.ndarray) -> torch.Tensor:
        inputs = extractor(list(clips), sampling_rate=SAMPLE_RATE, return_tensors="pt")
        return peer.generate(**inputs.to(DEVICE, DTYPE)).sequences.cpu()

    for batch_size in plan.parakeet_batch_sizes:
        clips = np.random.default_rng(0).standard_normal(
            (batch_size, _CLIP_SECONDS * SAMPLE_RATE), np.float32
        )
        run_ours = partial(runner.decode_windows, [Window(clip, 0, Cancellation()) for clip in clips])
        medians = measure_interleaved(
            7,
            ours=lambda _, run_ours=run_ours: time_call(run_ours),
            peer=lambda _, clips=clips: time_call(run_peer, clips),
        )
        token_count = int((run_peer(clips) != checkpoint.blank_token).sum())
        yield Measurement(
            f"Parakeet, batch of {batch_size}",
            "x real time",
            *(batch_size * _CLIP_SECONDS / seconds for seconds in medians.values()),
            "transformers",
            target=2,
            details={"tokens_per_second": token_count / batch_size / _CLIP_SECONDS},
        )
