"""The config section of Qwen3-ASR."""

from typing import Annotated, Any, Literal, Self

from pydantic import ModelWrapValidatorHandler, PositiveInt, model_validator

from gateway.config.base import OfflineSttModuleConfig, PathSpec

# A repository holds both precisions, of several gigabytes each, so only the configured one is fetched.
_COMMON_FILES = ("*.json", "embed_tokens.bin")
_F32_FILES = ("encoder.onnx*", "decoder_init.onnx*", "decoder_step.onnx*", "decoder_weights.data")


class Qwen3AsrConfig(OfflineSttModuleConfig):
    model: Annotated[str, PathSpec("model", (*_COMMON_FILES, *_F32_FILES))]
    quantization: Literal["int4"] | None = None
    context: str = ""
    max_tokens: PositiveInt = 448

    @model_validator(mode="wrap")
    @classmethod
    def _select_precision(cls, data: Any, validate: ModelWrapValidatorHandler[Self]) -> Qwen3AsrConfig:
        config = validate(data)
        if config.quantization and cls is Qwen3AsrConfig:
            return _Qwen3AsrInt4Config.model_validate(data)
        return config


class _Qwen3AsrInt4Config(Qwen3AsrConfig):
    model: Annotated[str, PathSpec("model", (*_COMMON_FILES, "*.int4.*"))]
