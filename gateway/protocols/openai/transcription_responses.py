"""Serializes the transcription of an upload in each response format, whole or as events."""

import asyncio
import math
import string
import zlib
from collections.abc import AsyncGenerator
from contextlib import aclosing
from typing import Any

from pydantic_core import to_json
from starlette.responses import Response

from gateway.protocols.common.uploads import build_warning_headers
from gateway.protocols.openai.logprobs import Logprob, build_logprobs
from gateway.protocols.openai.transcription_schemas import (
    DamageWarning,
    DiarizedSegment,
    Transcription,
    TranscriptionRequest,
    TranscriptionSegment,
    TranscriptionWord,
    Usage,
)
from gateway.services.multichannel_transcription import MultichannelTranscription
from gateway.services.transcription import FileTranscription
from gateway.streams import Capabilities, StreamOptions, TranscriptSegment, Word
from gateway.text import subtitles
from gateway.text.language import get_language_code, get_language_name, match_language
from gateway.text.transcript import TextDelta


class TranscriptionResponseBuilder:
    def __init__(
        self,
        transcription: FileTranscription | MultichannelTranscription,
        fields: TranscriptionRequest,
        options: StreamOptions,
        capabilities: Capabilities,
    ) -> None:
        self._transcription, self._fields = transcription, fields
        self._options, self._capabilities = options, capabilities
        self._logprobs: list[Logprob] | None = [] if "logprobs" in (fields.include or []) else None

    async def iter_events(self) -> AsyncGenerator[dict[str, Any]]:
        segment_index = 0
        async with aclosing(self._transcription.iter_text_deltas()) as deltas:
            async for delta in deltas:
                event: dict[str, Any] = {
                    "type": "transcript.text.delta",
                    "delta": delta.text,
                    "end": round(delta.time, 3),
                }
                if (logprobs := self._record_logprobs(delta)) is not None:
                    event["logprobs"] = logprobs
                if delta.segment and delta.segment.channel is not None:
                    event["channel"] = delta.segment.channel
                if delta.segment and self._fields.response_format == "diarized_json":
                    segment = _serialize_diarized_segment(segment_index, delta.segment)
                    segment_index += 1
                    yield event | {"segment_id": segment.id}
                    yield segment.model_dump()
                else:
                    yield event
        done_event: dict[str, Any] = {
            "type": "transcript.text.done",
            "text": self._transcription.result.text,
            "result": await asyncio.to_thread(self._build_body),
        }
        if self._logprobs is not None:
            done_event["logprobs"] = self._logprobs
        if warnings := self._build_warnings():
            done_event["warnings"] = warnings
        yield done_event

    async def build_response(self) -> Response:
        async with aclosing(self._transcription.iter_text_deltas()) as deltas:
            async for delta in deltas:
                self._record_logprobs(delta)
        body = await asyncio.to_thread(self._build_body)  # hours of words would block the event loop
        headers = build_warning_headers(self._transcription.timeline)
        if isinstance(body, dict):
            return Response(to_json(body), headers=headers, media_type="application/json")
        media_type = "text/vtt" if self._fields.response_format == "vtt" else "text/plain"
        return Response(body, headers=headers, media_type=media_type)

    def _record_logprobs(self, delta: TextDelta) -> list[Logprob] | None:
        """Return those of `delta`, or None if the request does not include them."""
        if self._logprobs is None:
            return None
        logprobs = build_logprobs(delta.text, delta.words)
        self._logprobs += logprobs
        return logprobs

    def _build_warnings(self) -> list[DamageWarning]:
        return [
            DamageWarning(message=damage.message, start=damage.start, end=damage.end)
            for damage in self._transcription.timeline.damage
        ]

    def _build_body(self) -> str | dict[str, Any]:
        result = self._transcription.result
        match self._fields.response_format:
            case "text":
                return f"{result.text}\n" if result.text else ""
            case "srt":
                return subtitles.format_srt(result.segments)
            case "vtt":
                return subtitles.format_vtt(result.segments)
        body = Transcription(text=result.text, usage=Usage(seconds=math.ceil(self._transcription.duration)))
        body.logprobs, body.warnings = self._logprobs, self._build_warnings() or None
        if self._fields.response_format in ("verbose_json", "diarized_json"):
            body.task = "translate" if self._options.translate else "transcribe"
            body.duration = self._transcription.duration
        if self._fields.response_format == "verbose_json":
            self._add_verbose_fields(body)
        elif self._fields.response_format == "diarized_json":
            body.segments = [
                _serialize_diarized_segment(index, segment) for index, segment in enumerate(result.segments)
            ]
        return body.model_dump(exclude_none=True)

    def _add_verbose_fields(self, body: Transcription) -> None:
        segments = self._transcription.result.segments
        body.language = self._get_language_name()
        body.segments = [_serialize_segment(index, segment) for index, segment in enumerate(segments)]
        if "word" in (self._fields.timestamp_granularities or []):
            body.words = [_serialize_word(word) for segment in segments for word in segment.words]
            if self._fields.multichannel:  # segments of different channels may overlap
                body.words.sort(key=lambda word: word.start)

    def _get_language_name(self) -> str:
        """Return the English name, as OpenAI does."""
        options, supported = self._options, self._capabilities.languages or ()
        candidates = options.languages or supported
        default = candidates[0] if len(candidates) == 1 else "auto"
        language = self._transcription.result.language or options.language or default
        code = (
            "en" if options.translate else match_language(language, supported) or get_language_code(language)
        )
        return "unknown" if code == "auto" else get_language_name(code)


def _serialize_segment(index: int, segment: TranscriptSegment) -> TranscriptionSegment:
    text = segment.text.encode()
    return TranscriptionSegment(
        id=index,
        seek=round(100 * segment.start),
        start=segment.start,
        end=segment.end,
        text=f" {segment.text}",  # clients of Whisper join segments without a space
        tokens=segment.tokens,
        temperature=segment.temperature,
        avg_logprob=segment.avg_logprob,
        compression_ratio=len(text) / len(zlib.compress(text)),
        no_speech_prob=segment.no_speech_prob,
        language=get_language_name(get_language_code(segment.language)) if segment.language else None,
        channel=segment.channel,
    )


def _serialize_diarized_segment(index: int, segment: TranscriptSegment) -> DiarizedSegment:
    assert segment.channel is not None
    return DiarizedSegment(
        id=f"seg_{index}",
        start=segment.start,
        end=segment.end,
        text=segment.text,
        speaker=string.ascii_uppercase[segment.channel],
        channel=segment.channel,
    )


def _serialize_word(word: Word) -> TranscriptionWord:
    confidence = None if word.confidence is None else round(word.confidence, 3)
    return TranscriptionWord(
        word=word.text, start=word.start, end=word.end, confidence=confidence, channel=word.channel
    )
