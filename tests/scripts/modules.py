"""Module configs for the example scripts, and audio that encodes tokens for `readout.py`."""

from pathlib import Path

import numpy as np

from testing.kyutai import FRAME_SAMPLES
from testing.tiny_kyutai import PIECES, format_module_config, get_tokenizer_file

EXAMPLES_DIRECTORY = Path(__file__).with_name("examples")
DELAY_STEPS = 3
VOICE_VALUES = {"low": 0.25, "high": 0.75}


def get_token_id(piece):
    return 4 + PIECES.index(piece)


def build_tones_config(directory, name="tones", *, batch_size=4, **py):
    keys = {"batch_size": batch_size, "text_bos_token": 1, "py": {"voices": VOICE_VALUES} | py}
    return format_module_config(name, "Py", keys | _get_file_keys(directory, "tones.py"))


def build_readout_config(directory, name="readout", *, batch_size=4):
    keys = {"batch_size": batch_size, "asr_delay_in_tokens": DELAY_STEPS, "py": {"delay": DELAY_STEPS}}
    return format_module_config(name, "PyBatchedAsr", keys | _get_file_keys(directory, "readout.py"))


def build_seconds_config(name="seconds", **keys):
    defaults = {"script": str(EXAMPLES_DIRECTORY / "seconds.py"), "py": {"nested": {"scales": [1, 2.0]}}}
    return format_module_config(name, "PyPost", defaults | keys)


def encode_tokens(*tokens):
    return np.repeat(np.array(tokens, np.float32) / 100, FRAME_SAMPLES)


def encode_words(text):
    """Return one frame for each word, each followed by a frame of silence."""
    return encode_tokens(*(value for word in text.split() for value in (get_token_id(f"▁{word}"), 0)))


def _get_file_keys(directory, script):
    return {
        "script": str(EXAMPLES_DIRECTORY / script),
        "text_tokenizer_file": str(get_tokenizer_file(directory)),
    }
