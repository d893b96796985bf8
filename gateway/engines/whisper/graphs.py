"""Whisper's encoder and decoder as ONNX graphs."""

from typing import Any

import numpy as np
from onnx import TensorProto

from gateway.engines.whisper.graph_builder import WhisperGraphBuilder
from gateway.engines.whisper.weights import Weights


def _split_heads(graph: WhisperGraphBuilder, x: str, permutation: tuple[int, ...] = (1, 0, 2)) -> str:
    """[rows, width] to [heads, rows, head width], or another `permutation` of [rows, heads, head width]."""
    heads = graph.add_node("Reshape", x, [0, *graph.weights.get_head_shape("decoder")])
    return graph.add_node("Transpose", heads, perm=permutation)


def _add_attention(graph: WhisperGraphBuilder, query: str, keys: str, mask: str) -> str:
    """Return probabilities [heads, rows, keys]. The keys are the left operand, which MLAS does not repack."""
    scale = np.float32(graph.weights.get_head_shape("decoder")[1] ** -0.5)
    scores = graph.add_node(
        "MatMul", keys, _split_heads(graph, graph.add_node("Mul", query, scale), (1, 2, 0))
    )
    scores = graph.add_node("Transpose", scores, perm=(0, 2, 1))
    return graph.add_node("Softmax", graph.add_node("Add", scores, mask))


def _merge_heads(graph: WhisperGraphBuilder, probabilities: str, values: str) -> str:
    heads = graph.add_node("Transpose", graph.add_node("MatMul", probabilities, values), perm=(1, 0, 2))
    return graph.add_node("Reshape", heads, [0, -1])


def build_encoder(weights: Weights, thread_count: int) -> Any:
    """The encoder on a weighted sample of the window's positions.

    Inputs: `features` [1, mels, frames]; and for each sampled position its row in the output of the
    convolutions (`rows`), its index in the window (`positions`), and the logarithm of the number of positions
    that it represents (`log_weights`).
    Outputs: the cross-attention keys and values of each decoder layer in turn [heads, length, head width].
    """
    graph = WhisperGraphBuilder(weights)
    x, log_weights = graph.add_input("features"), graph.add_input("log_weights")
    rows, positions = (graph.add_input(name, TensorProto.INT64) for name in ("rows", "positions"))
    for scope, stride in (("encoder/conv1", 1), ("encoder/conv2", 2)):
        kernel, bias = weights[f"{scope}/weight"], weights[f"{scope}/bias"]
        x = graph.add_node("Gelu", graph.add_node("Conv", x, kernel, bias, pads=(1, 1), strides=(stride,)))
    x = graph.add_node("Transpose", graph.add_node("Squeeze", x, [0]), perm=(1, 0))
    encodings = graph.add_node("Gather", weights["encoder/position_encodings/encodings"], positions)
    x = graph.add_node("Add", graph.add_node("Gather", x, rows), encodings)
    head_count, head_width = weights.get_head_shape("encoder")
    scale = head_width**-0.5
    # An attention bias would disable flash attention, so one more query and key dimension adds `log_weights`.
    key_column = graph.add_node("Reshape", log_weights, [-1, 1, 1])
    key_column = graph.add_node("Expand", key_column, [1, head_count, 1])
    query_column = graph.add_node("Expand", np.float32(1 / scale), graph.add_node("Shape", key_column))

    def append_column(projection: str, column: str) -> str:
        heads = graph.add_node("Reshape", projection, [0, head_count, head_width])
        widened = graph.add_node("Concat", heads, column, axis=2)
        return graph.add_node("Reshape", widened, [1, -1, head_count * (head_width + 1)])

    for layer in weights.list_layer_scopes("encoder"):
        scope = f"{layer}/self_attention"
        query, key, value = graph.add_linears(graph.add_layer_norm(x, scope), f"{scope}/linear_0", 3)
        inputs = append_column(query, query_column), append_column(key, key_column)
        value = graph.add_node("Unsqueeze", value, [0])
        attended = graph.add_node("MultiHeadAttention", *inputs, value, num_heads=head_count, scale=scale)
        x = graph.add_residual_linear(x, graph.add_node("Squeeze", attended, [0]), f"{scope}/linear_1")
        x = graph.add_feed_forward(x, layer)
    quantized = graph.quantize_rows(graph.add_layer_norm(x, "encoder"))
    outputs = [
        _split_heads(graph, projection)
        for layer in weights.list_layer_scopes("decoder")
        for projection in graph.add_linears(quantized, f"{layer}/attention/linear_1", 2)
    ]
    return graph.create_session(outputs, thread_count)


def build_decoder(weights: Weights, alignment_heads: list[tuple[int, int]], thread_count: int) -> Any:
    """One graph serves prefill, alignment and beam search. All beams share one KV cache.

    Inputs: `tokens` and their `positions` [rows]; `cache_N` and `cross_N`, the keys (even N) and values of
    each layer [heads, length, head width]; `retained`, the indices of the cache entries to keep; an additive
    `mask` [rows, retained + rows]; the encoder's `log_weights`; and `logit_rows`, the rows that need logits.
    Outputs: the logits, the cross-attention of `alignment_heads` [heads, rows, length], and the new caches.
    """
    graph = WhisperGraphBuilder(weights)
    tokens, positions, retained, logit_rows = (
        graph.add_input(name, TensorProto.INT64) for name in ("tokens", "positions", "retained", "logit_rows")
    )
    mask, log_weights = graph.add_input("mask"), graph.add_input("log_weights")
    embeddings = graph.add_node("Gather", weights["decoder/embeddings/weight"].astype(np.float16), tokens)
    x = graph.add_node("Gather", weights["decoder/position_encodings/encodings"], positions)
    x = graph.add_node("Add", x, graph.add_node("Cast", embeddings, to=TensorProto.FLOAT))
    caches: list[str] = []
    alignments = []
    for index, layer in enumerate(weights.list_layer_scopes("decoder")):
        scope = f"{layer}/self_attention"
        query, *projections = graph.add_linears(graph.add_layer_norm(x, scope), f"{scope}/linear_0", 3)
        for projection in projections:
            cache = graph.add_node("Gather", graph.add_input(f"cache_{len(caches)}"), retained, axis=1)
            caches.append(graph.add_node("Concat", cache, _split_heads(graph, projection), axis=1))
        attended = _merge_heads(graph, _add_attention(graph, query, caches[-2], mask), caches[-1])
        x = graph.add_residual_linear(x, attended, f"{scope}/linear_1")

        scope = f"{layer}/attention"
        (query,) = graph.add_linears(graph.add_layer_norm(x, scope), f"{scope}/linear_0")
        probabilities = _add_attention(graph, query, graph.add_input(f"cross_{2 * index}"), log_weights)
        attended = _merge_heads(graph, probabilities, graph.add_input(f"cross_{2 * index + 1}"))
        x = graph.add_feed_forward(graph.add_residual_linear(x, attended, f"{scope}/linear_2"), layer)
        if heads := [head for layer_index, head in alignment_heads if layer_index == index]:
            alignments.append(graph.add_node("Gather", probabilities, heads))
    x = graph.add_layer_norm(graph.add_node("Gather", x, logit_rows), "decoder")
    logits = graph.add_product(graph.quantize_rows(x), weights["decoder/projection/weight"])
    return graph.create_session(
        [logits, graph.add_node("Concat", *alignments, axis=0), *caches], thread_count
    )
