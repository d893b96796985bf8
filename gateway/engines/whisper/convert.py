"""Converts a Transformers checkpoint of Whisper to CTranslate2's format, once."""

import json
import subprocess
import sys
from functools import partial
from pathlib import Path

from gateway.errors import SetupError
from gateway.utils.cache import convert_once


def convert_checkpoint(directory: Path) -> Path:
    """Return the CTranslate2 directory for `directory`, which may be one already."""
    if (directory / "model.bin").is_file():
        return directory
    if not (directory / "config.json").is_file():
        raise SetupError(
            f"model: {directory} has neither Transformers' config.json nor CTranslate2's model.bin"
        )
    return convert_once(directory.iterdir(), "whisper", partial(_convert_in_subprocess, directory))


def _convert_in_subprocess(source: Path, target: Path) -> None:
    """The engine's process would otherwise keep torch and transformers in memory."""
    result = subprocess.run([sys.executable, "-P", __file__, source, target], capture_output=True, text=True)
    if result.returncode:
        cause = result.stderr.strip().rpartition("\n")[2]
        raise SetupError(f"model: cannot convert {source} as a Whisper model: {cause}")


def _run_converter(source: str, target: str) -> None:
    from ctranslate2.converters import TransformersConverter
    from transformers import AutoTokenizer

    from gateway.engines.whisper.vocabulary import Vocabulary

    # Whisper was trained and released in f16, so this loses nothing.
    TransformersConverter(source).convert(target, quantization="float16", force=True)
    AutoTokenizer.from_pretrained(source).backend_tokenizer.save(str(Path(target, "tokenizer.json")))
    # The converter finds the language tokens only in generation_config.json, which older checkpoints lack.
    config_path = Path(target, "config.json")
    config = json.loads(config_path.read_text())
    config["lang_ids"] = config.get("lang_ids") or list(Vocabulary(Path(target)).language_tokens)
    config_path.write_text(json.dumps(config))


if __name__ == "__main__":
    _run_converter(*sys.argv[1:])
