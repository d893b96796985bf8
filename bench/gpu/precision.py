"""The error of the 8-bit KV cache in stt-1b's logits, beside the error that bf16 itself causes."""

import math
from collections.abc import Iterator

import torch

from bench.gpu.plan import Plan
from bench.harness import Measurement
from bench.random_models import DEVICE
from gateway.config.modules.kyutai_model import ModelSection
from gateway.engines.kyutai.model_config import build_model_config
from gateway.nn.checkpoints import load_lm
from gateway.nn.lm import LanguageModel

_STREAM_COUNT = 4


def measure_cache_error(plan: Plan) -> Iterator[Measurement]:
    """All models read the same random tokens, until the context is full."""
    section = plan.get_stt_section()
    config = build_model_config(ModelSection.model_validate(section["model"]))
    weights, step_count = load_lm(section["lm_model_file"], config), config.transformer.context
    audio = torch.randint(config.audio_vocab_size, (step_count, _STREAM_COUNT, config.audio_codebooks))

    def compute_logits(dtype: torch.dtype, int8_cache: bool = False) -> torch.Tensor:
        model = LanguageModel(
            config, weights, slot_count=_STREAM_COUNT, device=DEVICE, dtype=dtype, int8_cache=int8_cache
        )
        return torch.cat(
            [model.step(range(_STREAM_COUNT), codes[:, 0], codes).text_logits for codes in audio]
        )

    f32, bf16 = compute_logits(torch.float32), compute_logits(torch.bfloat16)
    bf16_int8 = compute_logits(torch.bfloat16, int8_cache=True)
    for label, logits, reference in [
        ("bf16 against f32", bf16, f32),
        ("bf16 with the 8-bit cache against f32", bf16_int8, f32),
        ("bf16 with the 8-bit cache against bf16", bf16_int8, bf16),
        ("f32 with the 8-bit cache against f32", compute_logits(torch.float32, int8_cache=True), f32),
    ]:
        snr_db = 20 * math.log10(reference.norm() / (logits - reference).norm())
        yield Measurement(f"stt-1b logits, {label}", "dB SNR", snr_db)
