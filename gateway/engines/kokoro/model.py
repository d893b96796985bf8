"""Runs Kokoro's graphs, and renders a phrase in overlapping windows."""

from collections.abc import Iterator, Sequence
from functools import partial
from itertools import pairwise, product
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from gateway.engines.kokoro import graphs
from gateway.engines.kokoro.fft_convolution import build_indexes
from gateway.engines.onnx_graph import load_session
from gateway.engines.phonemes.synthesis import locate_phonemes
from gateway.streams import Pcm
from gateway.utils.cache import convert_once

FRAME_SAMPLES = 300
# The vocoder normalizes over its whole input, so a window needs about a second of speech.
_FIRST_WINDOW_FRAMES, _MAX_WINDOW_FRAMES = 72, 480
_WINDOW_GROWTH = 2  # each window plays for longer than the next takes to compute
_MARGIN_FRAMES, _CROSSFADE_SAMPLES = 6, 2 * FRAME_SAMPLES

type Tensor = NDArray[np.float32]


class KokoroModel:
    def __init__(self, path: Path, providers: list[Any], thread_count: int) -> None:
        directory = convert_once([path], f"kokoro-{graphs.GRAPH_FORMAT}", partial(graphs.save_graphs, path))
        self._acoustic, self._vocoder, self._inverse_stft = (
            load_session(directory / f"{name}.onnx", thread_count, providers)
            for name in ("acoustic", "vocoder", "inverse_stft")
        )

    def predict_features(self, token_ids: Sequence[int], style: Tensor, speed: float) -> list[Tensor]:
        """Return the features, the harmonic source and the durations."""
        inputs = {
            "input_ids": np.array([[0, *token_ids, 0]]),
            "style": style,
            "speed": np.array([speed], np.float32),
        }
        return list(self._acoustic.run(None, inputs))

    def synthesize(
        self, token_ids: Sequence[int], style: Tensor, speed: float, is_urgent: bool
    ) -> tuple[list[int], Iterator[Pcm]]:
        """Return the result of `locate_phonemes`, and the audio. `is_urgent` shortens the first window."""
        features, source, durations = self.predict_features(token_ids, style, speed)
        frame_count = features.shape[-1]
        frames = locate_phonemes(durations.ravel().astype(np.int64), frame_count)
        bounds, size = [0], _FIRST_WINDOW_FRAMES + frames[0] if is_urgent else _MAX_WINDOW_FRAMES
        # The last window also needs enough speech, apart from the final silence.
        while bounds[-1] + size + 1.5 * _FIRST_WINDOW_FRAMES < frame_count:
            bounds.append(bounds[-1] + size)
            size = min(size * _WINDOW_GROWTH, _MAX_WINDOW_FRAMES)
        return frames, self._iter_windows(features, source, style, [*bounds, frame_count])

    def render_window(self, features: Tensor, source: Tensor, style: Tensor, start: int, end: int) -> Pcm:
        source_steps = graphs.STEPS_PER_FRAME[-1]
        inputs: dict[str, Any] = {
            "features": features[..., start:end],
            "source": source[..., start * source_steps : end * source_steps + 1],
            "style": style[:, : graphs.STYLE_SIZE],
        }
        for stage, kernel_size, dilation in product(range(2), graphs.KERNEL_SIZES, graphs.DILATIONS):
            step_count = (end - start) * graphs.STEPS_PER_FRAME[stage] + stage  # the last stage is padded
            names = graphs.get_index_names(stage, kernel_size, dilation)
            inputs |= zip(names, build_indexes(step_count, kernel_size, dilation), strict=True)
        (spectrum,) = self._vocoder.run(None, inputs)
        pcm: Pcm = self._inverse_stft.run(None, {self._inverse_stft.get_inputs()[0].name: spectrum})[0][0]
        return pcm

    def _iter_windows(
        self, features: Tensor, source: Tensor, style: Tensor, bounds: list[int]
    ) -> Iterator[Pcm]:
        overlap: Pcm = np.empty(0, np.float32)  # the previous window's audio after its end
        for start, end in pairwise(bounds):
            padded_start = max(start - _MARGIN_FRAMES, 0)
            pcm = self.render_window(
                features, source, style, padded_start, min(end + _MARGIN_FRAMES, bounds[-1])
            )
            pcm, next_overlap = np.split(
                pcm[(start - padded_start) * FRAME_SAMPLES :], [(end - start) * FRAME_SAMPLES]
            )
            pcm[: len(overlap)] += np.linspace(1, 0, len(overlap), dtype=np.float32) * (
                overlap - pcm[: len(overlap)]
            )
            overlap = next_overlap[:_CROSSFADE_SAMPLES]
            yield pcm
