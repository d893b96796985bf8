"""Token embeddings. Token -1 embeds to zero."""

from collections.abc import Sequence

import torch
from torch import Tensor
from torch.nn import functional

from gateway.nn.checkpoints import Weights
from gateway.nn.precision import TensorOptions

NO_TOKEN = -1


class EmbeddingSum:
    """Maps tokens [n, tables] to the sum of their embeddings [n, dim], in one lookup."""

    def __init__(self, tables: Sequence[Tensor], options: TensorOptions) -> None:
        vocab_sizes = torch.tensor([len(table) for table in tables])
        offsets = (vocab_sizes + 1).cumsum(
            0
        ) - vocab_sizes  # each table is preceded by a zero row, for NO_TOKEN
        shape = (int(vocab_sizes.sum()) + len(tables), tables[0].shape[1])
        self._table = torch.zeros(shape, device=options.device, dtype=options.dtype)
        for offset, table in zip(offsets.tolist(), tables, strict=True):
            self._table[offset : offset + len(table)] = table.detach()
        self._vocab_sizes, self._offsets = vocab_sizes, offsets.to(options.device)

    def __call__(self, tokens: Tensor) -> Tensor:
        # An out-of-range token would index an adjacent table. On a GPU, this check would force a sync.
        if tokens.is_cpu and ((tokens < NO_TOKEN) | (tokens >= self._vocab_sizes)).any():
            raise ValueError(
                f"tokens {tokens.tolist()} are out of range for vocab sizes {self._vocab_sizes.tolist()}"
            )
        rows = tokens.to(self._offsets.device, non_blocking=True) + self._offsets
        embeddings = functional.embedding(rows, self._table)
        return embeddings.sum(1) if rows.shape[1] > 1 else embeddings[:, 0]


class Embedding:
    """Maps tokens [n] to [n, dim], with any projection folded into the table.

    If the weights have a second text stream, a token is (second + 1) * vocab_size + first.
    """

    def __init__(self, weights: Weights, name: str, options: TensorOptions) -> None:
        table = weights[f"{name}.weight"]
        self._vocab_size, self._has_second_stream = len(table), f"{name}.out2.weight" in weights
        projections = [
            weights[key]
            for part in ("low_rank", "out1", "out2")
            if (key := f"{name}.{part}.weight") in weights
        ]
        tables = [table.float() @ projection.float().T for projection in projections]
        self._embedding_sum = EmbeddingSum(tables or [table], options)

    def __call__(self, tokens: Tensor) -> Tensor:
        if not self._has_second_stream:
            return self._embedding_sum(tokens[:, None])
        streams = torch.stack([tokens % self._vocab_size, tokens // self._vocab_size - 1], 1)
        return self._embedding_sum(streams.masked_fill_(tokens[:, None] == NO_TOKEN, NO_TOKEN))
