"""Model hyperparameters. Field names and values are those of moshi-server's `model` table."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Literal

type NormType = Literal["RmsNorm", "LayerNorm"]
type GateType = Literal[
    "Normal",
    "ConstantGatedTanh",
    "ConstantGatedSigmoid",
    "ConditionalGatedTanh",
    "ConditionalGatedSigmoid",
    "ConditionalGatedTanhLearnableBias",
    "ConditionalGatedSigmoidLearnableBias",
]


@dataclass(frozen=True)
class CrossAttentionConfig:
    gate: GateType = "Normal"
    norm: NormType = "LayerNorm"
    source_dim: int = 0  # 0 means d_model


@dataclass(frozen=True)
class TransformerConfig:
    """A causal pre-norm transformer, the only architecture that moshi-server runs."""

    d_model: int
    num_heads: int
    num_layers: int
    dim_feedforward: int
    context: int
    max_period: float = 10_000
    norm: NormType = "RmsNorm"
    positional_embedding: Literal["Rope", "Sin", "None"] = "Rope"
    gating: str | None = None  # the gate's activation; None is a plain GELU feed-forward
    bias_ff: bool = False
    bias_attn: bool = False
    layer_scale: float | None = None  # only tested for None: the scales are in the checkpoint
    cross_attention: CrossAttentionConfig | None = None
    shared_cross_attn: bool = False

    def __post_init__(self) -> None:
        if self.d_model % self.num_heads:
            raise ValueError(f"d_model ({self.d_model}) must be a multiple of num_heads ({self.num_heads})")

    @property
    def head_dim(self) -> int:
        return self.d_model // self.num_heads

    @property
    def hidden_dim(self) -> int:
        """The input width of the feed-forward block's down projection."""
        if self.gating is None:
            return self.dim_feedforward
        if self.dim_feedforward == 4 * self.d_model:
            return 11 * self.d_model // 4
        return 2 * self.dim_feedforward // 3


@dataclass(frozen=True)
class DepformerConfig:
    num_slices: int
    transformer: TransformerConfig
    low_rank_embeddings: int | None = None
    # Slice i uses weight set schedule[i] of a PyTorch-layout file. moshi-server has no such key.
    weights_per_step_schedule: tuple[int, ...] | None = None

    def __post_init__(self) -> None:
        if len(self.schedule) < self.num_slices:
            raise ValueError(f"weights_per_step_schedule needs {self.num_slices} entries, one per slice")

    @property
    def schedule(self) -> tuple[int, ...]:
        return tuple(self.weights_per_step_schedule or range(self.num_slices))[: self.num_slices]

    @property
    def capacity(self) -> int:
        """The KV cache length: the maximum number of slices that a slice attends to."""
        return min(self.num_slices, self.transformer.context)


@dataclass(frozen=True)
class ExtraHeadsConfig:
    num_heads: int
    dim: int


@dataclass(frozen=True)
class LutConfig:
    n_bins: int
    dim: int
    possible_values: tuple[str, ...]


@dataclass(frozen=True)
class ContinuousConfig:
    dim: int
    scale_factor: float
    max_period: float


@dataclass(frozen=True)
class LmConfig:
    text_in_vocab_size: int
    text_out_vocab_size: int
    audio_vocab_size: int
    audio_codebooks: int
    transformer: TransformerConfig
    depformer: DepformerConfig | None = None
    conditioners: Mapping[str, LutConfig | ContinuousConfig] = field(default_factory=dict)
    extra_heads: ExtraHeadsConfig | None = None
    # A text token is then (second + 1) * text_in_vocab_size + first. moshi-server has no such key.
    demux_second_text_stream: bool = False


MIMI_TRANSFORMER = TransformerConfig(
    d_model=512,
    num_heads=8,
    num_layers=8,
    dim_feedforward=2048,
    context=250,
    norm="LayerNorm",
    layer_scale=0.01,
)
MIMI_STRIDES = (8, 6, 5, 4)  # of the decoder's stages; the encoder's are the reverse
MIMI_CODEBOOKS = 32
MIMI_CODEBOOK_SIZE = 2048
FRAME_SAMPLES = 1920  # 80 ms at 24 kHz
