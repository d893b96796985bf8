"""The config section of VoxCPM2."""

from typing import Annotated, Self

from pydantic import Field, PositiveFloat, PositiveInt, model_validator

from gateway.config.base import CloningTtsModuleConfig, ConfigSection, Dtype, PathSpec

ZERO_SHOT_VOICE = "zero-shot"


class LoraConfig(ConfigSection):
    weights: Annotated[str, PathSpec("model", ("lora_*",))]
    alpha: PositiveInt | None = None


class VoxCpmConfig(CloningTtsModuleConfig):
    model: Annotated[str, PathSpec("model", ("*.json", "*.safetensors", "audiovae.pth", "tokenizer.model"))]
    batch_size: PositiveInt = 8
    lora: LoraConfig | None = None
    cfg_value: PositiveFloat = 2.0
    inference_timesteps: PositiveInt = 10
    max_patches: Annotated[int, Field(gt=0, le=4096)] = 4096
    dtype_override: Dtype | None = None

    @model_validator(mode="after")
    def _check_voice_names(self) -> Self:
        if ZERO_SHOT_VOICE in map(str.casefold, self.voices):
            raise ValueError(
                f"voices: {ZERO_SHOT_VOICE!r} is the voice without a recording; choose another name"
            )
        return self
