"""The shapes and loads of a run, and the checkpoints that its stages share."""

import json
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from bench import random_models
from bench.random_models import DEVICE, DTYPE, TTS_CODEBOOK_COUNT, Section
from testing import tiny_scripts

IS_CUDA = DEVICE.type == "cuda"


@dataclass(frozen=True)
class Plan:
    """The defaults suit a GPU with 80 GB."""

    directory: Path
    width_divisor: int = 1
    depth_divisor: int = 1
    step_count: int = 30  # timed, for each median
    stt_batch_sizes: tuple[int, ...] = (1, 64, 400)
    tts_batch_sizes: tuple[int, ...] = (1, 128)
    duplex_batch_sizes: tuple[int, ...] = (1, 16)
    parakeet_batch_sizes: tuple[int, ...] = (1, 64)
    live_stt_streams: int = 700
    live_int8_stt_streams: int = 1100
    live_tts_streams: int = 128
    live_seconds: float = 10  # for STT, after the time that fills the context
    stt_context: int | None = None  # None: the model's

    def load_section(self, config_name: str) -> Section:
        return random_models.load_bundled_section(config_name, self.width_divisor, self.depth_divisor)

    def get_stt_section(self) -> Section:
        """The first call writes the checkpoint."""
        if not (path := self.directory / "stt" / "section.json").exists():
            path.parent.mkdir()
            section = self.load_section("stt-1b")
            section["model"]["transformer"] |= {"context": self.stt_context} if self.stt_context else {}
            weights = random_models.build_moshi_model(section).state_dict()
            path.write_text(json.dumps(random_models.write_module_files(path.parent, section, weights)))
        return json.loads(path.read_text())

    def get_tts_section(self) -> dict[str, Any]:
        """Return the `py` section of the built-in script. The first call writes the checkpoint."""
        if not (path := self.directory / "tts" / "section.json").exists():
            config = random_models.build_tts_config(self.width_divisor, self.depth_divisor)
            py = tiny_scripts.write_checkpoint(path.parent, config, DEVICE, DTYPE)
            del py["dtype"]
            path.write_text(json.dumps(py | {"temp": 0.6, "n_q": TTS_CODEBOOK_COUNT}))
        return json.loads(path.read_text())


def create_plan(directory: Path) -> Plan:
    """Without a GPU, return a rehearsal, whose figures mean nothing."""
    if IS_CUDA:
        return Plan(directory)
    return Plan(directory, 16, 16, 3, (2,), (2,), (2,), (2,), 1, 1, 1, 2, 12)
