"""The name and shape of each tensor that a model requires, in the layout that this package reads."""

from torch import Tensor

from gateway.nn.config import (
    MIMI_CODEBOOK_SIZE,
    MIMI_CODEBOOKS,
    MIMI_STRIDES,
    MIMI_TRANSFORMER,
    GateType,
    LmConfig,
    LutConfig,
    NormType,
    TransformerConfig,
)

type Shapes = dict[str, tuple[int, ...]]

CONDITIONERS_PREFIX = "condition_provider.conditioners"
SPEAKER_CONDITIONER_PREFIX = f"{CONDITIONERS_PREFIX}.speaker_wavs"


def check_shape(name: str, tensor: Tensor, *shape: int) -> None:
    if tensor.shape != shape:
        raise ValueError(f"expected {name} of shape {list(shape)}, got {list(tensor.shape)}")


def get_mimi_shapes(codebook_count: int = MIMI_CODEBOOKS) -> Shapes:
    """Return the shapes in Kyutai's layout."""
    shapes = _get_conv_shapes("encoder.model.0", 64, 1, 7) | _get_conv_shapes(
        "encoder.model.14", 512, 1024, 3
    )
    shapes |= _get_conv_shapes("decoder.model.0", 1024, 512, 7) | _get_conv_shapes(
        "decoder.model.14", 1, 64, 3
    )
    for stage, stride in enumerate(MIMI_STRIDES):
        wide_channels, narrow_channels = 1024 >> stage, 512 >> stage
        upsample_name = f"decoder.model.{2 + 3 * stage}.convtr.convtr"
        shapes |= {
            f"{upsample_name}.weight": (wide_channels, narrow_channels, 2 * stride),
            f"{upsample_name}.bias": (narrow_channels,),
        }
        shapes |= _get_conv_shapes(
            f"encoder.model.{12 - 3 * stage}", wide_channels, narrow_channels, 2 * stride
        )
        for block in (f"decoder.model.{3 + 3 * stage}", f"encoder.model.{10 - 3 * stage}"):
            shapes |= _get_conv_shapes(f"{block}.block.1", narrow_channels // 2, narrow_channels, 3)
            shapes |= _get_conv_shapes(f"{block}.block.3", narrow_channels, narrow_channels // 2, 1)
    shapes["downsample.conv.conv.conv.weight"] = (512, 512, 4)
    shapes["upsample.convtr.convtr.convtr.weight"] = (512, 1, 4)
    for side in ("encoder", "decoder"):
        shapes |= _get_transformer_shapes(f"{side}_transformer.transformer", MIMI_TRANSFORMER)
    for group, count in (("quantizer.rvq_first", 1), ("quantizer.rvq_rest", codebook_count - 1)):
        shapes[f"{group}.input_proj.weight"] = (256, 512, 1)
        shapes[f"{group}.output_proj.weight"] = (512, 256, 1)
        for index in range(count):
            codebook_name = f"{group}.vq.layers.{index}._codebook"
            shapes[f"{codebook_name}._initialized"] = (1,)
            shapes[f"{codebook_name}.cluster_usage"] = (MIMI_CODEBOOK_SIZE,)
            shapes[f"{codebook_name}.embedding_sum"] = (MIMI_CODEBOOK_SIZE, 256)
    return shapes


def get_lm_shapes(config: LmConfig) -> Shapes:
    """Return the shapes in the Candle layout, which moshi-server also reads."""
    dim, has_second_stream = config.transformer.d_model, config.demux_second_text_stream
    shapes = _get_transformer_shapes("transformer", config.transformer)
    shapes |= _get_embedding_shapes(
        "text_emb", config.text_in_vocab_size, dim, has_second_stream=has_second_stream
    )
    for index in range(config.audio_codebooks):
        shapes |= _get_embedding_shapes(f"emb.{index}", config.audio_vocab_size, dim)
    shapes |= _get_norm_shapes("out_norm", config.transformer.norm, dim)
    shapes |= _get_linear_shapes("text_linear", config.text_out_vocab_size, dim)
    if heads := config.extra_heads:
        for index in range(heads.num_heads):
            shapes |= _get_linear_shapes(f"extra_heads.{index}", heads.dim, dim)
    for key, conditioner in config.conditioners.items():
        name = f"{CONDITIONERS_PREFIX}.{key}"
        shapes |= _get_linear_shapes(f"{name}.output_proj", dim, conditioner.dim)
        shapes[f"{name}.learnt_padding"] = (1, 1, dim)
        if isinstance(conditioner, LutConfig):
            shapes |= _get_embedding_shapes(f"{name}.embed", conditioner.n_bins + 1, conditioner.dim)
    if depformer := config.depformer:
        depformer_dim, rank = depformer.transformer.d_model, depformer.low_rank_embeddings
        for index in range(depformer.num_slices):
            name = f"depformer.{index}"
            vocab_size = config.audio_vocab_size if index else config.text_in_vocab_size
            shapes |= _get_embedding_shapes(
                f"{name}.emb",
                vocab_size,
                depformer_dim,
                rank,
                has_second_stream=has_second_stream and index == 0,
            )
            shapes |= _get_linear_shapes(f"{name}.linear_in", depformer_dim, dim)
            shapes |= _get_linear_shapes(f"{name}.linear_out", config.audio_vocab_size - 1, depformer_dim)
            shapes |= _get_transformer_shapes(f"{name}.transformer", depformer.transformer)
    return shapes


def get_speaker_shapes(dim: int) -> Shapes:
    projection = _get_linear_shapes(
        f"{SPEAKER_CONDITIONER_PREFIX}.output_proj", dim, MIMI_TRANSFORMER.d_model
    )
    return projection | {f"{SPEAKER_CONDITIONER_PREFIX}.learnt_padding": (1, 1, dim)}


def _get_transformer_shapes(name: str, config: TransformerConfig) -> Shapes:
    dim, hidden_dim = config.d_model, config.hidden_dim
    shapes: Shapes = {}
    for index in range(config.num_layers):
        layer = f"{name}.layers.{index}"
        shapes |= _get_norm_shapes(f"{layer}.norm1", config.norm, dim) | _get_norm_shapes(
            f"{layer}.norm2", config.norm, dim
        )
        shapes[f"{layer}.self_attn.in_proj_weight"] = (3 * dim, dim)
        if config.bias_attn:
            shapes[f"{layer}.self_attn.in_proj_bias"] = (3 * dim,)
        shapes |= _get_linear_shapes(f"{layer}.self_attn.out_proj", dim, dim, config.bias_attn)
        if config.gating:
            shapes |= _get_linear_shapes(f"{layer}.gating.linear_in", 2 * hidden_dim, dim, config.bias_ff)
            shapes |= _get_linear_shapes(f"{layer}.gating.linear_out", dim, hidden_dim, config.bias_ff)
        else:
            shapes |= _get_linear_shapes(f"{layer}.linear1", hidden_dim, dim, config.bias_ff)
            shapes |= _get_linear_shapes(f"{layer}.linear2", dim, hidden_dim, config.bias_ff)
        if config.layer_scale is not None:
            shapes |= {f"{layer}.layer_scale_{half}.scale": (dim,) for half in (1, 2)}
        if cross := config.cross_attention:
            shapes |= _get_norm_shapes(f"{layer}.norm_cross", cross.norm, dim)
            shapes |= _get_gate_shapes(f"{layer}.cross_attention.gate.alpha", cross.gate, dim)
            if index == 0 or not config.shared_cross_attn:
                shapes |= _get_cross_attention_shapes(
                    f"{layer}.cross_attention", dim, cross.source_dim or dim, config.bias_attn
                )
    return shapes


def _get_cross_attention_shapes(name: str, dim: int, source_dim: int, has_bias: bool) -> Shapes:
    shapes: Shapes = {
        f"{name}.in_proj_weight_q": (dim, dim),
        f"{name}.in_proj_weight_kv": (2 * dim, source_dim),
    }
    if has_bias:
        shapes |= {f"{name}.in_proj_bias_q": (dim,), f"{name}.in_proj_bias_kv": (2 * dim,)}
    return shapes | _get_linear_shapes(f"{name}.out_proj", dim, dim, has_bias)


def _get_gate_shapes(name: str, gate_type: GateType, dim: int) -> Shapes:
    if gate_type == "Normal":
        return {}
    if gate_type.startswith("Constant"):
        return {name: (1, 1, 1)}
    has_bias = gate_type.endswith("LearnableBias")
    return _get_linear_shapes(f"{name}.0", dim // 8, dim) | _get_linear_shapes(
        f"{name}.2", dim, dim // 8, has_bias
    )


def _get_embedding_shapes(
    name: str, vocab_size: int, dim: int, rank: int | None = None, has_second_stream: bool = False
) -> Shapes:
    shapes = _get_linear_shapes(name, vocab_size, rank or dim)
    if has_second_stream:
        shapes |= _get_linear_shapes(f"{name}.out1", dim, rank or dim) | _get_linear_shapes(
            f"{name}.out2", dim, rank or dim
        )
    elif rank:
        shapes |= _get_linear_shapes(f"{name}.low_rank", dim, rank)
    return shapes


def _get_linear_shapes(name: str, out_features: int, in_features: int, has_bias: bool = False) -> Shapes:
    shapes: Shapes = {f"{name}.weight": (out_features, in_features)}
    if has_bias:
        shapes[f"{name}.bias"] = (out_features,)
    return shapes


def _get_norm_shapes(name: str, norm_type: NormType, dim: int) -> Shapes:
    if norm_type == "RmsNorm":
        return {f"{name}.alpha": (1, 1, dim)}
    return {f"{name}.weight": (dim,), f"{name}.bias": (dim,)}


def _get_conv_shapes(name: str, out_channels: int, in_channels: int, kernel_size: int) -> Shapes:
    return {
        f"{name}.conv.conv.weight": (out_channels, in_channels, kernel_size),
        f"{name}.conv.conv.bias": (out_channels,),
    }
