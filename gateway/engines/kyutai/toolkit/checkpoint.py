"""Reads a checkpoint in the layout of `moshi`: a config.json and weights with PyTorch names."""

import json
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, Self

from gateway.engines.kyutai.loading import resolve_languages, wrap_config_errors
from gateway.engines.kyutai.toolkit.script_config import DEFAULT_MIMI_FILE_NAME, ModelScriptConfig
from gateway.errors import SetupError
from gateway.nn.checkpoints import Weights, load_lm
from gateway.nn.config import (
    CrossAttentionConfig,
    DepformerConfig,
    ExtraHeadsConfig,
    LmConfig,
    NormType,
    TransformerConfig,
)

_NORM_TYPES: dict[str, NormType] = {
    "rms_norm_f32": "RmsNorm",
    "layer_norm": "LayerNorm",
    "layer_norm_f32": "LayerNorm",
}
_POSITIONAL_EMBEDDING_TYPES: dict[str, Any] = {"rope": "Rope", "sin": "Sin", "none": "None"}
# Each of these enables a computation that `gateway.nn` does not implement.
_UNSUPPORTED_KEYS = (
    "lora",
    "lora_name",
    "quantize",
    "norm_emb",
    "bias_proj",
    "depformer_norm",
    "mimi_config_name",
)


@dataclass(frozen=True)
class Checkpoint:
    script_config: ModelScriptConfig
    config_json: dict[str, Any]
    model_config: LmConfig  # without conditioners, which `MoshiConditioners` runs

    @classmethod
    def load(cls, script_config: ModelScriptConfig) -> Self:
        """Read config.json. The weights are fetched when they are first needed."""
        path = script_config.fetch_file("config_path", "config.json")
        try:
            config_json = json.loads(Path(path).read_bytes())
            return cls(script_config, config_json, _parse_lm_config(config_json))
        except KeyError as error:
            raise SetupError(f"{path} is not a model config: key {error} is missing") from error
        except (ValueError, TypeError, AttributeError) as error:
            raise SetupError(f"{path} cannot be run by a built-in script: {error}") from error

    @property
    def languages(self) -> tuple[str, ...]:
        return resolve_languages(self.script_config.languages, self.config_json["text_card"])

    def fetch_lm_file(self) -> str:
        file_name = self.config_json.get("moshi_name", "model.safetensors")
        return self.script_config.fetch_file("moshi_weight", file_name)

    def load_lm_weights(self, model_config: LmConfig) -> Weights:
        path = self.fetch_lm_file()
        with wrap_config_errors("py.moshi_weight"):
            return load_lm(path, model_config)

    def load_mimi_weights(self, codebook_count: int) -> Weights:
        file_name = self.config_json.get("mimi_name", DEFAULT_MIMI_FILE_NAME)
        return self.script_config.load_mimi_weights("mimi_weight", codebook_count, file_name)


def _parse_lm_config(values: dict[str, Any]) -> LmConfig:
    unsupported_keys = [key for key in _UNSUPPORTED_KEYS if values.get(key)]
    unsupported_keys += [key for key in ("kv_repeat", "depformer_kv_repeat") if values.get(key, 1) != 1]
    unsupported_keys += ["multistream"] if values.get("tts_config", {}).get("multistream") else []
    if unsupported_keys:
        raise ValueError(f"it sets {', '.join(unsupported_keys)}")
    transformer = _parse_transformer_config(values, int(values.get("hidden_scale", 4) * values["dim"]))
    head_count = values.get("extra_heads_num_heads")
    return LmConfig(
        text_in_vocab_size=values["text_card"] + 1,
        text_out_vocab_size=values.get("text_card_out") or values["text_card"],
        audio_vocab_size=values["card"] + 1,
        audio_codebooks=values["n_q"],
        transformer=replace(
            transformer, cross_attention=CrossAttentionConfig() if values.get("cross_attention") else None
        ),
        depformer=_parse_depformer_config(values) if values["dep_q"] else None,
        extra_heads=ExtraHeadsConfig(head_count, values.get("extra_heads_dim", 6)) if head_count else None,
        demux_second_text_stream=values.get(
            "demux_second_stream", values.get("demux_second_text_stream", False)
        ),
    )


def _parse_depformer_config(values: dict[str, Any]) -> DepformerConfig:
    if not (values.get("depformer_multi_linear") and values.get("depformer_weights_per_step")):
        raise ValueError("it lacks depformer_multi_linear or depformer_weights_per_step")
    depformer_values = {
        key.removeprefix("depformer_"): value for key, value in values.items() if key.startswith("depformer_")
    }
    overrides = {
        "context": values["dep_q"],
        "positional_embedding": depformer_values.get("pos_emb", "sin"),
        "norm": values["norm"],
    }
    feedforward_dim = depformer_values.get("dim_feedforward") or int(
        values.get("hidden_scale", 4) * depformer_values["dim"]
    )
    schedule = depformer_values.get("weights_per_step_schedule")
    return DepformerConfig(
        values["dep_q"],
        _parse_transformer_config(values | depformer_values | overrides, feedforward_dim),
        depformer_values.get("low_rank_embeddings"),
        tuple(schedule) if schedule else None,
    )


def _parse_transformer_config(values: dict[str, Any], feedforward_dim: int) -> TransformerConfig:
    dim, norm, gating = values["dim"], values["norm"], values.get("gating", "none")
    positional_embedding = values.get("positional_embedding", "sin")
    if norm not in _NORM_TYPES or positional_embedding not in _POSITIONAL_EMBEDDING_TYPES:
        raise ValueError(f"norm={norm!r} with positional_embedding={positional_embedding!r} is unsupported")
    if gating != "none" and feedforward_dim == 4 * dim:
        # At this ratio `moshi` and moshi-server size the gate differently. This value gives `moshi`'s size.
        feedforward_dim = -(-3 * (21 * dim // 8) // 2)
    return TransformerConfig(
        d_model=dim,
        num_heads=values["num_heads"],
        num_layers=values["num_layers"],
        dim_feedforward=feedforward_dim,
        context=values["context"],
        max_period=values.get("max_period", 10_000),
        norm=_NORM_TYPES[norm],
        positional_embedding=_POSITIONAL_EMBEDDING_TYPES[positional_embedding],
        gating=None if gating == "none" else gating,
        layer_scale=values.get("layer_scale"),
    )
