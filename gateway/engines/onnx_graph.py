"""Builds ONNX graphs with int8 matrix products, and opens them in ONNX Runtime."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
import onnxruntime
from numpy.typing import ArrayLike, NDArray
from onnx import ModelProto, TensorProto, helper, numpy_helper

from gateway.engines.onnx_arena import use_shared_arena
from gateway.errors import SetupError

_CONTRIB_DOMAIN = "com.microsoft"
_CONTRIB_OPERATORS = frozenset({"BiasGelu", "MatMulIntegerToFloat", "MultiHeadAttention", "QuickGelu"})
_MAX_INLINE_ELEMENTS = 1024  # larger tensors bypass protobuf, which copies them and stops at 2 GB
_FILE_ALIGNMENT_BYTES = 64 * 1024  # so that each tensor can be memory-mapped

type QuantizedRows = tuple[str, str]  # u8 levels, and one scale per row


def quantize_weight(weight: NDArray[np.float32]) -> tuple[NDArray[np.int8], NDArray[np.float32]]:
    """Return int8 levels [outputs, inputs] and one scale per output.

    Without VNNI, x86 sums two adjacent u8 x s8 products in a saturating 16-bit register. The scale keeps
    the sum of each such pair of levels within 128, so no activation can saturate it.
    """
    pair_sums = np.abs(weight[:, 0::2] + weight[:, 1::2]).max(1)
    scales = np.maximum(np.maximum(np.abs(weight).max(1), pair_sums) / 127, 1e-12).astype(np.float32)
    return np.rint(weight / scales[:, None]).astype(np.int8), scales


class GraphBuilder:
    """Values are referred to by name. Activations are f32 [rows, width]."""

    def __init__(self) -> None:
        self._nodes: list[Any] = []
        self._inputs: list[Any] = []
        self._constants: dict[str, NDArray[Any]] = {}

    def add_input(self, name: str, element_type: int = TensorProto.FLOAT, shape: Any = None) -> str:
        self._inputs.append(helper.make_tensor_value_info(name, element_type, shape))
        return name

    def add_constant(self, value: ArrayLike) -> str:
        name = f"constant_{len(self._constants)}"
        self._constants[name] = np.asarray(value, order="C")
        return name

    def add_node(self, operator: str, *inputs: str | ArrayLike, **attributes: Any) -> str:
        """Return the name of the node's output. An input that is not a name becomes a constant."""
        return self.add_multi_output_node(operator, 1, *inputs, **attributes)[0]

    def add_multi_output_node(
        self, operator: str, output_count: int, *inputs: str | ArrayLike, **attributes: Any
    ) -> list[str]:
        names = [value if isinstance(value, str) else self.add_constant(value) for value in inputs]
        outputs = [f"{operator}_{len(self._nodes)}_{index}" for index in range(output_count)]
        domain = _CONTRIB_DOMAIN if operator in _CONTRIB_OPERATORS else None
        self._nodes.append(helper.make_node(operator, names, outputs, domain=domain, **attributes))
        return outputs

    def quantize_rows(self, x: str) -> QuantizedRows:
        """With one scale for all rows, outliers would cost accuracy."""
        peak = self.add_node("ReduceMax", self.add_node("Abs", x), [1])
        scale = self.add_node("Div", self.add_node("Max", peak, np.float32(1e-12)), np.float32(127))
        scaled = self.add_node("Mul", x, self.add_node("Reciprocal", scale))
        return self.add_node("QuantizeLinear", scaled, np.float32(1), np.uint8(128)), scale

    def add_product(self, quantized: QuantizedRows, weight: NDArray[np.float32]) -> str:
        """`weight` is [outputs, inputs]."""
        levels, scales = quantize_weight(weight)
        product = self.add_node(
            "MatMulIntegerToFloat", quantized[0], levels.T, np.float32(1), scales, np.uint8(128)
        )
        return self.add_node("Mul", product, quantized[1])

    def create_session(self, outputs: list[str], thread_count: int) -> Any:
        options, external = _create_session_options(thread_count), self._get_external_constants()
        values = [onnxruntime.OrtValue.ortvalue_from_numpy(array) for array in external.values()]
        options.add_external_initializers(list(external), values)
        model = self._serialize_model(outputs, {name: {"location": name} for name in external})
        return onnxruntime.InferenceSession(model, options, ["CPUExecutionProvider"])

    def save_model(self, outputs: list[str], path: Path) -> None:
        """Write `path` for `load_session`, and the large tensors to a file beside it."""
        locations, data_path = {}, path.with_suffix(".data")
        with data_path.open("wb") as file:
            for name, array in self._get_external_constants().items():
                offset = file.seek(file.tell() + -file.tell() % _FILE_ALIGNMENT_BYTES)
                locations[name] = {
                    "location": data_path.name,
                    "offset": offset,
                    "length": file.write(array.data),
                }
        path.write_bytes(self._serialize_model(outputs, locations))

    def _get_external_constants(self) -> dict[str, NDArray[Any]]:
        return {name: array for name, array in self._constants.items() if array.size > _MAX_INLINE_ELEMENTS}

    def _serialize_model(self, outputs: list[str], locations: dict[str, dict[str, Any]]) -> bytes:
        initializers = [
            _declare_external(name, array, locations[name])
            if name in locations
            else numpy_helper.from_array(array, name)
            for name, array in self._constants.items()
        ]
        output_infos = [helper.make_empty_tensor_value_info(name) for name in outputs]
        graph = helper.make_graph(self._nodes, "graph", self._inputs, output_infos, initializers)
        opsets = [helper.make_opsetid("", 21), helper.make_opsetid(_CONTRIB_DOMAIN, 1)]
        return bytes(helper.make_model(graph, ir_version=10, opset_imports=opsets).SerializeToString())


def open_session(model: Path | bytes, options: Any, providers: Sequence[Any]) -> Any:
    """Raise `SetupError` if the first of `providers` does not load. ONNX Runtime would use the next."""
    session = onnxruntime.InferenceSession(model, options, providers, enable_fallback=False)
    name = providers[0] if isinstance(providers[0], str) else providers[0][0]
    if name not in session.get_providers():
        raise SetupError(f'device: ONNX Runtime could not load {name}; set device = "cpu" to run without it')
    return session


def load_session(path: Path, thread_count: int, providers: Sequence[Any] = ("CPUExecutionProvider",)) -> Any:
    return open_session(path, _create_session_options(thread_count), providers)


def create_spinning_session(
    model: ModelProto, thread_count: int, providers: Sequence[Any] = ("CPUExecutionProvider",)
) -> Any:
    """For a graph of many small operators, between which a sleeping thread would wake too slowly."""
    options = _create_session_options(thread_count, is_spinning=True)
    options.log_severity_level = 3
    return open_session(model.SerializeToString(), options, providers)


def _create_session_options(thread_count: int, *, is_spinning: bool = False) -> Any:
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = thread_count
    # Concurrent jobs and other modules share the cores, so an idle thread spins at most for the gap between
    # two small operators.
    name, value = ("spin_duration_us", "30") if is_spinning else ("allow_spinning", "0")
    options.add_session_config_entry(f"session.intra_op.{name}", value)
    options.enable_mem_pattern = False  # it would keep one plan per input shape
    use_shared_arena(options)
    return options


def _declare_external(name: str, array: NDArray[Any], location: dict[str, Any]) -> Any:
    tensor = TensorProto(name=name, dims=array.shape, data_type=helper.np_dtype_to_tensor_dtype(array.dtype))
    tensor.data_location = TensorProto.EXTERNAL
    for key, value in location.items():
        tensor.external_data.add(key=key, value=str(value))
    return tensor
