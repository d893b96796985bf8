"""Imports `voxcpm` on current torch, without the packages that only its audio file readers need."""

import importlib
import sys
from types import ModuleType, SimpleNamespace
from typing import Any

import torch

# transformers probes for `_STUBBED_MODULES` on import and must not find the stubs, so it is imported first.
from transformers import LlamaTokenizerFast, PreTrainedTokenizer  # noqa: F401

_STUBBED_MODULES = ("librosa", "torchaudio")


def _import_voxcpm2() -> Any:
    stubbed = [name for name in _STUBBED_MODULES if name not in sys.modules]
    sys.modules.update({name: ModuleType(name) for name in stubbed})
    # torch has removed `jit.script`, with which voxcpm decorates one activation function.
    vars(torch.jit).setdefault("script", lambda function: function)
    try:
        module: Any = importlib.import_module("voxcpm.model.voxcpm2")
    finally:
        for name in stubbed:
            del sys.modules[name]
    # voxcpm is passed a `Recording` instead of a path, so that voice clips are never written to disk.
    module.librosa = SimpleNamespace(load=lambda recording, sr, mono: (recording.pcm, sr))
    module.tqdm = iter
    return module


class Recording(SimpleNamespace):
    """Has `pcm` at the sample rate of the model's audio encoder."""


voxcpm2 = _import_voxcpm2()
