"""The flat fields of OpenAI's beta Realtime API, which the SDK sends through `client.beta.realtime`."""

from typing import Any

from gateway.errors import BadInput

_CURRENT_PATHS = {
    "input_audio_format": ("audio", "input", "format"),
    "input_audio_transcription": ("audio", "input", "transcription"),
    "input_audio_noise_reduction": ("audio", "input", "noise_reduction"),
    "turn_detection": ("audio", "input", "turn_detection"),
    "output_audio_format": ("audio", "output", "format"),
    "voice": ("audio", "output", "voice"),
    "speed": ("audio", "output", "speed"),
    "max_response_output_tokens": ("max_output_tokens",),
    "modalities": ("output_modalities",),
}
_MEDIA_TYPES = {"pcm16": "audio/pcm", "g711_ulaw": "audio/pcmu", "g711_alaw": "audio/pcma"}


def select_beta_fields(fields: dict[str, Any]) -> dict[str, Any]:
    return {name: value for name, value in fields.items() if name in _CURRENT_PATHS}


def convert_beta_fields(fields: dict[str, Any]) -> dict[str, Any]:
    """Return a session or response object with each beta field moved to its current path."""
    converted = {name: value for name, value in fields.items() if name not in _CURRENT_PATHS}
    for name, value in select_beta_fields(fields).items():
        if name.endswith("_audio_format") and value is not None:
            value = _convert_format(name, value)
        converted = _insert_value(converted, _CURRENT_PATHS[name], value, name)
    return converted


def _convert_format(name: str, value: Any) -> dict[str, Any]:
    if not isinstance(value, str) or value not in _MEDIA_TYPES:
        raise BadInput(f"{name}: must be one of {', '.join(_MEDIA_TYPES)}", name)
    return {"type": _MEDIA_TYPES[value], "rate": None}  # null resets a rate from an earlier update


def _insert_value(parent: Any, path: tuple[str, ...], value: Any, name: str) -> dict[str, Any]:
    """Return a copy of `parent` with `value` at `path`. `name` is the beta field, for the error."""
    key, remaining_path = path[0], path[1:]
    if not isinstance(parent, dict) or (not remaining_path and key in parent):
        raise BadInput(f"{name}: conflicts with {'.'.join(_CURRENT_PATHS[name])}; send only one", name)
    if remaining_path:
        value = _insert_value(parent.get(key) or {}, remaining_path, value, name)
    return parent | {key: value}
