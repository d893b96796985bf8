"""Transcription parameters of other servers that change the meaning of a request, and are not honored."""

from collections.abc import Iterable

from gateway.errors import BadInput

_SPEAKERS = (
    "speakers within one channel cannot be identified; for one speaker per channel, "
    "send multichannel=true and response_format=diarized_json to /v1/audio/transcriptions"
)
_CHANNELS = (
    "to transcribe channels separately, send multichannel=true in the request body of "
    "/v1/audio/transcriptions or /v1/audio/translations; "
    "Kyutai's routes and /v1/realtime do not support it"
)
_REDACTION = "the transcript cannot be filtered or redacted"
_RANGE = "the whole file is transcribed; cut it before sending it"
_TRANSLATION = "use /v1/audio/translations, which translates into English"
_REASONS = {
    **dict.fromkeys(("diarize", "diarization", "enable_diarization", "speaker_labels"), _SPEAKERS),
    **dict.fromkeys(("known_speaker_names", "known_speaker_references"), _SPEAKERS),
    **dict.fromkeys(("num_speakers", "min_speakers", "max_speakers", "speakers_expected"), _SPEAKERS),
    **dict.fromkeys(("multichannel", "multi_channel", "use_multi_channel", "dual_channel"), _CHANNELS),
    **dict.fromkeys(("redact", "redact_pii", "profanity_filter", "filter_profanity"), _REDACTION),
    **dict.fromkeys(("clip_timestamps", "offset_t"), _RANGE),
    **dict.fromkeys(("translate", "target_language", "to_language"), _TRANSLATION),
}
_FALSE_VALUES = ("", "false", "0", "0.0", "no", "off", "none", "null", "[]", "{}")


def is_false_value(value: object) -> bool:
    return str(value).strip().lower() in _FALSE_VALUES


def reject_unsupported(parameters: Iterable[tuple[str, object]], *, translates: bool = False) -> None:
    """Raise BadInput for the first such parameter whose value is not false."""
    for key, value in parameters:
        name, text = key.partition("[")[0], str(value).strip().lower()
        if is_false_value(text):
            continue
        field_name = name.rpartition(".")[2]
        reason = _REASONS.get(field_name)
        if name == "task" and text == "translate":
            reason = _TRANSLATION
        if field_name == "model" and text.startswith("gpt-") and "diarize" in text:
            reason = _SPEAKERS
        if (
            reason is _TRANSLATION
            and translates
            and (name in ("task", "translate") or text in ("en", "english"))
        ):
            continue
        if reason:
            raise BadInput(f"{name}: {reason}", name)
