"""One Hibari voice: its network, and the signal processing that turns the network's output into audio."""

from collections.abc import Iterator, Sequence
from functools import cache
from itertools import pairwise
from typing import Any

import numpy as np
import onnx
from google.protobuf.message import DecodeError
from hibari import dsp
from numpy.lib.stride_tricks import sliding_window_view
from numpy.typing import NDArray
from onnx.utils import Extractor

from gateway.engines.onnx_graph import create_spinning_session
from gateway.engines.phonemes.synthesis import locate_phonemes
from gateway.errors import SetupError
from gateway.streams import Pcm

FRAME_SAMPLES, _WINDOW_HOPS, _BIN_COUNT = 300, 4, 601
_WINDOW = dsp.WIN
_SYNTHESIS_WINDOW = (_WINDOW / np.square(_WINDOW).reshape(_WINDOW_HOPS, FRAME_SAMPLES).sum(0).mean()).astype(
    np.float32
)
_MAX_LOG_MAGNITUDE = 7.0
_BLOCK_FRAMES = 48  # whose spectra fit in the CPU's cache
_FIRST_CHUNK_FRAMES = 16
_RECEPTIVE_FIELD_FRAMES = 27  # of the decoder, on each side
_NOISE_FRAMES = 1024
_MAX_THREAD_COUNT = 4

type Tensor = NDArray[np.float32]


class HibariModel:
    def __init__(self, path: str, thread_count: int) -> None:
        # Phrases run in parallel, on one thread each. Only the start of an urgent one uses several.
        self._prosody, self._decoder = (
            _create_sessions(model, min(thread_count, _MAX_THREAD_COUNT)) for model in _split_model(path)
        )
        self._noise = _get_noise_table()

    def synthesize(
        self, token_ids: Sequence[int], speed: float, seed: int, is_urgent: bool
    ) -> tuple[list[int], Iterator[Pcm]]:
        """Return the result of `locate_phonemes`, and the audio. `is_urgent` renders its start separately."""
        inputs = {"ids": np.array([[0, *token_ids, 0]]), "speed": np.array([speed], np.float32)}
        conditioning, pitch, durations = self._prosody[is_urgent].run(None, inputs)
        frames = locate_phonemes(durations.ravel(), pitch.size)
        first_end = frames[0] + _FIRST_CHUNK_FRAMES
        is_split = is_urgent and first_end + _RECEPTIVE_FIELD_FRAMES < pitch.size
        bounds = [0, first_end, pitch.size] if is_split else [0, pitch.size]
        return frames, self._iter_audio(conditioning, pitch[0], bounds, np.random.default_rng(seed))

    def _iter_audio(
        self, conditioning: Tensor, pitch: Tensor, bounds: list[int], rng: np.random.Generator
    ) -> Iterator[Pcm]:
        hops = np.zeros((len(pitch) + _WINDOW_HOPS, FRAME_SAMPLES), np.float32)
        emitted_end = half_window_hops = _WINDOW_HOPS // 2  # a frame is centered on its time
        for start, end in pairwise(bounds):
            padded_start, padded_end = max(start - _RECEPTIVE_FIELD_FRAMES, 0), end + _RECEPTIVE_FIELD_FRAMES
            decoder = self._decoder[end < len(pitch)]
            inputs = {decoder.get_inputs()[0].name: conditioning[..., padded_start:padded_end]}
            features = decoder.run(None, inputs)[0].reshape(-1, 5, _BIN_COUNT)
            pulses = np.pad(dsp.pulses(pitch[:padded_end]), len(_WINDOW) // 2)
            pulse_frames = sliding_window_view(pulses, len(_WINDOW))[::FRAME_SAMPLES]
            for first, last in pairwise([*range(start, end, _BLOCK_FRAMES), end]):
                block = features[first - padded_start : last - padded_start]
                frames = self._render_frames(block, pulse_frames[first:last], rng)
                for index in range(_WINDOW_HOPS):
                    hops[first + index : last + index] += frames[:, index]
            yield hops[emitted_end : (emitted_end := end + half_window_hops * (end == len(pitch)))].ravel()

    def _render_frames(self, features: Tensor, pulse_frames: Tensor, rng: np.random.Generator) -> Tensor:
        """Each spectrum is the sum of a filtered pulse train, shaped noise, and a part with its own phase."""
        harmonic_level, harmonic_phase, noise_level, free_level, free_phase = features.swapaxes(0, 1)
        spectra = np.fft.rfft(pulse_frames * dsp.WIN_SRC)
        spectra *= _build_spectra(harmonic_level, np.float32(np.pi) * np.tanh(harmonic_phase))
        spectra += _build_spectra(free_level, free_phase)
        noise = self._noise[rng.integers(len(self._noise) - spectra.size) :][: spectra.size]
        spectra += noise.reshape(spectra.shape) * _compute_magnitudes(noise_level)
        frames: Tensor = np.fft.irfft(spectra) * _SYNTHESIS_WINDOW
        return frames.reshape(-1, _WINDOW_HOPS, FRAME_SAMPLES)


def _create_sessions(model: onnx.ModelProto, urgent_thread_count: int) -> dict[bool, Any]:
    """Return a session for each value of `is_urgent`."""
    sessions = {count: create_spinning_session(model, count) for count in {1, urgent_thread_count}}
    return {False: sessions[1], True: sessions[urgent_thread_count]}


@cache
def _get_noise_table() -> NDArray[np.complex64]:
    """Drawing the noise would cost as much as an FFT, so each block takes a random slice of this table."""
    shape = (_NOISE_FRAMES * _BIN_COUNT, 2)
    return np.random.default_rng(0).standard_normal(shape, np.float32).view(np.complex64).ravel()


def _compute_magnitudes(log_magnitudes: Tensor) -> Tensor:
    magnitudes = np.minimum(log_magnitudes, np.float32(_MAX_LOG_MAGNITUDE))
    return np.exp(magnitudes, out=magnitudes)


def _build_spectra(log_magnitudes: Tensor, phases: Tensor) -> NDArray[np.complex64]:
    magnitudes, spectra = _compute_magnitudes(log_magnitudes), np.empty(phases.shape, np.complex64)
    np.multiply(np.cos(phases), magnitudes, out=spectra.real)
    np.multiply(np.sin(phases), magnitudes, out=spectra.imag)
    return spectra


def _split_model(path: str) -> tuple[onnx.ModelProto, onnx.ModelProto]:
    """Return the part that needs the whole phrase, and the convolutional decoder, with frames as rows."""
    try:
        model = onnx.load(path)
        nodes = {name: node for node in model.graph.node for name in node.output}
        features = nodes[nodes["lh"].input[0]].input[0]
        durations = next(node for node in nodes.values() if node.op_type == "CumSum").input[0]
        conditioning = next(node for node in nodes.values() if "m.dec_in.weight" in node.input).input[0]
    except (DecodeError, KeyError, StopIteration) as error:
        raise SetupError(f"{path} is not a Hibari voice") from error
    for name in (features, durations, conditioning):
        element_type = onnx.TensorProto.INT64 if name == durations else onnx.TensorProto.FLOAT
        model.graph.value_info.append(onnx.helper.make_tensor_value_info(name, element_type, None))
    extract_model = Extractor(model).extract_model
    return extract_model(["ids", "speed"], [conditioning, "f0", durations]), extract_model(
        [conditioning], [features]
    )
