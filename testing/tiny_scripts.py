"""Checkpoints in the layout of `moshi`, at toy size with seeded random weights, and real Mimi.

They test the numerical parity of the built-in scripts with `moshi`, not audio quality.
"""

import json
from pathlib import Path

import torch
from moshi.models import loaders
from safetensors.torch import save_file

from testing.tiny_kyutai import PAD_TOKEN, VOCAB_SIZE, WORD_BOUNDARY_TOKEN, get_mimi_file, get_tokenizer_file

VOICE_SUFFIX = ".tiny@7.safetensors"
VOICE_NAMES = ("cast/alba.wav", "cast/bruno.wav", "narrator.wav")
_COMMON_CONFIG = {
    "card": 2048,
    "n_q": 8,
    "dim": 32,
    "text_card": VOCAB_SIZE,
    "existing_text_padding_id": PAD_TOKEN,
    "num_heads": 4,
    "num_layers": 2,
    "hidden_scale": 4.125,
    "causal": True,
    "layer_scale": None,
    "context": 20,
    "max_period": 10_000,
    "gating": "silu",
    "norm": "rms_norm_f32",
    "positional_embedding": "rope",
    "depformer_dim": 16,
    "depformer_num_heads": 2,
    "depformer_num_layers": 2,
    "depformer_dim_feedforward": 48,
    "depformer_multi_linear": True,
    "depformer_pos_emb": "none",
    "depformer_weights_per_step": True,
    "model_id": {"sig": "tiny", "epoch": 7},
}
STT_CONFIG = _COMMON_CONFIG | {"dep_q": 0, "delays": [0] * 9, "extra_heads_num_heads": 4, "model_type": "stt"}
# Without a `cfg` conditioner, guidance is not distilled, so it doubles the batch.
UNCONDITIONED_TTS_CONFIG = _COMMON_CONFIG | {
    "dep_q": 8,
    "delays": [0, 0, *[2] * 7],
    "hidden_scale": 4,
    "model_type": "tts",
    "tts_config": {"audio_delay": 0.4},
}


def _build_lut_conditioner(*values):
    return {
        "type": "lut",
        "lut": {"n_bins": len(values), "dim": 8, "tokenizer": "noop", "possible_values": values},
    }


# The published 1.6b model's features: speakers by cross-attention, a second text stream, distilled guidance.
TTS_CONFIG = UNCONDITIONED_TTS_CONFIG | {
    "hidden_scale": 4.125,
    "tts_config": {"audio_delay": 0.4, "second_stream_ahead": 2},
    "depformer_low_rank_embeddings": 8,
    "depformer_weights_per_step_schedule": [0, 1, 2, 3, 4, 4, 5, 5],
    "demux_second_stream": True,
    "cross_attention": True,
    "conditioners": {
        "speaker_wavs": {"type": "tensor", "tensor": {"dim": 512}},
        "cfg": _build_lut_conditioner("1.0", "1.5", "2.0"),
        "control": _build_lut_conditioner("ok"),
    },
    "fuser": {
        "cross_attention_pos_emb": True,
        "cross_attention_pos_emb_scale": 1,
        "sum": ["control", "cfg"],
        "prepend": [],
        "cross": ["speaker_wavs"],
    },
}


def write_checkpoint(directory, config, device="cpu", dtype=torch.float32):
    """Write a model repository with voices to `directory`. Return the `py` section that selects it."""
    directory = Path(directory)
    (directory / "voices/cast").mkdir(parents=True)
    (directory / "config.json").write_text(json.dumps(config))
    get_tokenizer_file(directory)
    torch.manual_seed(0)
    model = load_checkpoint_info(directory).get_moshi(device=device, dtype=dtype, load_weight=False)
    model.requires_grad_(False)
    for name, parameter in model.named_parameters():
        values = torch.randn_like(parameter)
        parameter.copy_(1 + 0.2 * values if "norm" in name else values * parameter.shape[-1] ** -0.5)
    model.text_linear.weight[[WORD_BOUNDARY_TOKEN, PAD_TOKEN]] *= 3  # gives many short words
    save_file(model.state_dict(), directory / "model.safetensors")
    for name in VOICE_NAMES:
        save_file(
            {"speaker_wavs": 4 * torch.randn(1, 512, 125)}, directory / "voices" / f"{name}{VOICE_SUFFIX}"
        )
    py = {"hf_repo": str(directory), "mimi_weight": str(get_mimi_file()), "dtype": "f32", "temp": 0}
    return py | {"voice_folder": str(directory / "voices"), "default_voice": "narrator.wav"}


def load_checkpoint_info(directory):
    """Return the `CheckpointInfo` with which `moshi` loads `directory`."""
    directory = Path(directory)
    files = (
        directory / "model.safetensors",
        get_mimi_file(),
        directory / "tokenizer.model",
        directory / "config.json",
    )
    return loaders.CheckpointInfo.from_hf_repo("unused", *files)
