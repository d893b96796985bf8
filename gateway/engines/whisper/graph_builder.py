"""Adds Whisper's transformer layers to an ONNX graph."""

import numpy as np

from gateway.engines.onnx_graph import GraphBuilder, QuantizedRows
from gateway.engines.whisper.weights import Weights


class WhisperGraphBuilder(GraphBuilder):
    def __init__(self, weights: Weights) -> None:
        super().__init__()
        self.weights = weights

    def add_layer_norm(self, x: str, scope: str) -> str:
        gamma, beta = (self.weights[f"{scope}/layer_norm/{name}"] for name in ("gamma", "beta"))
        return self.add_node("LayerNormalization", x, gamma, beta)

    def add_linears(self, x: str | QuantizedRows, scope: str, count: int = 1) -> list[str]:
        """Apply a stored layer that is `count` layers stacked along its outputs."""
        quantized = self.quantize_rows(x) if isinstance(x, str) else x
        weights, biases = (np.split(self.weights[f"{scope}/{name}"], count) for name in ("weight", "bias"))
        return [
            self.add_node("Add", self.add_product(quantized, weight), bias)
            for weight, bias in zip(weights, biases, strict=True)
        ]

    def add_residual_linear(self, residual: str, x: str, scope: str) -> str:
        return self.add_node("Add", residual, *self.add_linears(x, scope))

    def add_feed_forward(self, x: str, layer_scope: str) -> str:
        scope = f"{layer_scope}/ffn"
        quantized = self.quantize_rows(self.add_layer_norm(x, scope))
        hidden = self.add_product(quantized, self.weights[f"{scope}/linear_0/weight"])
        hidden = self.add_node("BiasGelu", hidden, self.weights[f"{scope}/linear_0/bias"])
        return self.add_residual_linear(x, hidden, f"{scope}/linear_1")
