"""Converts a module's `model` section to the model config of `gateway.nn`."""

from dataclasses import fields, replace

from gateway.config.modules.kyutai_model import (
    ConditionerSection,
    DepformerSection,
    LutConditionerSection,
    ModelSection,
    TransformerSection,
)
from gateway.nn.config import (
    ContinuousConfig,
    CrossAttentionConfig,
    DepformerConfig,
    ExtraHeadsConfig,
    LmConfig,
    LutConfig,
    TransformerConfig,
)


def build_model_config(section: ModelSection) -> LmConfig:
    conditioners, heads = section.conditioners or {}, section.extra_heads
    return LmConfig(
        text_in_vocab_size=section.text_in_vocab_size,
        text_out_vocab_size=section.text_out_vocab_size,
        audio_vocab_size=section.audio_vocab_size,
        audio_codebooks=section.audio_codebooks,
        transformer=_convert_transformer(section.transformer),
        depformer=_convert_depformer(section.depformer) if section.depformer else None,
        conditioners={name: _convert_conditioner(entry) for name, entry in conditioners.items()},
        extra_heads=ExtraHeadsConfig(heads.num_heads, heads.dim) if heads else None,
    )


def build_generator_config(
    section: ModelSection, output_codebook_count: int, input_codebook_count: int = 0
) -> LmConfig:
    """Return the config without the codebooks and depformer slices that generation does not use."""
    config = build_model_config(section)
    assert config.depformer
    return replace(
        config,
        audio_codebooks=output_codebook_count + input_codebook_count,
        depformer=replace(config.depformer, num_slices=output_codebook_count),
    )


def _convert_transformer(section: TransformerSection) -> TransformerConfig:
    values = {field.name: getattr(section, field.name) for field in fields(TransformerConfig)}
    if section.cross_attention:
        values["cross_attention"] = CrossAttentionConfig(*section.cross_attention)
    return TransformerConfig(**values)


def _convert_depformer(section: DepformerSection) -> DepformerConfig:
    transformer = _convert_transformer(section.transformer)
    return DepformerConfig(section.num_slices, transformer, section.low_rank_embeddings)


def _convert_conditioner(section: ConditionerSection) -> LutConfig | ContinuousConfig:
    if isinstance(section, LutConditionerSection):
        return LutConfig(section.n_bins, section.dim, tuple(section.possible_values))
    return ContinuousConfig(section.dim, section.scale_factor, section.max_period)
