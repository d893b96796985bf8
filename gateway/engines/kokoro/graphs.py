"""Converts the published ONNX file to three graphs, so that a phrase can be rendered in windows.

`acoustic` predicts durations, features and the harmonic source for a whole phrase. `vocoder`, which takes
most of the time, is rebuilt with FFT convolutions. `inverse_stft` turns its output into samples.
"""

from itertools import product
from pathlib import Path

import numpy as np
import onnx
from google.protobuf.message import DecodeError
from onnx import TensorProto, numpy_helper
from onnx.utils import Extractor

from gateway.engines.kokoro.fft_convolution import Matrix, add_convolution
from gateway.engines.onnx_graph import GraphBuilder
from gateway.errors import SetupError

GRAPH_FORMAT = 1  # part of the cache key
STEPS_PER_FRAME = (10, 60)  # in each stage of the vocoder
KERNEL_SIZES, DILATIONS = (3, 7, 11), (1, 3, 5)
STYLE_SIZE = 128  # of the half of a voice's vector that the vocoder reads

_SCOPE = "/decoder/decoder/generator/"
_FEATURES, _SOURCE = f"{_SCOPE}LeakyRelu_output_0", f"{_SCOPE}Concat_3_output_0"
_SPECTRUM, _DURATIONS = f"{_SCOPE}conv_post/Conv_output_0", "/encoder/Clip_output_0"
_EPSILON = np.float32(1e-5)


def get_index_names(stage: int, kernel_size: int, dilation: int) -> tuple[str, str]:
    suffix = f"{stage}_{kernel_size}_{dilation}"
    return f"steps_{suffix}", f"rows_{suffix}"


def save_graphs(source_path: Path, directory: Path) -> None:
    directory.mkdir()
    try:
        model = onnx.load(source_path)
        vocoder = _VocoderBuilder(model.graph)
        vocoder.save_model([vocoder.add_vocoder()], directory / "vocoder.onnx")
    except (DecodeError, KeyError) as error:
        raise SetupError(f"{source_path} is not the f32 export of Kokoro v1.0 ({error!r})") from error
    del vocoder
    for name in (_FEATURES, _SOURCE, _SPECTRUM, _DURATIONS):
        model.graph.value_info.append(onnx.helper.make_tensor_value_info(name, TensorProto.FLOAT, None))
    extract_model = Extractor(model).extract_model
    onnx.save(extract_model([_SPECTRUM], ["waveform"]), directory / "inverse_stft.onnx")
    acoustic = extract_model(["input_ids", "style", "speed"], [_FEATURES, _SOURCE, _DURATIONS])
    onnx.save(acoustic, directory / "acoustic.onnx", save_as_external_data=True, location="acoustic.data")


class _VocoderBuilder(GraphBuilder):
    """Inside a residual block, tensors are [steps, channels]."""

    def __init__(self, graph: onnx.GraphProto) -> None:
        super().__init__()
        self._source_nodes = {node.name.removeprefix(_SCOPE): node for node in graph.node}
        self._tensors = {tensor.name: tensor for tensor in graph.initializer}

    def add_vocoder(self) -> str:
        add = self.add_node
        x, source, style = map(self.add_input, ("features", "source", "style"))
        for stage in range(len(STEPS_PER_FRAME)):
            for kernel_size, dilation in product(KERNEL_SIZES, DILATIONS):
                for name in get_index_names(stage, kernel_size, dilation):
                    self.add_input(name, TensorProto.INT64)
            x = self._copy_node(f"ups.{stage}/ConvTranspose", add("LeakyRelu", x, alpha=0.1) if stage else x)
            if stage:
                x = add("Pad", x, [0, 0, 1, 0, 0, 0], mode="reflect")
            excitation = self._convert_to_rows(self._copy_node(f"noise_convs.{stage}/Conv", source))
            x = add(
                "Add",
                self._convert_to_rows(x),
                self._add_block(f"noise_res.{stage}", excitation, style, stage),
            )
            names = (f"resblocks.{stage * len(KERNEL_SIZES) + index}" for index in range(len(KERNEL_SIZES)))
            x = add("Mean", *(self._add_block(name, x, style, stage) for name in names))
            x = add("Unsqueeze", add("Transpose", x, perm=[1, 0]), [0])
        return self._copy_node("conv_post/Conv", add("LeakyRelu", x, alpha=0.01))

    def _read_weights(self, node_name: str) -> list[Matrix]:
        return [
            numpy_helper.to_array(self._tensors[name]) for name in self._source_nodes[node_name].input[1:]
        ]

    def _copy_node(self, name: str, x: str) -> str:
        node = self._source_nodes[name]
        attributes = {entry.name: onnx.helper.get_attribute_value(entry) for entry in node.attribute}
        return self.add_node(node.op_type, x, *self._read_weights(name), **attributes)

    def _convert_to_rows(self, x: str) -> str:
        return self.add_node("Transpose", self.add_node("Squeeze", x, [0]), perm=[1, 0])

    def _add_block(self, name: str, x: str, style: str, stage: int) -> str:
        for layer, layer_dilation in enumerate(DILATIONS):
            y = x
            for half, dilation in ((1, layer_dilation), (2, 1)):
                weight, bias = self._read_weights(f"{name}/convs{half}.{layer}/Conv")
                alpha_name = f"{_SCOPE[1:].replace('/', '.')}{name}.alpha{half}.{layer}"
                alpha = numpy_helper.to_array(self._tensors[alpha_name]).ravel()
                y = self._add_activation(f"{name}/adain{half}.{layer}", y, style, alpha)
                y = add_convolution(
                    self, y, weight / alpha[:, None], get_index_names(stage, weight.shape[2], dilation)
                )
            # The first convolution's bias is omitted, because the normalization after it removes the mean.
            x = self.add_node("Add", x, self.add_node("Add", y, bias))
        return x

    def _add_activation(self, name: str, x: str, style: str, alpha: Matrix) -> str:
        """Adaptive instance normalization, then Snake. The result is `alpha` times too large."""
        add = self.add_node
        weight, bias = self._read_weights(f"{name}/fc/Gemm")
        (gain_weight, shift_weight), (gain_bias, shift_bias) = np.split(weight, 2), np.split(bias, 2)
        gain = add("Gemm", style, gain_weight.T * alpha, (gain_bias + 1) * alpha)
        shift = add("Gemm", style, shift_weight.T * alpha, shift_bias * alpha)
        x = add("Sub", x, add("ReduceMean", x, [0]))
        deviation = add("Sqrt", add("Add", add("ReduceMean", add("Mul", x, x), [0]), _EPSILON))
        x = add("Add", add("Mul", x, add("Div", gain, deviation)), shift)
        sine = add("Sin", x)
        return add("Add", x, add("Mul", sine, sine))
