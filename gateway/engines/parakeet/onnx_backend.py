"""Runs the int8 graphs on the CPU."""

from pathlib import Path
from typing import Any

import numpy as np
import onnxruntime
from numpy.typing import NDArray

from gateway.engines.cancellation import Cancellation
from gateway.engines.onnx_graph import load_session
from gateway.engines.parakeet.backend import JointOutput
from gateway.engines.parakeet.checkpoint import Checkpoint
from gateway.engines.parakeet.features import Features
from gateway.streams import Runtime

_MASKED_SCORE = -1e9
_MAX_WORKER_COUNT = 8

type Vector = NDArray[np.float32]


class OnnxBackend:
    runtime = Runtime("cpu", "int8")
    batching_gain = 2.0
    max_batch_size = 8
    max_batch_seconds = 12.0  # larger batches are no faster, and delay their first result

    def __init__(self, checkpoint: Checkpoint, graph_directory: Path, thread_count: int) -> None:
        self.worker_count = min(thread_count, _MAX_WORKER_COUNT)
        self._width = checkpoint.predictor_width
        self._gap_size = checkpoint.encoder_config["conv_kernel_size"] // 2
        self.zero_state = np.zeros((1 + 2 * checkpoint.predictor_layer_count) * self._width, np.float32)
        # Concurrent runs share a session's thread pool, so a lone utterance is encoded on all cores.
        self._subsampler = load_session(graph_directory / "subsampler.onnx", thread_count)
        self._encoder = load_session(graph_directory / "encoder.onnx", thread_count)
        self._predictor = load_session(graph_directory / "predictor.onnx", 1)
        self._joint = load_session(graph_directory / "joint.onnx", 1)

    def encode(self, batch: list[Features], cancellation: Cancellation) -> list[Any]:
        run_options = onnxruntime.RunOptions()
        cancellation.add_callback(lambda: setattr(run_options, "terminate", True))
        try:
            utterances = [
                self._subsampler.run(None, {"features": item[None, None]}, run_options)[0] for item in batch
            ]
            frame_counts = np.array([len(rows) for rows in utterances])
            inputs = {"rows": np.concatenate(utterances), **_build_layout(frame_counts, self._gap_size)}
            return np.split(self._encoder.run(None, inputs, run_options)[0], np.cumsum(frame_counts)[:-1])
        except Exception:
            if cancellation():
                return [[] for _ in batch]
            raise

    def advance_predictor(self, states: list[Vector], tokens: list[int]) -> Any:
        inputs = {"tokens": np.array(tokens), "state": np.array(states)[:, self._width :]}
        return self._predictor.run(None, inputs)[0]

    def run_joint(self, frames: list[Vector], states: list[Vector], token_bias: Vector) -> JointOutput:
        hidden = np.array([frame + state[: self._width] for frame, state in zip(frames, states, strict=True)])
        return JointOutput(*self._joint.run(None, {"hidden": hidden, "token_bias": token_bias}))


def _build_layout(frame_counts: NDArray[np.int64], gap_size: int) -> dict[str, NDArray[np.generic]]:
    """Return the encoder graph's index and mask inputs."""
    is_frame = np.arange(frame_counts.max()) < frame_counts[:, None]
    row_indices = np.arange(frame_counts.sum())
    padded_rows = np.zeros(is_frame.shape, np.int64)
    padded_rows[is_frame] = row_indices
    unspaced_rows = row_indices + gap_size * is_frame.nonzero()[0]
    spaced_rows = np.zeros(unspaced_rows[-1] + 1, np.int64)
    spacing_mask = np.zeros((len(spaced_rows), 1), np.float32)
    spaced_rows[unspaced_rows], spacing_mask[unspaced_rows] = row_indices, 1
    return {
        "padded_rows": padded_rows,
        "key_bias": np.where(is_frame, 0, _MASKED_SCORE).astype(np.float32)[:, None, None],
        "packed_rows": np.flatnonzero(is_frame),
        "spaced_rows": spaced_rows,
        "spacing_mask": spacing_mask,
        "unspaced_rows": unspaced_rows,
    }
