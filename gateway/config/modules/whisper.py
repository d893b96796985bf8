"""The config section of Whisper."""

from typing import Annotated, Literal

from pydantic import PositiveInt

from gateway.config.base import OfflineSttModuleConfig, PathSpec

WHISPER_FILES = (
    "*.json",
    "vocabulary.txt",
    ("tokenizer.json", "merges.txt"),
    # Repositories hold the same weights in several formats, of which only one is fetched.
    ("model.bin", "model.safetensors", "model-*.safetensors", "pytorch_model.bin", "pytorch_model-*.bin"),
)


class WhisperConfig(OfflineSttModuleConfig):
    has_background_threads = True

    model: Annotated[str, PathSpec("model", WHISPER_FILES)]
    beam_size: PositiveInt = 5
    early_words: bool = True
    padding_stride: PositiveInt | None = None
    compute_type: Literal[
        "auto", "int8", "int8_float16", "int8_bfloat16", "float16", "bfloat16", "float32"
    ] = "auto"
