"""What the decoding loop needs from a runtime."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Protocol

import numpy as np
from numpy.typing import NDArray

from gateway.engines.cancellation import Cancellation
from gateway.engines.parakeet.features import Features
from gateway.streams import Runtime

FRAME_SECONDS = 0.08  # of the encoder's output
MAX_FRAME_COUNT = 400  # of one utterance, which bounds the table of relative positions
CANDIDATE_COUNT = 64  # tokens per step; boosting chooses among them


@dataclass(slots=True)
class JointOutput:
    logprobs: NDArray[np.float32]  # [rows, CANDIDATE_COUNT], descending
    tokens: NDArray[np.int64]  # [rows, CANDIDATE_COUNT]
    duration_indices: NDArray[np.int64]  # [rows]


class Backend[Vector](Protocol):
    """A predictor state is one `Vector`: its output, and then each LSTM layer's hidden and cell vectors."""

    runtime: Runtime
    worker_count: int
    batching_gain: float  # the expected throughput of full batches relative to one short utterance
    max_batch_size: int
    max_batch_seconds: float
    zero_state: Vector

    def encode(self, batch: list[Features], cancellation: Cancellation) -> list[Sequence[Vector]]:
        """Return the frames of each utterance. They may be empty once `cancellation` is set."""

    def advance_predictor(self, states: list[Vector], tokens: list[int]) -> Sequence[Vector]: ...

    def run_joint(
        self, frames: list[Vector], states: list[Vector], token_bias: NDArray[np.float32]
    ) -> JointOutput:
        """`token_bias` is added to the log-probabilities of every row, before the candidates are selected."""
