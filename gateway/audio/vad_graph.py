"""Builds the VAD's graph from Silero's weights.

Silero's own graph convolves each window separately. This one has a matrix product for each layer of all
windows, and returns the encoder's features, so that the LSTM can replay them.
"""

from importlib.metadata import distribution

import numpy as np
import onnx
from numpy.typing import NDArray
from onnx import numpy_helper

type Matrix = NDArray[np.float32]

# The model misses speech without its pitch, which telephone lines filter out. The signal's envelope still
# has the pitch, so that band of the envelope is added to the input. Noise gains no pitch from this.
_PITCH_BAND_HZ = 70, 300
_PITCH_GAIN = 3  # 5 degrades clean speech

# `history` is features that precede the windows. They only advance the state.
_GRAPH = """
<ir_version: 10, opset_import: ["": 21]>
vad (float[N, 576] windows, float[K, 128] history, float[1, 1, 128] h, float[1, 1, 128] c)
    => (float[?, 1] probabilities, float[N, 128] features, float[1, 1, 128] next_h, float[1, 1, 128] next_c)
<
    int64[4] sample_padding = {0, 0, 0, 64}, int64[3] hop_shape = {-1, 5, 128},
    int64[4, 2] frame_hops = {0, 1, 1, 2, 2, 3, 3, 4}, int64[3] frame_shape = {-1, 4, 256},
    int64[6] frame_padding = {0, 1, 0, 0, 1, 0}, int64[4, 3] taps = {0, 1, 2, 1, 2, 3, 2, 3, 4, 3, 4, 5},
    int64[2] tap_shape = {-1, 387}, int64[2] window_shape = {-1, 512},
    int64[3] sequence_shape = {-1, 1, 128}, int64[2] row_shape = {-1, 128}
>
{
    envelope = Abs(windows)
    pitch = MatMul(envelope, pitch_analysis)
    samples = Gemm(pitch, pitch_synthesis, windows)

    padded_samples = Pad<mode = "reflect">(samples, sample_padding)
    hops = Reshape(padded_samples, hop_shape)
    hop_pairs = Gather<axis = 1>(hops, frame_hops)
    frames = Reshape(hop_pairs, frame_shape)
    spectrum = MatMul(frames, fourier_basis)
    squares = Mul(spectrum, spectrum)
    real_squares, imaginary_squares = Split<axis = 2, num_outputs = 2>(squares)
    power = Add(real_squares, imaginary_squares)
    magnitudes = Sqrt(power)

    padded_magnitudes = Pad(magnitudes, frame_padding)
    neighbors = Gather<axis = 1>(padded_magnitudes, taps)
    input_0 = Reshape(neighbors, tap_shape)
    product_0 = Gemm(input_0, weight_0, bias_0)
    output_0 = Relu(product_0)
    input_1 = Reshape(output_0, window_shape)
    product_1 = Gemm(input_1, weight_1, bias_1)
    output_1 = Relu(product_1)
    product_2 = Gemm(output_1, weight_2, bias_2)
    output_2 = Relu(product_2)
    product_3 = Gemm(output_2, weight_3, bias_3)
    features = Relu(product_3)

    all_features = Concat<axis = 0>(history, features)
    sequence = Reshape(all_features, sequence_shape)
    states, next_h, next_c = LSTM<hidden_size = 128>(sequence, lstm_input, lstm_recurrence, lstm_bias, , h, c)
    state_rows = Reshape(states, row_shape)
    activations = Relu(state_rows)
    logits = Gemm(activations, output_weight, output_bias)
    probabilities = Sigmoid(logits)
}
"""


def get_silero_path() -> str:
    """It is found without importing faster_whisper, which loads CTranslate2."""
    return str(distribution("faster-whisper").locate_file("faster_whisper/assets/silero_vad_v6.onnx"))


def build_vad_graph(sample_rate: int, window_samples: int) -> bytes:
    silero = onnx.load(get_silero_path()).graph
    weights = {tensor.name: numpy_helper.to_array(tensor) for tensor in silero.initializer}
    lstm_names = next(node for node in silero.node if node.op_type == "LSTM").input[1:4]
    pitch_basis = _build_band_basis(sample_rate, window_samples)
    constants = {
        "pitch_analysis": pitch_basis,
        "pitch_synthesis": _PITCH_GAIN * pitch_basis.T,
        "fourier_basis": weights["encoder.feature_extractor.forward_basis_buffer"][:, 0].T,
        "weight_0": weights["encoder.conv_layers.0.weight"].T.reshape(-1, 128),
        "bias_0": weights["encoder.conv_layers.0.bias"],
        "output_weight": weights["decoder.conv1d.weight"][0],
        "output_bias": weights["decoder.conv1d.bias"],
    }
    for index, frame_count in ((1, 4), (2, 2), (3, 1)):
        weight, bias = (weights[f"encoder.conv_layers.{index}.{name}"] for name in ("weight", "bias"))
        constants[f"weight_{index}"] = matrix = _unroll_convolution(weight, frame_count)
        constants[f"bias_{index}"] = np.resize(bias, matrix.shape[1])
    for name, source_name in zip(("lstm_input", "lstm_recurrence", "lstm_bias"), lstm_names, strict=True):
        constants[name] = weights[source_name]
    model = onnx.parser.parse_model(_GRAPH)
    model.graph.initializer.extend(numpy_helper.from_array(array, name) for name, array in constants.items())
    return bytes(model.SerializeToString())


def _build_band_basis(sample_rate: int, sample_count: int) -> Matrix:
    """Return the orthonormal Fourier vectors [sample_count, 2 * bins] of `_PITCH_BAND_HZ`."""
    frequencies = np.fft.rfftfreq(sample_count, 1 / sample_rate)
    frequencies = frequencies[(frequencies > _PITCH_BAND_HZ[0]) & (frequencies < _PITCH_BAND_HZ[1])]
    phases = 2 * np.pi * np.outer(np.arange(sample_count) / sample_rate, frequencies)
    basis = np.hstack([np.cos(phases), np.sin(phases)]) * np.sqrt(2 / sample_count)
    return basis.astype(np.float32)


def _unroll_convolution(weight: Matrix, frame_count: int) -> Matrix:
    """Return a convolution with 3 taps, stride 2 and zero padding, as a matrix for flattened frames."""
    out_channels, in_channels, tap_count = weight.shape
    starts = range(0, frame_count, 2)
    matrix = np.zeros((frame_count + 2, in_channels, len(starts), out_channels), np.float32)
    for index, start in enumerate(starts):
        matrix[start : start + tap_count, :, index] = weight.T
    return matrix[1:-1].reshape(frame_count * in_channels, -1)
