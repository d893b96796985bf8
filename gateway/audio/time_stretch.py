"""Changes the speed of speech without changing its pitch, using FFmpeg's atempo filter."""

import math
from contextlib import suppress

import av
import numpy as np
from av.filter import Graph

from gateway.audio.pcm import make_silence
from gateway.streams import SAMPLE_RATE, Pcm

# atempo buffers output until it matches the stretched length of the input frame, so frames are short.
_FILTER_FRAME_SAMPLES = 960


def build_audio_frame(pcm: Pcm, sample_rate: int, start_sample: int) -> av.AudioFrame:
    frame = av.AudioFrame.from_ndarray(np.ascontiguousarray(pcm, np.float32)[None], "flt", "mono")
    frame.sample_rate, frame.pts = sample_rate, start_sample
    return frame


class TimeStretcher:
    def __init__(self, speed: float) -> None:
        self._speed = speed
        self._input_sample_count = self._output_sample_count = 0
        self._graph = graph = Graph()
        # One filter does not support a factor below 0.5, and skips samples above 2.
        factors = [speed] if 0.5 <= speed <= 2 else [math.sqrt(speed)] * 2
        graph.link_nodes(
            graph.add("abuffer", sample_rate=str(SAMPLE_RATE), sample_fmt="flt", channel_layout="mono"),
            *(graph.add("atempo", str(factor)) for factor in factors),
            graph.add("abuffersink"),
        ).configure()

    def stretch_chunk(self, pcm: Pcm, is_last: bool) -> Pcm:
        start_sample = self._input_sample_count
        self._input_sample_count += len(pcm)
        if is_last:  # without padding, the filter drops the samples in its window
            pcm = np.concatenate([pcm, make_silence(SAMPLE_RATE // 2)])
        for offset in range(0, len(pcm), _FILTER_FRAME_SAMPLES):
            samples = pcm[offset : offset + _FILTER_FRAME_SAMPLES]
            self._graph.push(build_audio_frame(samples, SAMPLE_RATE, start_sample + offset))
        chunks = [make_silence(0)]
        with suppress(av.BlockingIOError):
            while isinstance(frame := self._graph.pull(), av.AudioFrame):
                chunks.append(np.asarray(frame.to_ndarray()[0], np.float32))
        output = np.concatenate(chunks)
        if is_last:
            expected_count = round(self._input_sample_count / self._speed)
            output = output[: max(expected_count - self._output_sample_count, 0)]
        self._output_sample_count += len(output)
        return output
