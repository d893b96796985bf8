"""The depth transformer, which samples the audio tokens of one frame, one codebook at a time."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

import torch
from torch import Tensor

from gateway.nn.attention import AttentionMetadata, KvCache
from gateway.nn.checkpoints import Weights
from gateway.nn.config import DepformerConfig
from gateway.nn.embedding import Embedding
from gateway.nn.graphs import CudaGraphRunner
from gateway.nn.linear import Linear, load_linear
from gateway.nn.precision import TensorOptions
from gateway.nn.transformer import Transformer

# Maps f32 logits [n, vocab_size], the codebook index and `sampler_inputs` to int64 tokens [n].
type Sampler = Callable[..., Tensor]


@dataclass(frozen=True)
class _Slice:
    embed: Embedding
    linear_in: Linear
    transformer: Transformer
    linear_out: Linear


class Depformer:
    """Keeps no state between frames, so it has batch rows and no slots."""

    def __init__(
        self, config: DepformerConfig, weights: Weights, max_batch_size: int, options: TensorOptions
    ) -> None:
        shared_layers: dict[int, tuple[Linear, Transformer]] = {}
        self._slices = []
        for index, weight_set in enumerate(config.schedule):
            name = f"depformer.{index}"
            if weight_set not in shared_layers:
                shared_layers[weight_set] = (
                    load_linear(weights, f"{name}.linear_in", options),
                    Transformer(weights, f"{name}.transformer", config.transformer, options),
                )
            embed = Embedding(weights, f"{name}.emb", options)
            linear_out = load_linear(weights, f"{name}.linear_out", options)
            self._slices.append(_Slice(embed, *shared_layers[weight_set], linear_out))
        self._cache = KvCache(config.transformer, max_batch_size, options, config.capacity)
        self.slice_count, self.uses_graphs = config.num_slices, self._cache.uses_graphs
        self._metadata: dict[int, list[AttentionMetadata]] = {}  # by batch size, for each slice
        self._graph_runners: dict[Sampler, CudaGraphRunner] = {}

    @torch.inference_mode()
    def generate(self, hidden: Tensor, text: Tensor, sample: Sampler, *sampler_inputs: Tensor) -> Tensor:
        """Sample tokens [n, slices] from rows of `LmOutput.hidden` and this step's text tokens [n].

        With graphs, each distinct `sample` is captured once. Values that change between calls must therefore
        be passed in `sampler_inputs`, each with n rows.
        """
        if not self.uses_graphs:
            return self._generate_tokens(
                sample, hidden, text, *(tensor.to(hidden.device) for tensor in sampler_inputs)
            )
        if sample not in self._graph_runners:
            max_batch_size = len(self._cache.positions)
            self._graph_runners[sample] = CudaGraphRunner(
                partial(self._generate_tokens, sample), hidden.device, max_batch_size
            )
        return self._graph_runners[sample](hidden, text, *sampler_inputs)

    def _generate_tokens(
        self, sample: Sampler, hidden: Tensor, text: Tensor, *sampler_inputs: Tensor
    ) -> Tensor:
        if (row_count := len(hidden)) not in self._metadata:  # never in a capture, which follows a warm-up
            self._metadata[row_count] = [
                self._cache.build_lockstep_metadata(row_count, index) for index in range(self.slice_count)
            ]
        tokens = [text]
        for index, depth_slice in enumerate(self._slices):
            x = depth_slice.linear_in.forward_add(hidden, depth_slice.embed(tokens[-1]))[:, None]
            x = depth_slice.transformer.run_layers(x, self._metadata[row_count][index])
            tokens.append(sample(depth_slice.linear_out(x[:, 0]).float(), index, *sampler_inputs))
        return torch.stack(tokens[1:], 1)
