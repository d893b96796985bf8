"""How a caller's audio is split into turns and transcribed."""

from dataclasses import dataclass, field

from gateway.audio.vad_gate import build_gate_options
from gateway.audio.vad_state import VadOptions
from gateway.streams import SAMPLE_RATE, StreamOptions
from gateway.text.end_of_turn import Eagerness, get_max_turn_timeout


@dataclass(frozen=True, slots=True)
class TurnDetectionOptions:
    threshold: float = 0.5
    prefix_padding: float = 0.3
    silence_seconds: float = 0.5
    eagerness: Eagerness | None = "medium"  # None: `silence_seconds` alone ends a turn

    @property
    def vad_options(self) -> VadOptions:
        silence_seconds = get_max_turn_timeout(self.eagerness) if self.eagerness else self.silence_seconds
        return build_gate_options(self.threshold, self.prefix_padding, silence_seconds)


@dataclass(frozen=True, slots=True)
class TurnInputOptions:
    sample_rate: int = SAMPLE_RATE
    detection: TurnDetectionOptions | None = field(default_factory=TurnDetectionOptions)  # None: commits
    model: str | None = None
    stream: StreamOptions = field(default_factory=StreamOptions)
