"""Kyutai's module types at toy size: real Mimi, seeded random language models, and their TOML.

Both the gateway and moshi-server load these files, so they can test numerical parity. The models'
output is meaningless.
"""

import json
import os
import re
import string
import tomllib
from functools import cache
from pathlib import Path

import numpy as np
from filelock import FileLock
from huggingface_hub import hf_hub_download
from safetensors.numpy import save_file
from sentencepiece.sentencepiece_model_pb2 import ModelProto

from gateway.config.modules.kyutai_model import ModelSection
from gateway.engines.kyutai.model_config import build_model_config
from gateway.nn.checkpoints import load_mimi
from gateway.nn.shapes import get_lm_shapes, get_speaker_shapes
from gateway.utils.cache import get_cache_directory
from testing.kyutai import SAMPLE_RATE, encode_audio

SAMPLE_TEXT = "the quick brown fox jumps over a lazy dog and runs to his den"
PIECES = ["▁", *(f"▁{word}" for word in SAMPLE_TEXT.split()), *string.ascii_lowercase, *".,?"]
VOCAB_SIZE = 4 + len(PIECES)
WORD_BOUNDARY_TOKEN, PAD_TOKEN = 0, 3
ASR_DELAY_STEPS, TTS_DELAY_STEPS, ACOUSTIC_DELAY_STEPS = 6, 4, 2
MODEL_DIM = 32
# Disables load-based admission, so that a busy machine admits every stream that has a slot.
UNLIMITED_LOAD_CONFIG = "[limits]\nmax_load = 1000\n"

_ASR_SEED = 5  # gives a model that emits word, boundary and padding tokens
_TRANSFORMER = {
    "d_model": MODEL_DIM,
    "num_heads": 4,
    "num_layers": 2,
    "dim_feedforward": 4 * MODEL_DIM,
    "context": 24,
    "max_period": 10_000,
    "gating": "silu",
    "norm": "RmsNorm",
    "positional_embedding": "Rope",
    "causal": True,
    "norm_first": True,
    "bias_ff": False,
    "bias_attn": False,
    "kv_repeat": 1,
    "use_conv_block": False,
    "use_conv_bias": True,
    "conv_layout": False,
    "conv_kernel_size": 3,
    "max_seq_len": 4096,
}
_DEPFORMER_TRANSFORMER = _TRANSFORMER | {
    "d_model": 16,
    "num_heads": 2,
    "num_layers": 1,
    "dim_feedforward": 64,
    "context": 8,
}
_MODEL = {
    "text_in_vocab_size": VOCAB_SIZE + 1,
    "text_out_vocab_size": VOCAB_SIZE,
    "audio_vocab_size": 2049,
    "audio_codebooks": 8,
    "transformer": _TRANSFORMER,
}
_DEPFORMER = {"num_slices": 8, "transformer": _DEPFORMER_TRANSFORMER | {"positional_embedding": "None"}}
_SPECIAL_TOKENS = {
    "text_pad_token": PAD_TOKEN,
    "text_eop_token": WORD_BOUNDARY_TOKEN,
    "text_start_token": VOCAB_SIZE,
}


def build_asr_config(directory, name="asr", *, type="BatchedAsr", **overrides):
    """Return the TOML of a module on /api/NAME. In every builder, an override of None removes that key."""
    delay = {"type": "ContinuousAttribute", "dim": 8, "scale_factor": 2.0, "max_period": 100.0}
    model = _MODEL | {"extra_heads": {"num_heads": 4, "dim": 6}, "conditioners": {"delay": delay}}
    defaults = {"asr_delay_in_tokens": ASR_DELAY_STEPS, "batch_size": 8, "temperature": 0.0}
    defaults |= {"conditioning_learnt_padding": True} if type == "BatchedAsr" else {"conditioning_delay": 0.5}
    return format_module_config(
        name, type, _write_model_files(directory, "asr", model, seed=_ASR_SEED) | defaults | overrides
    )


def build_tts_config(directory, name="tts", **overrides):
    """The voices are `ready`, a precomputed source, and the 3 s files `one.wav` and `two.wav`."""
    voice_directory = Path(directory) / "voices"
    voice_directory.mkdir(parents=True, exist_ok=True)
    # moshi-server can apply guidance only to a source with the length of the null source.
    source = np.random.default_rng(1).standard_normal((1, 3 * 125, MODEL_DIM), np.float32)
    save_file({"ca_src": source}, Path(directory) / "ready.safetensors")
    for seed, file in enumerate(["one.wav", "two.wav"]):
        (voice_directory / file).write_bytes(encode_audio(generate_test_audio(3, 100 + seed)))
    model = _MODEL | {
        "transformer": _TRANSFORMER | {"cross_attention": ["Normal", "LayerNorm", 0]},
        "depformer": _DEPFORMER,
        "conditioners": {"control": _build_lut_conditioner("ok", "also_good")},
    }
    generation = _SPECIAL_TOKENS | {
        "acoustic_delay": ACOUSTIC_DELAY_STEPS,
        "text_audio_delay_in_tokens": TTS_DELAY_STEPS,
        "extra_steps": 5,
        "text_bos_token": 1,
        "text_eos_token": 2,
        "max_consecutive_pads": 3,
        "speaker_cond_duration_s": 2.0,
        "speaker_cond_dim": MODEL_DIM,
        "speaker_cond_n_speakers": 3,
    }
    defaults = {
        "speaker_tokenizer_file": str(get_mimi_file()),
        "voices": {"ready": str(Path(directory) / "ready.safetensors")},
        "voice_dir": str(voice_directory),
        "generation": generation,
    }
    return format_module_config(
        name,
        "Tts",
        _write_model_files(directory, "tts", model, get_speaker_shapes(MODEL_DIM)) | defaults | overrides,
    )


def build_lm_config(directory, name="lm", *, is_deterministic=False, **overrides):
    """`is_deterministic` scales the logits so much that sampling is equivalent to argmax."""
    conditioners = {"description": _build_lut_conditioner("bad", "very_good")}
    model = _MODEL | {"audio_codebooks": 16, "depformer": _DEPFORMER, "conditioners": conditioners}
    gen = _SPECIAL_TOKENS | {"acoustic_delay": ACOUSTIC_DELAY_STEPS, "audio_vocab_size": 2049}
    gen |= {"generated_audio_codebooks": 8, "input_audio_codebooks": 8}
    return format_module_config(
        name,
        "Lm",
        _write_model_files(directory, name, model, logit_scale=1e5 if is_deterministic else 1)
        | {"gen": gen}
        | overrides,
    )


def build_rooms_config(name="rooms", **overrides):
    defaults = {"path": None, "send_path": f"/api/{name}/send", "recv_path": f"/api/{name}/recv"}
    defaults |= {
        "audio_tokenizer_file": str(get_mimi_file()),
        "auth_recv": True,
        "dtype_override": "f32",
        "threads": 1,
    }
    return format_module_config(
        name, "Mimi", defaults | {"rooms": ["lobby", "hall"], "default_room": "lobby"} | overrides
    )


def format_module_config(name, module_type, values):
    section = {"type": module_type, "path": f"/api/{name}"} | values
    lines = [f"{key} = {_format_toml_value(value)}\n" for key, value in section.items() if value is not None]
    return f"\n[modules.{name}]\n{''.join(lines)}"


def parse_module_config(toml):
    """Return the section of the only module in `toml`."""
    (section,) = tomllib.loads(toml)["modules"].values()
    return section


@cache
def get_mimi_file():
    """The public Mimi weights in Kyutai's layout, the only one that moshi-server reads.

    The environment variable MIMI_FILE replaces them with a local file in that layout.
    """
    if "MIMI_FILE" in os.environ:
        return Path(os.environ["MIMI_FILE"])
    file = get_cache_directory("tests") / "mimi-kyutai.safetensors"
    with FileLock(file.with_suffix(".lock")):
        if not file.exists():
            weights = load_mimi(hf_hub_download("kyutai/mimi", "model.safetensors"))
            save_file(
                {name: tensor.contiguous().numpy() for name, tensor in weights.items()},
                file.with_suffix(".part"),
            )
            file.with_suffix(".part").rename(file)
    return file


def get_tokenizer_file(directory, size=VOCAB_SIZE):
    """SentencePiece with Kyutai's four special tokens, the words of SAMPLE_TEXT, letters, and filler."""
    model, piece_types = ModelProto(), ModelProto.SentencePiece
    model.trainer_spec.pad_id, model.normalizer_spec.name = PAD_TOKEN, "identity"
    model.pieces.add(piece="<unk>", type=piece_types.UNKNOWN)
    for piece in ("<s>", "</s>", "<pad>"):
        model.pieces.add(piece=piece, type=piece_types.CONTROL)
    for piece in [*PIECES, *(f"#{index}" for index in range(VOCAB_SIZE, size))]:
        model.pieces.add(piece=piece, score=-1)
    file = Path(directory) / "tokenizer.model"
    file.write_bytes(model.SerializeToString())
    return file


def generate_test_audio(seconds, seed=0):
    """Vowel-like bursts, which Mimi encodes to varied codes."""
    rng = np.random.default_rng(seed)
    time = np.arange(round(seconds * SAMPLE_RATE)) / SAMPLE_RATE
    knots = np.arange(0, seconds + 0.2, 0.1)

    def generate_envelope(low, high):
        return np.interp(time, knots, rng.uniform(low, high, len(knots)))

    phase = 2 * np.pi * np.cumsum(generate_envelope(90, 260)) / SAMPLE_RATE
    voiced = sum(generate_envelope(0, 1) * np.sin(harmonic * phase) / harmonic for harmonic in range(1, 12))
    return (0.2 * generate_envelope(0, 1) * voiced + 0.003 * rng.standard_normal(len(time))).astype(
        np.float32
    )


def _build_lut_conditioner(*values):
    return {"type": "Lut", "n_bins": len(values), "dim": 8, "possible_values": list(values)}


def _write_model_files(directory, file_stem, model, extra_shapes=None, logit_scale=1, seed=0):
    Path(directory).mkdir(parents=True, exist_ok=True)
    rng, weights = np.random.default_rng(seed), {}
    for name, shape in (
        get_lm_shapes(build_model_config(ModelSection.model_validate(model))) | (extra_shapes or {})
    ).items():
        values = rng.standard_normal(shape, np.float32)
        weights[name] = 1 + 0.2 * values if "norm" in name else values * shape[-1] ** -0.5
        if re.fullmatch(r"(text_linear|depformer\.\d+\.linear_out)\.weight", name):
            weights[name] *= logit_scale
    # These two tokens are then sampled in about half of the steps, which gives many short words.
    weights["text_linear.weight"][[WORD_BOUNDARY_TOKEN, PAD_TOKEN]] *= 3 if logit_scale == 1 else 1.5
    save_file(weights, file := Path(directory) / f"{file_stem}.safetensors")
    return {
        "lm_model_file": str(file),
        "text_tokenizer_file": str(get_tokenizer_file(directory)),
        "audio_tokenizer_file": str(get_mimi_file()),
        "dtype_override": "f32",
        "threads": 1,  # more do not help a tiny model, and are slow on a busy machine
        "model": model,
    }


def _format_toml_value(value):
    if isinstance(value, dict):
        pairs = (f"{json.dumps(key)} = {_format_toml_value(item)}" for key, item in value.items())
        return f"{{ {', '.join(pairs)} }}"
    return json.dumps(value, ensure_ascii=False)
