"""Loads safetensors checkpoints in any published layout, and converts them to the layout of `shapes`."""

import re
from collections.abc import Mapping, Sequence
from os import PathLike

import torch
from safetensors import SafetensorError
from safetensors.torch import load_file
from torch import Tensor

from gateway.nn.config import MIMI_CODEBOOKS, MIMI_TRANSFORMER, DepformerConfig, LmConfig
from gateway.nn.shapes import Shapes, get_lm_shapes, get_mimi_shapes, get_speaker_shapes

type Weights = Mapping[str, Tensor]
type FilePath = str | PathLike[str]
type RenameRules = Sequence[tuple[str, str]]

_MAX_LISTED_NAMES = 12

_TRANSFORMERS_RENAMES: RenameRules = (
    (r"^decoder\.layers\.(2|5|8|11)\.conv\.", r"decoder.model.\1.convtr.convtr."),
    (r"^(encoder|decoder)\.layers\.(.+)\.conv\.", r"\1.model.\2.conv.conv."),
    (r"^downsample\.conv\.", "downsample.conv.conv.conv."),
    (r"^upsample\.conv\.", "upsample.convtr.convtr.convtr."),
    (r"semantic_residual_vector_quantizer", "rvq_first"),
    (r"acoustic_residual_vector_quantizer", "rvq_rest"),
    (r"\.layers\.(\d+)\.codebook\.", r".vq.layers.\1._codebook."),
    (r"\.embed_sum$", ".embedding_sum"),
    (r"\.initialized$", "._initialized"),
    (r"_transformer\.layers\.", "_transformer.transformer.layers."),
    (r"input_layernorm", "norm1"),
    (r"post_attention_layernorm", "norm2"),
    (r"mlp\.fc", "linear"),
    (r"self_attn_layer_scale", "layer_scale_1"),
    (r"mlp_layer_scale", "layer_scale_2"),
    (r"\.o_proj\.", ".out_proj."),
)

# The names of the attention matrices in a checkpoint that `moshi` saved.
_MOSHI_RENAMES: RenameRules = (
    (r"\.in_projs\.0\.weight$", ".in_proj_weight"),
    (r"\.in_proj\.weight$", ".in_proj_weight"),
    (r"\.out_projs\.0\.weight$", ".out_proj.weight"),
)


def load_mimi(path: FilePath, *, prefix: str = "", codebook_count: int = MIMI_CODEBOOKS) -> dict[str, Tensor]:
    """Return Mimi's tensors in Kyutai's layout. The file is in that layout or that of transformers.

    `prefix`, including its final dot, selects a Mimi that is stored inside a larger model.
    """
    tensors = {
        name.removeprefix(prefix): tensor
        for name, tensor in _read_tensors(path).items()
        if name.startswith(prefix)
    }
    if any(name.startswith(("encoder.layers.", "decoder.layers.")) for name in tensors):
        tensors = _fuse_attention(_rename_tensors(tensors, _TRANSFORMERS_RENAMES))
    tensors = _merge_weight_norm(_rename_tensors(tensors, _MOSHI_RENAMES))
    return _select_tensors(
        tensors, get_mimi_shapes(codebook_count), f"{path} is not a complete Mimi checkpoint"
    )


def load_lm(path: FilePath, config: LmConfig) -> dict[str, Tensor]:
    """Return the tensors that `config` requires in the Candle layout. The file may be in PyTorch's.

    Error messages use the tensor names of the Candle layout.
    """
    tensors = _read_tensors(path)
    if config.depformer and any(name.startswith("depformer.layers.") for name in tensors):
        tensors |= _slice_depformer(tensors, config.depformer)
    tensors = _rename_tensors(tensors, _MOSHI_RENAMES)
    for name, tensor in list(tensors.items()):
        if re.search(r"\.cross_attention\.in_proj_(weight|bias)$", name):
            dim = config.transformer.d_model
            tensors |= {f"{name}_q": tensor[:dim], f"{name}_kv": tensor[dim:]}
        elif re.search(r"norm\w*\.alpha$", name):  # some files name a LayerNorm's weight alpha
            tensors[name.removesuffix("alpha") + "weight"] = tensor.flatten()
    return _select_tensors(tensors, get_lm_shapes(config), f"{path} does not match the model config")


def load_speaker_weights(path: FilePath, dim: int) -> dict[str, Tensor]:
    """Return the tensors of `SpeakerEncoder` from a TTS checkpoint. `dim` is `speaker_cond_dim`."""
    return _select_tensors(
        _read_tensors(path), get_speaker_shapes(dim), f"{path} has no usable speaker conditioner"
    )


def load_cross_attention_source(path: FilePath, dim: int) -> Tensor:
    """Return the precomputed cross-attention source of a TTS voice: [length, dim]."""
    source = _read_tensors(path).get("ca_src")
    if source is None or source.ndim != 3 or source.shape[2] != dim or not source.numel():
        raise ValueError(f"{path} has no tensor ca_src of shape [1, length, {dim}]")
    return source[0].to(torch.float32, copy=True)


def _read_tensors(path: FilePath) -> dict[str, Tensor]:
    try:
        return load_file(path)
    except SafetensorError as error:
        raise ValueError(f"{path} is not a safetensors file: {error}") from error


def _select_tensors(tensors: Weights, shapes: Shapes, error_prefix: str) -> dict[str, Tensor]:
    if missing := [name for name in shapes if name not in tensors]:
        raise ValueError(f"{error_prefix}: missing {_format_names(missing)}")
    if mismatches := [
        f"{name} has shape {list(tensors[name].shape)} instead of {list(shape)}"
        for name, shape in shapes.items()
        if tensors[name].shape != shape
    ]:
        raise ValueError(f"{error_prefix}: {_format_names(mismatches)}")
    return {name: tensors[name] for name in shapes}


def _format_names(items: Sequence[str]) -> str:
    omitted_count = len(items) - _MAX_LISTED_NAMES
    return ", ".join(items[:_MAX_LISTED_NAMES]) + (f" and {omitted_count} more" if omitted_count > 0 else "")


def _rename_tensors(tensors: Weights, rename_rules: RenameRules) -> dict[str, Tensor]:
    renamed = {}
    for name, tensor in tensors.items():
        for pattern, replacement in rename_rules:
            name = re.sub(pattern, replacement, name)
        renamed[name] = tensor
    return renamed


def _fuse_attention(tensors: Weights) -> dict[str, Tensor]:
    fused = dict(tensors)
    for prefix in [name.removesuffix("q_proj.weight") for name in tensors if name.endswith("q_proj.weight")]:
        q, k, v = (tensors.get(f"{prefix}{part}_proj.weight") for part in "qkv")
        if q is not None and k is not None and v is not None:
            fused[f"{prefix}in_proj_weight"] = torch.cat(
                [_interleave_rope_rows(q), _interleave_rope_rows(k), v]
            )
    return fused


def _interleave_rope_rows(weight: Tensor) -> Tensor:
    """Reorder rows from transformers' RoPE layout (split halves) to Kyutai's (adjacent pairs)."""
    halves = weight.reshape(MIMI_TRANSFORMER.num_heads, 2, -1, weight.shape[1])
    return halves.transpose(1, 2).reshape(weight.shape)


def _merge_weight_norm(tensors: Weights) -> dict[str, Tensor]:
    merged = dict(tensors)
    for name, direction in tensors.items():
        prefix = name.removesuffix("_v")
        if name.endswith(".weight_v") and f"{prefix}_g" in tensors:
            norm = direction.square().sum((1, 2), keepdim=True).sqrt()
            merged.setdefault(prefix, direction * (tensors[f"{prefix}_g"] / norm))
    return merged


def _slice_depformer(tensors: Weights, config: DepformerConfig) -> dict[str, Tensor]:
    """Split PyTorch's depformer, whose layers hold the weights of all steps, into Candle's slices."""
    dim, sliced = config.transformer.d_model, {}
    candidates = {
        name: tensor for name, tensor in tensors.items() if name.startswith(("depformer", "linears."))
    }
    for index, weight_set in enumerate(config.schedule):
        prefix = f"depformer.{index}"
        embedding = rf"depformer_emb\.{index - 1}" if index else "depformer_text_emb"
        rename_rules = (
            (rf"^{embedding}\.", f"{prefix}.emb."),
            (rf"^depformer_in\.{weight_set}\.", f"{prefix}.linear_in."),
            (rf"^linears\.{index}\.", f"{prefix}.linear_out."),
            (r"^depformer\.layers\.", f"{prefix}.transformer.layers."),
        )
        for name, tensor in _rename_tensors(candidates, rename_rules).items():
            if not name.startswith(f"{prefix}."):
                continue
            if per_step_match := re.fullmatch(r"(.+\.(?:gating|in_proj|out_proj))s?\.(\d+)(\..+)", name):
                if int(per_step_match[2]) == weight_set:
                    sliced[per_step_match[1] + per_step_match[3]] = tensor
            elif stacked_match := re.search(r"\.(in|out)_proj[._]weight$", name):
                row_count = 3 * dim if stacked_match[1] == "in" else dim
                sliced[name] = tensor[weight_set * row_count : (weight_set + 1) * row_count]
            else:
                sliced[name] = tensor
    return sliced
