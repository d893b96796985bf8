"""A converted Whisper checkpoint: its files, and the capabilities derived from its layer counts."""

import json
from itertools import product
from pathlib import Path
from typing import Any

from gateway.engines.whisper.vocabulary import Vocabulary
from gateway.engines.whisper.weights import Weights


class WhisperCheckpoint:
    def __init__(self, directory: Path) -> None:
        """`directory` is in CTranslate2's format."""
        self.directory = directory
        self.vocabulary, self.weights = Vocabulary(directory), Weights(directory / "model.bin")
        self.config: dict[str, Any] = json.loads((directory / "config.json").read_text())
        layer_count = len(self.weights.list_layer_scopes("decoder"))
        head_count, _ = self.weights.get_head_shape("decoder")
        # Turbo and distilled models have a pruned decoder, trained only to transcribe. They ignore the task.
        is_pruned = layer_count < len(self.weights.list_layer_scopes("encoder"))
        self.can_translate = self.vocabulary.is_multilingual and not is_pruned
        # A distilled model may list its teacher's alignment heads. Then the upper half of its decoder aligns.
        heads = self.config.get("alignment_heads")
        if not heads or any(layer >= layer_count or head >= head_count for layer, head in heads):
            self.config["alignment_heads"] = list(
                product(range(layer_count // 2, layer_count), range(head_count))
            )
