"""The gateway's built-in PyBatchedAsr script: Kyutai STT, from a checkpoint in the layout of `moshi`."""

from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from pydantic import NonNegativeFloat

from gateway.engines.kyutai.toolkit import Checkpoint, CheckpointSttRunner, ModelScriptConfig, SamplingState
from gateway.engines.scripts.host import Script
from gateway.engines.scripts.stt import ACTIVE, NEW_FRAME, RESET
from gateway.streams import FRAME_SAMPLES, Capabilities, StreamOptions

_DEFAULT_TOP_K = 25


class SttScriptConfig(ModelScriptConfig):
    hf_repo: str = "kyutai/stt-1b-en_fr"
    temp: NonNegativeFloat = 0.0


class SttScript(Script):
    fixed_cost = False

    def __init__(self, batch_size: int, config: SttScriptConfig) -> None:
        checkpoint = Checkpoint.load(config)
        self._runner = CheckpointSttRunner(checkpoint, batch_size)
        prefix_seconds = checkpoint.config_json.get("stt_config", {}).get("audio_silence_prefix_seconds", 0.0)
        self.capabilities = Capabilities(
            languages=checkpoint.languages,
            details={"silence_prefix_s": prefix_seconds},
            runtime=config.describe_runtime(),
        )
        self._temperature = config.temp
        self._sampling_states: dict[int, SamplingState] = {}
        self.profile_step(1)

    def open(self, slot: int, options: StreamOptions) -> None:
        self._sampling_states[slot] = SamplingState(
            options.sampling, temperature=self._temperature, top_k=_DEFAULT_TOP_K, seed=None
        )

    def step(
        self,
        batch_pcm: NDArray[np.float32],
        flags_out: NDArray[np.uint8],
        tokens_out: NDArray[np.uint32],
        extra_heads: NDArray[np.float32],
        updates: list[int],
    ) -> None:
        """Marker updates are ignored, because the host echoes markers itself."""
        flags_out[:] = 0
        for slot, update in enumerate(updates):
            if update == RESET:
                self._runner.reset(slot)
        if slots := [slot for slot, update in enumerate(updates) if update == NEW_FRAME]:
            pcm = torch.from_numpy(batch_pcm.reshape(-1, FRAME_SAMPLES)[slots])
            sampling_states = [self._sampling_states[slot] for slot in slots]
            tokens, pause_probabilities = self._runner.step(slots, pcm, sampling_states)
            head_outputs = np.array(pause_probabilities)[:, : extra_heads.shape[1]]
            flags_out[slots], tokens_out[slots] = ACTIVE, tokens
            extra_heads[slots, : head_outputs.shape[1]] = head_outputs

    def profile_step(self, batch_size: int) -> None:
        self.open(0, StreamOptions())
        self._runner.profile_step(batch_size, self._sampling_states[0])
        for slot in range(batch_size):
            self._runner.reset(slot)


def init(batch_size: int, config: dict[str, Any]) -> SttScript:
    return SttScript(batch_size, SttScriptConfig.parse_section(config))
