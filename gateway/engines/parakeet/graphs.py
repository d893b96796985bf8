"""Parakeet as int8 ONNX graphs: the subsampler, the Conformer blocks, the predictor and the joint network."""

from pathlib import Path

import numpy as np
from numpy.typing import NDArray
from onnx import TensorProto

from gateway.engines.onnx_graph import GraphBuilder, QuantizedRows
from gateway.engines.parakeet.backend import CANDIDATE_COUNT, MAX_FRAME_COUNT
from gateway.engines.parakeet.checkpoint import Checkpoint

GRAPH_FORMAT = 1  # part of the cache key; increment it when a graph changes
_BATCH_NORM_EPSILON = 1e-5
_SLICE_END = np.iinfo(np.int64).max


def save_graphs(checkpoint: Checkpoint, directory: Path) -> None:
    directory.mkdir(exist_ok=True)
    for name, builder_class in (
        ("subsampler", _SubsamplerBuilder),
        ("encoder", _EncoderBuilder),
        ("predictor", _PredictorBuilder),
        ("joint", _JointBuilder),
    ):
        builder = builder_class(checkpoint)
        builder.save_model(builder.build_outputs(), directory / f"{name}.onnx")


class _ParakeetBuilder(GraphBuilder):
    def __init__(self, checkpoint: Checkpoint) -> None:
        super().__init__()
        self._checkpoint = checkpoint

    def build_outputs(self) -> list[str]:
        raise NotImplementedError

    def _add_linear(self, x: str | QuantizedRows, scope: str, gain: float = 1) -> str:
        """Also applies a pointwise convolution."""
        weight = gain * self._checkpoint[f"{scope}.weight"]
        quantized = self.quantize_rows(x) if isinstance(x, str) else x
        product = self.add_product(quantized, weight.reshape(len(weight), -1))
        has_bias = f"{scope}.bias" in self._checkpoint
        return (
            self.add_node("Add", product, gain * self._checkpoint[f"{scope}.bias"]) if has_bias else product
        )

    def _add_silu(self, x: str) -> str:
        return self.add_node("QuickGelu", x, alpha=1.0)


class _SubsamplerBuilder(_ParakeetBuilder):
    """One utterance's features [1, 1, frames, mels] to rows [frames / 8, channels x mels / 8]."""

    def build_outputs(self) -> list[str]:
        checkpoint = self._checkpoint
        x = self.add_input("features", shape=[1, 1, "frames", checkpoint.mel_count])
        for index in (0, 2, 3, 5, 6):  # a convolution, then two depthwise-separable ones
            weight, bias = (
                checkpoint[f"encoder.subsampling.layers.{index}.{name}"] for name in ("weight", "bias")
            )
            stride, padding = (2, 1) if weight.shape[-1] > 1 else (1, 0)
            is_depthwise = index in (2, 5)
            x = self.add_node(
                "Conv",
                x,
                weight,
                bias,
                strides=[stride] * 2,
                pads=[padding] * 4,
                group=len(weight) if is_depthwise else 1,
            )
            x = x if is_depthwise else self.add_node("Relu", x)
        rows = self.add_node("Flatten", self.add_node("Transpose", x, perm=[0, 2, 1, 3]), axis=2)
        gain = (
            checkpoint.encoder_config["hidden_size"] ** 0.5 if checkpoint.encoder_config["scale_input"] else 1
        )
        weight, bias = (
            gain * checkpoint[f"encoder.subsampling.linear.{name}"] for name in ("weight", "bias")
        )
        return [self.add_node("Gemm", rows, weight, bias, transB=1)]


class _EncoderBuilder(_ParakeetBuilder):
    """The frames of all utterances are concatenated as rows, so the matrix products compute no padding.

    Attention and the depthwise convolution rearrange the rows with these inputs:
    - `padded_rows` [batch, longest]: the row of each utterance's frames, with any row as padding.
    - `key_bias` [batch, 1, 1, longest]: 0, or a large negative number for padding.
    - `packed_rows` [rows]: each row's index in the flattened `padded_rows`.
    - `spaced_rows`, `spacing_mask` [spaced rows]: the rows with gaps between utterances, and 0 in the gaps.
    - `unspaced_rows` [rows]: each row's index in `spaced_rows`.
    """

    def build_outputs(self) -> list[str]:
        config = self._checkpoint.encoder_config
        self._width, self._head_count = config["hidden_size"], config["num_attention_heads"]
        x = self.add_input("rows", shape=["rows", self._width])
        self.add_input("key_bias", shape=["batch", 1, 1, "longest"])
        self.add_input("spacing_mask", shape=["spaced", 1])
        self.add_input("padded_rows", TensorProto.INT64, ["batch", "longest"])
        self.add_input("spaced_rows", TensorProto.INT64, ["spaced"])
        for name in ("packed_rows", "unspaced_rows"):
            self.add_input(name, TensorProto.INT64, ["rows"])
        self._longest = longest = self.add_node("Shape", "padded_rows", start=1)
        self._position_range = [
            self.add_node(operator, [MAX_FRAME_COUNT], longest) for operator in ("Sub", "Add")
        ]
        self._skewed_shape = self.add_node("Concat", [0, 0], longest, [-1], axis=0)
        self._position_embeddings = _compute_position_embeddings(self._width)
        for index in range(config["num_hidden_layers"]):
            scope = f"encoder.layers.{index}"
            for add_module, norm_name, module_name in (
                (self._add_feed_forward, "norm_feed_forward1", "feed_forward1"),
                (self._add_attention, "norm_self_att", "self_attn"),
                (self._add_convolution, "norm_conv", "conv"),
                (self._add_feed_forward, "norm_feed_forward2", "feed_forward2"),
            ):
                normalized = self._add_layer_norm(x, f"{scope}.{norm_name}")
                x = self.add_node("Add", x, add_module(normalized, f"{scope}.{module_name}"))
            x = self._add_layer_norm(x, f"{scope}.norm_out")
        weight, bias = (self._checkpoint[f"encoder_projector.{name}"] for name in ("weight", "bias"))
        return [self.add_node("Gemm", x, weight, bias, transB=1)]

    def _add_layer_norm(self, x: str, scope: str) -> str:
        return self.add_node(
            "LayerNormalization", x, *(self._checkpoint[f"{scope}.{name}"] for name in ("weight", "bias"))
        )

    def _add_feed_forward(self, x: str, scope: str) -> str:
        hidden = self._add_silu(self._add_linear(x, f"{scope}.linear1"))
        return self._add_linear(hidden, f"{scope}.linear2", gain=0.5)

    def _add_attention(self, x: str, scope: str) -> str:
        checkpoint, head_width = self._checkpoint, self._width // self._head_count
        quantized, scale = self.quantize_rows(x), head_width**-0.5

        def add_heads(name: str, permutation: list[int], gain: float = 1) -> str:
            padded = self.add_node(
                "Gather", self._add_linear(quantized, f"{scope}.{name}", gain), "padded_rows"
            )
            heads = self.add_node("Reshape", padded, [0, 0, self._head_count, head_width])
            return self.add_node("Transpose", heads, perm=permutation)

        query = add_heads("q_proj", [0, 2, 1, 3], scale)
        content_query, position_query = (
            self.add_node("Add", query, scale * checkpoint[f"{scope}.{name}"][:, None])
            for name in ("bias_u", "bias_v")
        )
        scores = self.add_node("MatMul", content_query, add_heads("k_proj", [0, 2, 3, 1]))
        scores = self.add_node("Add", scores, self._add_position_scores(position_query, scope))
        weights = self.add_node("Softmax", self.add_node("Add", scores, "key_bias"))
        heads = self.add_node("MatMul", weights, add_heads("v_proj", [0, 2, 1, 3]))
        padded = self.add_node(
            "Reshape", self.add_node("Transpose", heads, perm=[0, 2, 1, 3]), [-1, self._width]
        )
        return self._add_linear(self.add_node("Gather", padded, "packed_rows"), f"{scope}.o_proj")

    def _add_position_scores(self, query: str, scope: str) -> str:
        """The position keys do not depend on the audio, so they are computed here for all offsets."""
        keys = self._checkpoint[f"{scope}.relative_k_proj.weight"] @ self._position_embeddings.T
        keys = keys.reshape(self._head_count, -1, 2 * MAX_FRAME_COUNT)
        scores = self.add_node("MatMul", query, self.add_node("Slice", keys, *self._position_range, [2]))
        # With T frames, column c holds the offset T - c, so query i needs column T - i + j for key j.
        # Dropping T values and reading rows of 2T - 1 moves that column to j.
        flat = self.add_node(
            "Slice", self.add_node("Reshape", scores, [0, 0, -1]), self._longest, [_SLICE_END], [2]
        )
        return self.add_node(
            "Slice", self.add_node("Reshape", flat, self._skewed_shape), [0], self._longest, [3]
        )

    def _add_convolution(self, x: str, scope: str) -> str:
        checkpoint = self._checkpoint
        hidden = self._add_linear(x, f"{scope}.pointwise_conv1")
        values, gates = self.add_multi_output_node("Split", 2, hidden, axis=1, num_outputs=2)
        gated = self.add_node("Mul", values, self.add_node("Sigmoid", gates))
        spaced = self.add_node("Mul", self.add_node("Gather", gated, "spaced_rows"), "spacing_mask")
        # Batch normalization is folded into the kernel.
        gain = checkpoint[f"{scope}.norm.weight"] / np.sqrt(
            checkpoint[f"{scope}.norm.running_var"] + _BATCH_NORM_EPSILON
        )
        bias = -checkpoint[f"{scope}.norm.running_mean"]
        if f"{scope}.depthwise_conv.bias" in checkpoint:
            bias += checkpoint[f"{scope}.depthwise_conv.bias"]
        kernel = (gain[:, None, None] * checkpoint[f"{scope}.depthwise_conv.weight"])[:, None]
        padding = kernel.shape[-1] // 2
        # Only two-dimensional convolutions have a vectorized depthwise kernel.
        image = self.add_node(
            "Transpose", self.add_node("Reshape", spaced, [1, 1, -1, self._width]), perm=[0, 3, 1, 2]
        )
        image = self.add_node(
            "Conv",
            image,
            kernel,
            gain * bias + checkpoint[f"{scope}.norm.bias"],
            group=self._width,
            pads=[0, padding] * 2,
        )
        spaced = self.add_node(
            "Reshape", self.add_node("Transpose", image, perm=[0, 2, 3, 1]), [-1, self._width]
        )
        hidden = self._add_silu(self.add_node("Gather", spaced, "unspaced_rows"))
        return self._add_linear(hidden, f"{scope}.pointwise_conv2")


class _PredictorBuilder(_ParakeetBuilder):
    """One LSTM step. `state` has each layer's hidden and cell vectors. The result is as `Backend` defines."""

    def build_outputs(self) -> list[str]:
        checkpoint, layer_count = self._checkpoint, self._checkpoint.predictor_layer_count
        tokens, state = self.add_input("tokens", TensorProto.INT64, ["rows"]), self.add_input("state")
        x = self.add_node("Gather", checkpoint["decoder.embedding.weight"], tokens)
        vectors = self.add_multi_output_node(
            "Split", 2 * layer_count, state, axis=1, num_outputs=2 * layer_count
        )
        next_vectors = []
        for layer in range(layer_count):
            hidden, cell = vectors[2 * layer : 2 * layer + 2]
            products = [
                self.add_product(
                    self.quantize_rows(source), checkpoint[f"decoder.lstm.weight_{name}_l{layer}"]
                )
                for source, name in ((x, "ih"), (hidden, "hh"))
            ]
            bias = checkpoint[f"decoder.lstm.bias_ih_l{layer}"] + checkpoint[f"decoder.lstm.bias_hh_l{layer}"]
            gates = self.add_multi_output_node(
                "Split", 4, self.add_node("Sum", *products, bias), axis=1, num_outputs=4
            )
            input_gate, forget_gate, update, output_gate = map(
                self.add_node, ("Sigmoid", "Sigmoid", "Tanh", "Sigmoid"), gates, strict=True
            )
            cell = self.add_node(
                "Add", self.add_node("Mul", forget_gate, cell), self.add_node("Mul", input_gate, update)
            )
            x = self.add_node("Mul", output_gate, self.add_node("Tanh", cell))
            next_vectors += [x, cell]
        return [
            self.add_node("Concat", self._add_linear(x, "decoder.decoder_projector"), *next_vectors, axis=1)
        ]


class _JointBuilder(_ParakeetBuilder):
    """The sum of the encoder's and the predictor's outputs to the fields of `JointOutput`."""

    def build_outputs(self) -> list[str]:
        checkpoint = self._checkpoint
        logits = self._add_linear(self.add_node("Relu", self.add_input("hidden")), "joint.head")
        sizes = [checkpoint.vocabulary_size, len(checkpoint.durations)]
        token_logits, duration_logits = self.add_multi_output_node("Split", 2, logits, sizes, axis=1)
        logprobs = self.add_node(
            "Add", self.add_node("LogSoftmax", token_logits), self.add_input("token_bias")
        )
        candidate_count = min(CANDIDATE_COUNT, checkpoint.vocabulary_size)
        candidates = self.add_multi_output_node("TopK", 2, logprobs, [candidate_count])
        return [*candidates, self.add_node("ArgMax", duration_logits, axis=1, keepdims=0)]


def _compute_position_embeddings(width: int) -> NDArray[np.float32]:
    """Interleaved sines and cosines for the offsets from MAX_FRAME_COUNT down to 1 - MAX_FRAME_COUNT."""
    angles = np.outer(
        np.arange(MAX_FRAME_COUNT, -MAX_FRAME_COUNT, -1), 10_000 ** -(np.arange(0, width, 2) / width)
    )
    return np.stack([np.sin(angles), np.cos(angles)], -1).reshape(-1, width).astype(np.float32)
