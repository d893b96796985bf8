"""The config section of Hibari."""

from typing import Annotated, Any

from pydantic import BeforeValidator, Field, PositiveInt

from gateway.config.base import FILE, TtsModuleConfig, expand_voice_names

BUNDLED_VOICE = "heart"
_HUB_FILES = {"emma": "bf_emma", "fable": "bm_fable", "fenrir": "am_fenrir_v2", "kore": "af_kore"}


def _get_hub_address(name: str) -> str | None:
    file_name = _HUB_FILES.get(name)
    return file_name and f"hf://maureesewilliams/hibari/voices/{file_name}.int8.onnx"


def _expand_voices(value: Any) -> Any:
    names = [name for name in value if name != BUNDLED_VOICE] if isinstance(value, list) else value
    return expand_voice_names(names, _get_hub_address, f"one of {', '.join(_HUB_FILES)}")


class HibariConfig(TtsModuleConfig):
    has_background_threads = True

    batch_size: PositiveInt = 256
    # In addition to the voice in the library's package.
    voices: Annotated[dict[str, str], BeforeValidator(_expand_voices), FILE] = Field(default_factory=dict)
    default_voice: str = BUNDLED_VOICE
