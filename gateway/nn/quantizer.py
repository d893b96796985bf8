"""Mimi's split residual vector quantizer: one semantic codebook, and a residual chain of acoustic ones."""

import torch
from torch import Tensor

from gateway.nn.checkpoints import Weights
from gateway.nn.config import MIMI_CODEBOOKS
from gateway.nn.embedding import EmbeddingSum
from gateway.nn.linear import Linear
from gateway.nn.precision import TensorOptions

_GROUPS = ("quantizer.rvq_first", "quantizer.rvq_rest")


class Quantizer:
    """Maps a latent [n, 512] to codes [n, codebooks]."""

    def __init__(self, weights: Weights, codebook_count: int, options: TensorOptions) -> None:
        projections = torch.cat([weights[f"{group}.input_proj.weight"][:, :, 0] for group in _GROUPS])
        self._input_proj = Linear(projections, None, options)
        self._centroids = [
            options.copy_to_device(centroids) for _, centroids in _load_codebooks(weights, codebook_count)
        ]
        # The centroid c that is nearest to x maximizes x.c - |c|^2 / 2.
        self._scorers = [
            Linear(centroids, centroids.square().sum(1) / -2, options) for centroids in self._centroids
        ]

    def __call__(self, latent: Tensor) -> Tensor:
        semantic, residual = self._input_proj(latent).chunk(2, -1)
        codes = [self._scorers[0](semantic).argmax(-1)]
        for centroids, scorer in zip(self._centroids[1:], self._scorers[1:], strict=True):
            codes.append(scorer(residual).argmax(-1))
            residual = residual - centroids.index_select(0, codes[-1])
        return torch.stack(codes, 1)


def load_dequantizer(weights: Weights, codebook_count: int, options: TensorOptions) -> EmbeddingSum:
    """Return the map from codes [n, codebooks] to a latent [n, 512], with the projections folded in."""
    tables = [
        centroids @ weights[f"{group}.output_proj.weight"][:, :, 0].float().T
        for group, centroids in _load_codebooks(weights, codebook_count)
    ]
    return EmbeddingSum(tables, options)


def _load_codebooks(weights: Weights, codebook_count: int) -> list[tuple[str, Tensor]]:
    """Return the group name and the centroids [2048, 256] of each codebook."""
    if not 1 <= codebook_count <= MIMI_CODEBOOKS:
        raise ValueError(f"Mimi has 1 to {MIMI_CODEBOOKS} codebooks, not {codebook_count}")
    codebooks = []
    for group, index in [(_GROUPS[0], 0), *((_GROUPS[1], index) for index in range(codebook_count - 1))]:
        name = f"{group}.vq.layers.{index}._codebook"
        usage = weights[f"{name}.cluster_usage"].float().clamp(min=1e-5)
        codebooks.append((group, weights[f"{name}.embedding_sum"].float() / usage[:, None]))
    return codebooks
