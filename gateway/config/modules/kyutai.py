"""moshi-server's module types that run Kyutai's models."""

from array import array
from typing import Annotated, ClassVar, Self

from pydantic import Field, NonNegativeFloat, NonNegativeInt, PositiveFloat, PositiveInt, model_validator

from gateway.config.base import (
    DIRECTORY,
    FILE,
    Dtype,
    ModuleConfig,
    PathModuleConfig,
    PathSpec,
    Route,
    TtsModuleConfig,
)
from gateway.config.modules.kyutai_model import (
    MIMI_CODEBOOK_COUNT,
    DuplexGenerationSection,
    ModelSection,
    TtsGenerationSection,
)

Languages = Annotated[list[str], Field(min_length=1)]


class KyutaiModuleConfig(PathModuleConfig):
    lm_model_file: Annotated[str, FILE]
    text_tokenizer_file: Annotated[str, FILE]
    audio_tokenizer_file: Annotated[str, FILE]
    model: ModelSection
    dtype_override: Dtype | None = None
    batch_size: PositiveInt = 8
    int8: bool = False
    int8_kv_cache: bool = False
    log_requests: bool = False


class AsrConfig(KyutaiModuleConfig):
    asr_delay_in_tokens: NonNegativeInt
    temperature: NonNegativeFloat = 0.0
    conditioning_delay: NonNegativeFloat | None = None
    conditioning_learnt_padding: bool = False
    log_frequency_s: PositiveFloat | None = None
    languages: Languages | None = None
    silence_prefix_s: Annotated[float, Field(ge=0, le=10)] | None = None

    @model_validator(mode="after")
    def _check_model(self) -> Self:
        if self.model.audio_codebooks > MIMI_CODEBOOK_COUNT:
            raise ValueError(f"model.audio_codebooks must be at most Mimi's {MIMI_CODEBOOK_COUNT}")
        if self.model.conditioners:
            if self.conditioning_delay is None and not self.conditioning_learnt_padding:
                raise ValueError("model.conditioners needs conditioning_delay or conditioning_learnt_padding")
            self.model.check_condition("delay", self.conditioning_delay)
        return self

    @property
    def delay_steps(self) -> int:
        """Steps by which the text output lags the audio input."""
        return self.asr_delay_in_tokens

    @property
    def silence_prefix_seconds(self) -> float:
        """moshi-server's configs lack `silence_prefix_s`, so stt-2.6b-en is recognized by its shape."""
        if self.silence_prefix_s is not None:
            return self.silence_prefix_s
        is_stt_2_6b = (self.model.text_out_vocab_size, self.model.transformer.num_layers) == (4000, 48)
        return 1.0 if is_stt_2_6b else 0.0


class BatchedAsrConfig(AsrConfig):
    batch_size: PositiveInt

    @model_validator(mode="after")
    def _check_conditioning(self) -> Self:
        if (
            self.model.conditioners
            and self.conditioning_delay is not None
            and self.conditioning_learnt_padding
        ):
            raise ValueError("set conditioning_delay or conditioning_learnt_padding, not both")
        return self

    @property
    def delay_steps(self) -> int:
        if self.conditioning_delay is None:
            return self.asr_delay_in_tokens
        # moshi-server computes this in f32, where some products fall just short of a whole step.
        return int(_round_to_f32(_round_to_f32(self.conditioning_delay) * 12.5)) + 1


def _round_to_f32(value: float) -> float:
    return array("f", [value])[0]


class TtsConfig(KyutaiModuleConfig, TtsModuleConfig):
    speaker_tokenizer_file: Annotated[str, PathSpec("optional_file")]
    voices: Annotated[dict[str, str], FILE]
    voice_dir: Annotated[str, DIRECTORY]
    generation: TtsGenerationSection
    default_voice: str | None = None
    languages: Languages | None = None

    CONDITION: ClassVar = ("control", "also_good")  # the conditioner and value that moshi-server uses

    @model_validator(mode="after")
    def _check_model(self) -> Self:
        model, generation = self.model, self.generation
        model.check_generation(model.depformer.num_slices if model.depformer else 1, 0, generation)
        model.check_condition(*self.CONDITION)
        cross_attention = model.transformer.cross_attention
        if (
            not cross_attention
            or (cross_attention[2] or model.transformer.d_model) != generation.speaker_cond_dim
        ):
            raise ValueError(
                "model.transformer.cross_attention must take sources of generation.speaker_cond_dim"
            )
        return self

    def get_routes(self) -> dict[str, str]:
        return {self.path: "path", f"{self.path}_streaming": "path"}


class LmModuleConfig(KyutaiModuleConfig):
    gen: DuplexGenerationSection

    CONDITION: ClassVar = ("description", "very_good")  # the conditioner and value that moshi-server uses

    @model_validator(mode="after")
    def _check_model(self) -> Self:
        generation = self.gen
        self.model.check_generation(
            generation.generated_audio_codebooks, generation.input_audio_codebooks, generation
        )
        self.model.check_condition(*self.CONDITION)
        return self


class MimiConfig(ModuleConfig):
    send_path: Route
    recv_path: Route
    audio_tokenizer_file: Annotated[str, FILE]
    auth_recv: bool
    rooms: list[str]
    default_room: str | None = None
    dtype_override: Dtype | None = None

    @model_validator(mode="after")
    def _check_rooms(self) -> Self:
        if self.send_path == self.recv_path:
            raise ValueError("send_path and recv_path must differ")
        if self.default_room is not None and self.default_room not in self.rooms:
            raise ValueError(f"default_room {self.default_room!r} must be one of rooms: {self.rooms}")
        return self

    @property
    def slot_count(self) -> int:
        return len(set(self.rooms))

    def get_routes(self) -> dict[str, str]:
        return {self.send_path: "send_path", self.recv_path: "recv_path"}

    def get_public_routes(self) -> list[str]:
        return super().get_public_routes() or ([] if self.auth_recv else [self.recv_path])
