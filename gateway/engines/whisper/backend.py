"""The interface between the Whisper engine and an inference runtime."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Protocol

import numpy as np

from gateway.streams import Pcm, Runtime

SAMPLE_RATE = 16_000
WINDOW_SAMPLES = 30 * SAMPLE_RATE
POSITION_SAMPLES = 320  # per position of the encoder's output
POSITION_SECONDS = POSITION_SAMPLES / SAMPLE_RATE
MAX_SEQUENCE_TOKENS = 448

type Span = tuple[float, float]  # start and end, in seconds


@dataclass(frozen=True, slots=True)
class DecodeRequest:
    prompt: list[int]  # up to and including <|notimestamps|>
    prefix: list[int]  # text tokens that the output is forced to start with
    max_tokens: int  # after `prefix`
    repetition_penalty: float = 1.0


@dataclass(frozen=True, slots=True)
class Hypothesis:
    tokens: list[int]  # after the prefix, without the end token
    avg_logprob: float
    no_speech_prob: float


@dataclass(frozen=True, slots=True)
class Alignment:
    times: list[float]  # the start of each token, and then the end of the last
    probabilities: list[float]  # of each token after the prefix


class EncodedWindow(Protocol):
    """At most 30 s of audio after the encoder. Each is used by one thread."""

    def detect_languages(self, spans: Sequence[Span]) -> list[dict[str, float]]:
        """Return the probability of each language code in each of `spans`."""

    def decode(self, request: DecodeRequest) -> Hypothesis: ...

    def align_tokens(self, start_tokens: list[int], prefix: list[int], tokens: list[int]) -> Alignment:
        """Align `prefix + tokens` with the audio."""


class Backend(Protocol):
    runtime: Runtime
    worker_count: int  # windows that it processes concurrently

    def encode(self, pcm: Pcm) -> EncodedWindow: ...


def compute_features(extractor: Any, pcm: Pcm, sample_count: int) -> Any:
    """Return the log-mel spectrogram [1, mels, frames] of `pcm`, zero-padded to `sample_count`."""
    padded = np.zeros(sample_count, np.float32)
    padded[: len(pcm)] = pcm[:sample_count]
    return np.ascontiguousarray(extractor(padded, padding=0)[None], np.float32)
