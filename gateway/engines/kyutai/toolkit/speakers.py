"""The voices of a TTS checkpoint, as unquantized Mimi latents."""

import logging
from dataclasses import dataclass
from pathlib import Path

import torch
from safetensors import SafetensorError, safe_open
from torch import Tensor

from gateway.config.base import DIRECTORY
from gateway.engines.kyutai.toolkit.checkpoint import Checkpoint
from gateway.engines.kyutai.toolkit.script_config import fetch_configured_path
from gateway.errors import BadInput, SetupError

logger = logging.getLogger(__name__)

SPEAKER_KEY = "speaker_wavs"  # the name of the conditioner, and of the tensor in a voice file
LATENT_DIM = 512
_MAX_LATENT_FRAMES = 250


@dataclass(frozen=True, eq=False)
class Speaker:
    latent: Tensor  # [1, 512, frames]
    # How many of the model's speaker positions it fills. moshi-server uses 2 for a file and 1 for a clone.
    repeat_count: int = 1
    is_cacheable: bool = True  # false for an embedding that is private to one stream

    def __post_init__(self) -> None:
        shape = list(self.latent.shape)
        if len(shape) != 3 or shape[:2] != [1, LATENT_DIM] or not 0 < shape[2] <= _MAX_LATENT_FRAMES:
            expected_shape = f"[1, {LATENT_DIM}, up to {_MAX_LATENT_FRAMES}]"
            raise BadInput(f"a voice has shape {expected_shape}, not {shape}", "voice")
        if not self.latent.abs().max() < 1e4:  # the comparison is also false for NaN
            raise BadInput("a voice's values must be under 10,000", "voice")


def load_voice_directory(address: str, checkpoint: Checkpoint) -> dict[str, Speaker]:
    """Load the voices made for `checkpoint`. Each is named by its relative path, without the model suffix."""
    model_id = checkpoint.config_json["model_id"]
    suffix = f".{model_id['sig']}@{model_id['epoch']}.safetensors"
    directory = Path(fetch_configured_path("voice_folder", address, DIRECTORY))
    speakers = {}
    for path in sorted(directory.glob(f"**/*{suffix}")):
        name = path.relative_to(directory).as_posix().removesuffix(suffix)
        try:
            with safe_open(path, "pt") as tensors:
                latent = tensors.get_tensor(SPEAKER_KEY).to(torch.float32, copy=True)
            speakers[name] = Speaker(latent, repeat_count=2)
        except (SafetensorError, OSError, BadInput) as error:
            logger.warning("skipping voice %s: %s", name, error)
    if not speakers:
        raise SetupError(f"py.voice_folder: {address} contains no valid file named *{suffix}")
    return speakers
