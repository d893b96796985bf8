"""The audio format, and the messages that several tasks share."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

import numpy as np
from numpy.typing import NDArray

SAMPLE_RATE = 24_000
FRAME_SAMPLES = 1920
FRAME_SECONDS = FRAME_SAMPLES / SAMPLE_RATE

type Pcm = NDArray[np.float32]  # mono, full scale at 1
type Task = Literal["stt", "tts", "duplex", "codec", "call", "agent"]


@dataclass(slots=True)
class Audio:
    pcm: Pcm  # of any length
    # Only with `StreamOptions.external_vad_threshold`: the next VAD windows of the stream.
    speech_probabilities: Sequence[float] = ()


@dataclass(slots=True)
class Text:
    text: str  # as input, whole words: they are never joined across messages


@dataclass(slots=True)
class EndOfInput:
    """The engine emits the output of all input so far, and then ends the stream."""
