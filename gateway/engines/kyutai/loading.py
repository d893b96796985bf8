"""Loads a module's files. Each error names the config key that caused it."""

from collections.abc import Iterator
from contextlib import contextmanager

import torch
from sentencepiece import SentencePieceProcessor

from gateway.config.modules.kyutai import KyutaiModuleConfig
from gateway.engines.device import describe_torch_runtime
from gateway.engines.kyutai.gpu_memory import check_gpu_memory, measure_peak_bytes, release_cached_memory
from gateway.engines.kyutai.tokenizer import load_tokenizer
from gateway.errors import SetupError
from gateway.nn.checkpoints import Weights, load_lm, load_mimi
from gateway.nn.config import LmConfig
from gateway.nn.lm import LanguageModel, get_cache_bytes_per_slot
from gateway.nn.precision import TensorOptions, select_dtype
from gateway.streams import Runtime
from gateway.text.language import get_language_code


@contextmanager
def wrap_config_errors(config_key: str) -> Iterator[None]:
    try:
        yield
    except (ValueError, OSError) as error:
        raise SetupError(f"{config_key}: {error}") from error


def load_matching_tokenizer(config: KyutaiModuleConfig) -> SentencePieceProcessor:
    """Load `text_tokenizer_file`, and check that its size matches the model's vocabulary."""
    path, model = config.text_tokenizer_file, config.model
    tokenizer = load_tokenizer(path)
    if not model.text_out_vocab_size <= len(tokenizer) <= model.text_in_vocab_size:
        raise SetupError(
            f"text_tokenizer_file: {path} has {len(tokenizer)} pieces, so it is not the tokenizer "
            f"of a model with text_out_vocab_size = {model.text_out_vocab_size}"
        )
    return tokenizer


def load_codec_weights(config: KyutaiModuleConfig, codebook_count: int) -> Weights:
    with wrap_config_errors("audio_tokenizer_file"):
        return load_mimi(config.audio_tokenizer_file, codebook_count=codebook_count)


def load_model(
    config: KyutaiModuleConfig,
    model_config: LmConfig,
    device: torch.device,
    slots_per_stream: int = 1,
    max_source_length: int = 0,
) -> LanguageModel:
    tensor_options = TensorOptions(
        device, select_dtype(config.dtype_override, device), config.int8, config.int8_kv_cache
    )
    with wrap_config_errors("lm_model_file"):
        weights = load_lm(config.lm_model_file, model_config)
    with wrap_config_errors("model"):
        return build_model(
            model_config, weights, tensor_options, config.slot_count, slots_per_stream, max_source_length
        )


def describe_runtime(config: KyutaiModuleConfig, device: torch.device) -> Runtime:
    """Of the model that `load_model` returns."""
    return describe_torch_runtime(device, select_dtype(config.dtype_override, device), is_int8=config.int8)


def build_model(
    model_config: LmConfig,
    weights: Weights,
    tensor_options: TensorOptions,
    batch_size: int,
    slots_per_stream: int = 1,
    max_source_length: int = 0,
) -> LanguageModel:
    """Call this after the other models are loaded, so that the GPU memory check accounts for them."""
    device, dtype = tensor_options.device, tensor_options.dtype

    def create_model(config: LmConfig, slot_count: int) -> LanguageModel:
        return LanguageModel(
            config,
            weights,
            slot_count=slot_count,
            device=device,
            dtype=dtype,
            int8=tensor_options.int8,
            int8_cache=tensor_options.int8_cache,
        )

    if device.type == "cuda":
        check_gpu_memory(
            free_bytes=release_cached_memory(device),
            # Slices of the depformer may share tensors.
            weight_bytes=sum({x.data_ptr(): x.numel() for x in weights.values()}.values()) * dtype.itemsize,
            bytes_per_stream=slots_per_stream
            * get_cache_bytes_per_slot(model_config, tensor_options, max_source_length),
            batch_size=batch_size,
            measure_model_bytes=lambda size: measure_peak_bytes(
                create_model, model_config, slots_per_stream * size, device
            ),
        )
    return create_model(model_config, slots_per_stream * batch_size)


def resolve_languages(configured_languages: list[str] | None, text_vocab_size: int) -> tuple[str, ...]:
    """Kyutai's models cover English and French, except stt-2.6b-en, the one with 4000 text tokens."""
    if configured_languages:
        return tuple(map(get_language_code, configured_languages))
    return ("en",) if text_vocab_size == 4000 else ("en", "fr")
