"""The config section of Kokoro."""

from typing import Annotated

from gateway.config.base import DIRECTORY, PathSpec, TtsModuleConfig

MODEL_FILE = "onnx/model.onnx"


class KokoroConfig(TtsModuleConfig):
    has_background_threads = True

    model: Annotated[str, PathSpec("model", (MODEL_FILE, "tokenizer.json", "voices/*.bin"))]
    voices_dir: Annotated[str | None, DIRECTORY] = None  # further NAME.bin files
    default_voice: str | None = None
