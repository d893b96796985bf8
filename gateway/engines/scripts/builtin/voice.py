"""The gateway's built-in PyPost script: encodes 10 s of speech as a voice for the built-in Py script.

Kyutai has not released the encoder for its published TTS model, so `mimi_weight` must name your own.
The script does not denoise, so give it a clean recording.
"""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from gateway.engines.kyutai.toolkit import ScriptConfig, VoiceEncoder


class VoiceScriptConfig(ScriptConfig):
    # The TTS model was trained with this variant of Mimi. The standard one gives incompatible latents.
    hf_repo: str = "kyutai/unmute-voice-cloning"


class VoiceScript:
    def __init__(self, config: VoiceScriptConfig) -> None:
        self._encoder = VoiceEncoder(config, "mimi_weight", "e9d43d50_500_mimi_voice.safetensors")

    def run_one(self, pcm: NDArray[np.float32]) -> NDArray[np.float32]:
        return self._encoder.encode(pcm)


def init(config: dict[str, Any]) -> VoiceScript:
    return VoiceScript(VoiceScriptConfig.parse_section(config))
