"""Tiny language models of the real architecture, with seeded random weights."""

from dataclasses import replace

import torch
from torch import Tensor

from gateway.nn.config import DepformerConfig, ExtraHeadsConfig, LmConfig, TransformerConfig
from gateway.nn.lm import LanguageModel
from gateway.nn.shapes import get_lm_shapes
from tests.nn.schedule import SLOT_COUNT

CPU = torch.device("cpu")
MAIN_TRANSFORMER = TransformerConfig(
    d_model=32, num_heads=4, num_layers=2, dim_feedforward=128, context=12, max_period=1000, gating="silu"
)
DEPTH_TRANSFORMER = replace(
    MAIN_TRANSFORMER, d_model=16, num_heads=2, dim_feedforward=64, context=8, positional_embedding="None"
)
ASR_CONFIG = LmConfig(
    text_in_vocab_size=41,
    text_out_vocab_size=40,
    audio_vocab_size=25,
    audio_codebooks=6,
    transformer=MAIN_TRANSFORMER,
    extra_heads=ExtraHeadsConfig(num_heads=2, dim=6),
)
DUPLEX_CONFIG = replace(ASR_CONFIG, depformer=DepformerConfig(4, DEPTH_TRANSFORMER), extra_heads=None)


def make_random_weights(config: LmConfig) -> dict[str, Tensor]:
    torch.manual_seed(0)
    return {
        name: 1 + 0.2 * torch.randn(shape) if "norm" in name else torch.randn(shape) * shape[-1] ** -0.5
        for name, shape in get_lm_shapes(config).items()
    }


def make_random_tokens(config: LmConfig, row_count: int) -> tuple[Tensor, Tensor]:
    text = torch.randint(-1, config.text_in_vocab_size, (row_count,))
    if config.demux_second_text_stream:
        second = torch.randint(-20, config.text_in_vocab_size, (row_count,)).clamp(min=-1)
        text = torch.where(text < 0, text, text + (second + 1) * config.text_in_vocab_size)
    return text, torch.randint(-1, config.audio_vocab_size, (row_count, config.audio_codebooks))


def build_model(config: LmConfig, weights: dict[str, Tensor], device=CPU) -> LanguageModel:
    return LanguageModel(config, weights, slot_count=SLOT_COUNT, device=device, dtype=torch.float32)


def assert_close(actual, expected) -> None:
    torch.testing.assert_close(actual, expected, atol=1e-4, rtol=0, check_device=False)
