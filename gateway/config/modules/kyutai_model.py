"""The config sections that describe a Kyutai language model."""

from typing import Annotated, Literal, Self

from pydantic import Field, NonNegativeInt, PositiveFloat, PositiveInt, Strict, model_validator

from gateway.config.base import ConfigSection

# These four repeat values in `gateway.nn.config`, because neither package may import the other.
# A test checks that they match.
MIMI_CODEBOOK_COUNT = 32
AUDIO_VOCAB_SIZE = 2049  # Mimi's codes, and the padding token
NormName = Literal["RmsNorm", "LayerNorm"]
GateName = Literal[
    "Normal",
    "ConstantGatedTanh",
    "ConstantGatedSigmoid",
    "ConditionalGatedTanh",
    "ConditionalGatedSigmoid",
    "ConditionalGatedTanhLearnableBias",
    "ConditionalGatedSigmoidLearnableBias",
]


class TransformerSection(ConfigSection):
    d_model: PositiveInt
    num_heads: PositiveInt
    num_layers: PositiveInt
    dim_feedforward: PositiveInt
    context: PositiveInt
    max_period: PositiveInt
    causal: bool
    bias_ff: bool
    bias_attn: bool
    norm: NormName
    positional_embedding: Literal["Rope", "Sin", "None"]
    gating: str | None = None
    layer_scale: float | None = None
    cross_attention: Annotated[tuple[GateName, NormName, NonNegativeInt], Strict(False)] | None = None
    shared_cross_attn: bool = False
    # moshi-server parses other values of these three, but cannot run them either.
    norm_first: Literal[True] = True
    use_conv_block: Literal[False] = False
    kv_repeat: Literal[1] = 1
    # Ignored, as in moshi-server.
    max_seq_len: int | None = None
    conv_kernel_size: int | None = None
    use_conv_bias: bool | None = None
    conv_layout: bool | None = None

    @model_validator(mode="after")
    def _check_heads(self) -> Self:
        if self.d_model % self.num_heads:
            raise ValueError(f"d_model ({self.d_model}) must be a multiple of num_heads ({self.num_heads})")
        return self


class DepformerSection(ConfigSection):
    num_slices: PositiveInt
    transformer: TransformerSection
    low_rank_embeddings: PositiveInt | None = None


class ExtraHeadsSection(ConfigSection):
    num_heads: NonNegativeInt
    dim: PositiveInt


class LutConditionerSection(ConfigSection):
    type: Literal["Lut"]
    n_bins: PositiveInt
    dim: PositiveInt
    possible_values: list[str]


class ContinuousConditionerSection(ConfigSection):
    type: Literal["ContinuousAttribute"]
    dim: PositiveInt
    scale_factor: float
    max_period: PositiveFloat


ConditionerSection = Annotated[
    LutConditionerSection | ContinuousConditionerSection, Field(discriminator="type")
]


class ModelSection(ConfigSection):
    text_in_vocab_size: PositiveInt
    text_out_vocab_size: PositiveInt
    audio_vocab_size: PositiveInt
    audio_codebooks: PositiveInt
    transformer: TransformerSection
    depformer: DepformerSection | None = None
    conditioners: dict[str, ConditionerSection] | None = None
    extra_heads: ExtraHeadsSection | None = None

    @model_validator(mode="after")
    def _check_vocabularies(self) -> Self:
        if self.audio_vocab_size != AUDIO_VOCAB_SIZE:
            raise ValueError(f"audio_vocab_size must be {AUDIO_VOCAB_SIZE}: Mimi's codes, and padding")
        if self.text_out_vocab_size > self.text_in_vocab_size:
            raise ValueError("text_out_vocab_size must be at most text_in_vocab_size")
        return self

    def check_condition(self, name: str, value: str | float | None) -> None:
        """If the model has conditioners, `name` must accept `value`. None stands for the learned padding."""
        match (self.conditioners or {}).get(name), value:
            case LutConditionerSection(possible_values=values), str() if value in values:
                pass
            case (ContinuousConditionerSection(), float()) | (ConfigSection(), None):
                pass
            case _ if self.conditioners:
                expected = (
                    f"a Lut with the value {value!r}" if isinstance(value, str) else "a ContinuousAttribute"
                )
                raise ValueError(f"model.conditioners.{name} must be {expected}")

    def check_generation(
        self,
        output_codebook_count: int,
        input_codebook_count: int,
        generation: DuplexGenerationSection | TtsGenerationSection,
    ) -> None:
        total_codebook_count = output_codebook_count + input_codebook_count
        if not self.depformer or self.depformer.num_slices < output_codebook_count:
            raise ValueError(f"needs a model.depformer with num_slices of at least {output_codebook_count}")
        if self.audio_codebooks < total_codebook_count:
            raise ValueError(f"model.audio_codebooks must be at least {total_codebook_count}")
        if max(output_codebook_count, input_codebook_count) > MIMI_CODEBOOK_COUNT:
            raise ValueError(f"Mimi has only {MIMI_CODEBOOK_COUNT} codebooks")
        for key in type(generation).model_fields:
            if key.endswith("_token") and getattr(generation, key) >= self.text_in_vocab_size:
                raise ValueError(f"{key} must be below model.text_in_vocab_size")


class DuplexGenerationSection(ConfigSection):
    generated_audio_codebooks: PositiveInt
    input_audio_codebooks: NonNegativeInt
    audio_vocab_size: PositiveInt
    acoustic_delay: NonNegativeInt
    text_pad_token: NonNegativeInt
    text_eop_token: NonNegativeInt
    text_start_token: NonNegativeInt


class TtsGenerationSection(ConfigSection):
    acoustic_delay: NonNegativeInt
    text_eop_token: NonNegativeInt
    text_bos_token: NonNegativeInt
    text_eos_token: NonNegativeInt
    text_pad_token: NonNegativeInt
    text_start_token: NonNegativeInt
    text_audio_delay_in_tokens: NonNegativeInt
    max_consecutive_pads: NonNegativeInt
    extra_steps: NonNegativeInt
    speaker_cond_duration_s: PositiveFloat
    speaker_cond_dim: PositiveInt
    speaker_cond_n_speakers: PositiveInt
