"""The host of a PyPost script, which maps an audio clip to an array."""

import numpy as np
from numpy.typing import NDArray

from gateway.config.modules.scripts import PyPostConfig
from gateway.engines.base import Engine, EngineContext
from gateway.engines.scripts.host import load_script
from gateway.streams import Pcm


class ScriptPost(Engine):
    def __init__(self, config: PyPostConfig, context: EngineContext) -> None:
        self._script = load_script(config, context, "voice.py", "run_one")

    def embed_clip(self, pcm: Pcm) -> NDArray[np.float32]:
        result = self._script.run_one(pcm)
        if not isinstance(result, np.ndarray) or result.dtype != np.float32:
            actual_type = getattr(result, "dtype", type(result).__name__)
            raise TypeError(f"run_one must return a NumPy array of float32, not {actual_type}")
        return np.array(result, order="C")  # a copy: the script may reuse its array before this is sent
