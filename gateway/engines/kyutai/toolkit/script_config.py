"""The `py` section of a module that runs a built-in script."""

from dataclasses import replace
from pathlib import Path
from typing import Any, Self

import torch
from pydantic import BaseModel, ValidationError

from gateway.config.base import FILE, Dtype, PathSpec
from gateway.config.fetch import fetch_path
from gateway.config.modules.kyutai import Languages
from gateway.engines.base import EngineContext
from gateway.engines.device import describe_torch_runtime, select_torch_device
from gateway.engines.kyutai.loading import wrap_config_errors
from gateway.engines.scripts.host import CURRENT_CONTEXT
from gateway.errors import SetupError
from gateway.nn.checkpoints import Weights, load_mimi
from gateway.nn.precision import select_dtype
from gateway.streams import Runtime

DEFAULT_MIMI_FILE_NAME = "tokenizer-e351c8d8-checkpoint125.safetensors"


class ScriptConfig(BaseModel):
    """The keys that all built-in scripts take. Unknown keys are ignored, as in moshi-server's scripts."""

    hf_repo: str  # a hub repository or a local directory
    mimi_weight: str | None = None
    device: str | None = None

    @classmethod
    def parse_section(cls, section: dict[str, Any]) -> Self:
        try:
            return cls.model_validate(section)
        except ValidationError as error:
            messages = (f"py.{detail['loc'][0]}: {detail['msg']}" for detail in error.errors())
            raise SetupError("; ".join(messages)) from error

    def select_device(self) -> torch.device:
        """`--cpu` and the module's `device` take precedence over `py.device`."""
        context = CURRENT_CONTEXT.get(EngineContext("", "auto", torch.get_num_threads(), None, ""))
        if context.device == "auto" and self.device:
            context = replace(context, device=self.device)
        return select_torch_device(context)

    def fetch_file(self, key: str, default_file_name: str) -> str:
        """Return the local path of the file that `key` names, or of `default_file_name` in `hf_repo`."""
        repository = self.hf_repo if Path(self.hf_repo).is_dir() else f"hf://{self.hf_repo}"
        return fetch_configured_path(key, getattr(self, key) or f"{repository}/{default_file_name}", FILE)

    def load_mimi_weights(self, key: str, codebook_count: int, default_file_name: str) -> Weights:
        path = self.fetch_file(key, default_file_name)
        with wrap_config_errors(f"py.{key}"):
            return load_mimi(path, codebook_count=codebook_count)


class ModelScriptConfig(ScriptConfig):
    """Adds the keys of a script that runs a language model."""

    config_path: str | None = None
    moshi_weight: str | None = None
    dtype: Dtype | None = None
    languages: Languages | None = None

    def describe_runtime(self) -> Runtime:
        device = self.select_device()
        return describe_torch_runtime(device, select_dtype(self.dtype, device))


def fetch_configured_path(key: str, address: str, spec: PathSpec) -> str:
    """Fetch `address`, the value of `key`, and return its local path."""
    try:
        return fetch_path(address, spec)
    except SetupError as error:
        raise SetupError(f"py.{key}: {error}") from error
