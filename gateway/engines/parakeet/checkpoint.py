"""A Parakeet TDT checkpoint in the layout of Transformers."""

import json
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray
from safetensors import safe_open

from gateway.config.modules.parakeet import PARAKEET_FILES
from gateway.errors import SetupError


class Checkpoint:
    def __init__(self, directory: Path) -> None:
        self.files = [directory / name for name in PARAKEET_FILES]
        for path in self.files:
            if not path.is_file():
                raise SetupError(
                    f"model: {directory} lacks {path.name}; it must be a Transformers checkpoint"
                )
        config = json.loads((directory / "config.json").read_bytes())
        if (model_type := config.get("model_type")) != "parakeet_tdt":
            raise SetupError(f"model: {directory} has model_type={model_type!r}; expected 'parakeet_tdt'")
        self.directory = directory
        self.encoder_config: dict[str, Any] = config["encoder_config"]
        self.blank_token: int = config["blank_token_id"]
        self.vocabulary_size: int = config["vocab_size"]  # including the blank
        self.durations: list[int] = config["durations"]  # in encoder frames
        self.max_symbols_per_frame: int = config["max_symbols_per_step"]
        self.predictor_layer_count: int = config["num_decoder_layers"]
        self.predictor_width: int = config["decoder_hidden_size"]
        self.mel_count: int = self.encoder_config["num_mel_bins"]
        with self._open_weights() as file:
            self._tensor_names = frozenset(file.keys())

    def __contains__(self, name: str) -> bool:
        return name in self._tensor_names

    def __getitem__(self, name: str) -> NDArray[np.float32]:
        with self._open_weights() as file:  # unmapped after each tensor, so its pages do not stay resident
            return np.asarray(file.get_tensor(name), np.float32)

    def _open_weights(self) -> Any:
        return safe_open(self.directory / "model.safetensors", "numpy")
