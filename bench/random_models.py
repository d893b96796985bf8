"""Kyutai's models with random weights, which cost the same as real ones, for the gateway and for `moshi`."""

import math
import tomllib
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from pathlib import Path
from typing import Any

import torch
from moshi.models import LMModel, loaders
from safetensors.torch import save_file
from torch import Tensor

from gateway.bundled import CONFIGS_DIRECTORY
from gateway.nn.precision import select_dtype
from gateway.nn.shapes import get_mimi_shapes
from testing import tiny_kyutai, tiny_scripts

type Section = dict[str, Any]  # a module's table in the TOML file

DEVICE = torch.device("cuda" if torch.cuda.is_available() else "cpu")
DTYPE = select_dtype(None, DEVICE)
TTS_CODEBOOK_COUNT = 24


@cache
def make_mimi_weights() -> dict[str, Tensor]:
    """Scaled so that activations keep their variance, and the codes vary with the audio."""
    generator, weights = torch.Generator().manual_seed(0), {}
    for name, shape in get_mimi_shapes().items():
        values = torch.randn(shape, generator=generator)
        if len(shape) > 1:
            fan_in = 2 * shape[0] if ".convtr." in name and shape[1] > 1 else math.prod(shape[1:])
            weights[name] = values * fan_in**-0.5
        elif name.endswith((".bias", ".scale")):
            weights[name] = values / 100
        else:
            weights[name] = torch.ones(shape)
    return weights


@contextmanager
def open_moshi_mimi(stream_count: int, codebook_count: int) -> Iterator[Any]:
    model = loaders.get_mimi(None, device=DEVICE, num_codebooks=codebook_count)
    model.load_state_dict(dict(make_mimi_weights()))
    with model.streaming(stream_count):
        yield model


def load_bundled_section(name: str, width_divisor: int = 1, depth_divisor: int = 1) -> Section:
    """Return the only module of the bundled config `name`, with smaller transformers."""
    (section,) = tomllib.loads((CONFIGS_DIRECTORY / f"{name}.toml").read_text())["modules"].values()
    for model in filter(None, (section["model"], section["model"].get("depformer"))):
        transformer = model["transformer"]
        for key in ("d_model", "num_heads", "dim_feedforward"):
            transformer[key] //= width_divisor
        transformer["num_layers"] = max(transformer["num_layers"] // depth_divisor, 1)
    return section


def build_moshi_model(section: Section, dtype: torch.dtype = DTYPE) -> Any:
    """Return the `moshi` language model that has the shape of `section`."""
    model, transformer = section["model"], section["model"]["transformer"]
    arguments = loaders._lm_kwargs | {
        "dim": transformer["d_model"],
        **{key: transformer[key] for key in ("num_heads", "num_layers", "context", "max_period")},
        "text_card": model["text_out_vocab_size"],
        "n_q": model["audio_codebooks"],
        "extra_heads_num_heads": model.get("extra_heads", {}).get("num_heads", 0),
    }
    if depformer := model.get("depformer", {}).get("transformer"):
        arguments |= {f"depformer_{key}": depformer[key] for key in ("num_heads", "num_layers")}
        arguments["depformer_dim"] = depformer["d_model"]
        arguments["depformer_dim_feedforward"] = int(arguments["hidden_scale"] * depformer["d_model"])
        arguments["delays"] = [0, *[0, *[section["gen"]["acoustic_delay"]] * 7] * 2]
    else:
        arguments |= {"dep_q": 0, "delays": [0] * (model["audio_codebooks"] + 1)}
    # `moshi`'s own initialization takes minutes on a CPU.
    moshi_model = LMModel(**arguments, device="meta", dtype=dtype).to_empty(device=DEVICE)
    torch.manual_seed(0)
    for name, parameter in moshi_model.requires_grad_(False).named_parameters():
        limit = (3 / parameter.shape[-1]) ** 0.5
        parameter.fill_(1) if "norm" in name else parameter.uniform_(-limit, limit)
    return moshi_model.eval()


def write_module_files(directory: Path, section: Section, weights: dict[str, Tensor]) -> Section:
    """Save `weights` and a tokenizer in `directory`. Return `section` with these files."""
    save_file(weights, weights_path := directory / "model.safetensors")
    tokenizer_path = tiny_kyutai.get_tokenizer_file(directory, section["model"]["text_out_vocab_size"])
    return section | {
        "lm_model_file": str(weights_path),
        "text_tokenizer_file": str(tokenizer_path),
        "audio_tokenizer_file": str(tiny_kyutai.get_mimi_file()),
    }


def build_tts_config(width_divisor: int = 1, depth_divisor: int = 1) -> dict[str, Any]:
    """Return the config.json of tts-1.6b with smaller transformers. Its text vocabulary is a toy's."""
    widths = {"dim": 2048, "num_heads": 16, "depformer_dim": 1024, "depformer_num_heads": 16}
    widths |= {"depformer_dim_feedforward": 3072, "depformer_low_rank_embeddings": 128}
    depths = {"num_layers": 16, "depformer_num_layers": 4}
    return tiny_scripts.TTS_CONFIG | {
        **{key: width // width_divisor for key, width in widths.items()},
        **{key: max(depth // depth_divisor, 1) for key, depth in depths.items()},
        "n_q": 32,
        "dep_q": 32,
        "delays": [0, 0, *[2] * 31],
        "context": 500,
        "depformer_weights_per_step_schedule": [*range(8), *[8] * 8, *[9] * 8, *[10] * 8],
        "tts_config": {"audio_delay": 1.28, "second_stream_ahead": 2},
    }
