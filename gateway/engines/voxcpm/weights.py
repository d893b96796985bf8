"""Loads VoxCPM2 and a LoRA. voxcpm loads state dicts non-strictly, so the tensors are validated here."""

import io
import json
from contextlib import redirect_stderr
from pathlib import Path
from typing import Any

import torch
from safetensors import safe_open
from safetensors.torch import load_file
from torch import Tensor

from gateway.config.modules.voxcpm import LoraConfig, VoxCpmConfig
from gateway.engines.voxcpm.compat import voxcpm2
from gateway.errors import SetupError
from gateway.nn.precision import select_dtype

type Shapes = dict[str, tuple[int, ...]]


def load_model(config: VoxCpmConfig, device: torch.device) -> tuple[Any, dict[str, Any] | None]:
    """Return the model, and the details of its LoRA for /health."""
    directory = Path(config.model)
    for name in ("config.json", "model.safetensors"):
        if not (directory / name).is_file():
            raise SetupError(f"model: {directory} lacks {name}")
    architecture = _read_json(directory / "config.json").get("architecture", "voxcpm")
    if architecture.lower() != "voxcpm2":
        raise SetupError(f"model: its architecture is {architecture!r}; only 'voxcpm2' is supported")
    tensors, lora_config = _read_lora(config.lora) if config.lora else ({}, None)
    with redirect_stderr(io.StringIO()):  # voxcpm prints progress and internal warnings
        model = voxcpm2.VoxCPM2Model.from_local(
            str(directory), optimize=False, device=str(device), lora_config=lora_config
        )
    dtype = select_dtype(config.dtype_override, device)
    model.config.dtype = str(dtype).removeprefix("torch.")
    for part in model.children():
        if part is not model.audio_vae:
            part.to(dtype)

    with safe_open(directory / "model.safetensors", "pt") as file:
        stored_names = set(file.keys())
    expected = (name for name, _ in model.named_parameters() if not name.startswith("audio_vae."))
    if missing := [name for name in expected if name not in stored_names and ".lora_" not in name]:
        raise SetupError(f"model: model.safetensors lacks {len(missing)} tensors, such as {missing[0]}")
    if not lora_config:
        return model, None
    _validate_lora_shapes(_get_shapes(tensors), _get_shapes(model.get_lora_state_dict()))
    model.load_state_dict(tensors, strict=False)
    targets = {part: names for part, names in _find_target_modules(tensors).items() if names}
    counts = {"tensors_loaded": len(tensors), "tensors_skipped": 0}
    return model, {"rank": lora_config.r, "alpha": lora_config.alpha, "targets": targets, **counts}


def _read_json(file: Path) -> dict[str, Any]:
    try:
        return dict(json.loads(file.read_text(encoding="utf-8-sig")))
    except (ValueError, TypeError) as error:
        raise SetupError(f"{file} is not a JSON object") from error


def _read_lora(lora: LoraConfig) -> tuple[dict[str, Tensor], Any]:
    """Return the tensors and their `LoRAConfig`. Without lora_config.json, all but alpha is inferred."""
    directory = Path(lora.weights)
    if (file := directory / "lora_weights.safetensors").is_file():
        tensors = load_file(file)
    elif (file := directory / "lora_weights.ckpt").is_file():
        checkpoint = torch.load(file, "cpu", weights_only=True)
        tensors = checkpoint.get("state_dict", checkpoint)
    else:
        raise SetupError(f"lora.weights: {directory} has no lora_weights.safetensors or lora_weights.ckpt")
    # `torch.compile` adds its wrapper's name to the keys.
    tensors = {name.replace("._orig_mod.", "."): tensor for name, tensor in tensors.items()}
    if not (ranks := [len(tensor) for name, tensor in tensors.items() if name.endswith(".lora_A")]):
        raise SetupError(f"lora.weights: {file.name} has no lora_A tensor")
    targets = _find_target_modules(tensors)
    lora_config = {f"enable_{part}": bool(names) for part, names in targets.items()} | {
        "r": ranks[0],
        "target_modules_lm": targets["lm"],
        "target_modules_dit": targets["dit"],
        "target_proj_modules": targets["proj"],
    }
    if (file := directory / "lora_config.json").is_file():
        saved_config = _read_json(file)
        lora_config |= saved_config.get("lora_config", saved_config)
    if lora.alpha:
        lora_config["alpha"] = lora.alpha
    if "alpha" not in lora_config:
        raise SetupError("lora.alpha: required, as no lora_config.json beside the weights gives it")
    return tensors, voxcpm2.LoRAConfig(**lora_config)


def _find_target_modules(tensors: dict[str, Tensor]) -> dict[str, list[str]]:
    """Return the names of the adapted layers, by part of the model."""
    parts = {"base_lm": "lm", "residual_lm": "lm", "feat_decoder": "dit"}
    modules: dict[str, set[str]] = {"lm": set(), "dit": set(), "proj": set()}
    for segments in (name.split(".") for name in tensors if name.endswith(".lora_A")):
        modules[parts.get(segments[0], "proj")].add(segments[-2])
    return {part: sorted(names) for part, names in modules.items()}


def _get_shapes(tensors: dict[str, Tensor]) -> Shapes:
    return {name: tuple(tensor.shape) for name, tensor in tensors.items()}


def _validate_lora_shapes(actual: Shapes, expected: Shapes) -> None:
    mismatches = {
        "are unexpected": [name for name in actual if name not in expected],
        "are missing": [name for name in expected if name not in actual],
        "have the wrong shape": [
            f"{name}: {list(shape)}, not {list(expected[name])}"
            for name, shape in actual.items()
            if expected.get(name, shape) != shape
        ],
    }
    if messages := [
        f"{len(names)} tensors {description} ({names[0]})"
        for description, names in mismatches.items()
        if names
    ]:
        raise SetupError(f"lora.weights do not match the model: {'; '.join(messages)}")
