"""Speech to text by another server, with one request per utterance."""

import re
from dataclasses import replace
from itertools import pairwise
from typing import Any
from urllib.parse import quote

import numpy as np
from pydantic import BaseModel, FiniteFloat, ValidationError

from gateway.audio.pcm import make_silence
from gateway.config.modules.remote import RemoteConfig
from gateway.engines.base import EngineContext, OfflineSttEngine, Utterance
from gateway.engines.languages import resolve_default_language
from gateway.engines.remote.http_engine import HttpEngine, drop_none_values, make_backend_error
from gateway.engines.remote.wav import encode_wav
from gateway.engines.word_timestamps import estimate_word_timestamps, group_into_segments, split_words
from gateway.errors import BadInput, GatewayError, NotFoundError
from gateway.streams import Capabilities, StreamOptions, TranscriptSegment, Word
from gateway.text.language import parse_language

_SAMPLE_RATE = 16_000
# The multilingual Whisper checkpoints. Turbo, distilled, English-only and fine-tuned ones do not translate.
_TRANSLATING_MODEL = re.compile(r"(.*/)?(faster-)?whisper-(1|tiny|base|small|medium|large(-v[123])?)", re.I)


class _ResponseWord(BaseModel):
    word: str
    start: FiniteFloat
    end: FiniteFloat


class _TranscriptionResponse(BaseModel):
    text: str
    language: str | None = None
    words: list[_ResponseWord] | None = None


class RemoteStt(HttpEngine, OfflineSttEngine):
    def __init__(self, config: RemoteConfig, context: EngineContext) -> None:
        super().__init__(config)
        self.min_silence_seconds = config.pause_s
        self._default_language = resolve_default_language(config.language, self._languages)
        # Use the most detailed format that the backend accepts: word timestamps, language, or only text.
        *verbose_formats, basic_format = (
            {"response_format": "verbose_json", "timestamp_granularities[]": "word"},
            {"response_format": "verbose_json"},
            {"response_format": "json"},
        )
        probe = Utterance(make_silence(_SAMPLE_RATE), 0, StreamOptions(), {})
        with self._classify_startup_errors():
            for format_fields in (*verbose_formats, basic_format):
                self._format_fields = format_fields
                try:
                    self._request_transcript(probe)
                    break
                except BadInput:
                    if format_fields is basic_format:
                        raise
            translation = self._detect_translation() if config.translation is None else config.translation
        self.capabilities = Capabilities(
            _SAMPLE_RATE,
            self._languages,
            translation=translation,
            segments=True,
            details={"dialect": config.dialect},
        )

    def _detect_translation(self) -> bool:
        """Many backends answer /v1/audio/translations with untranslated text, so a 200 proves nothing."""
        model = self._config.model
        try:
            # To another gateway, whisper-1 is the module that serves requests without a model.
            description = self._request_json("GET", f"/v1/models/{quote(model or 'whisper-1')}")
        except GatewayError as error:
            if error.status == 503:
                raise
            description = None  # the route is optional
        match description:
            case {"translation": bool(translation)}:
                return translation
        return bool(model and _TRANSLATING_MODEL.fullmatch(model))

    def transcribe(self, utterances: list[Utterance]) -> list[list[TranscriptSegment]]:
        return [self._transcribe_utterance(utterance) for utterance in utterances]

    def _transcribe_utterance(self, utterance: Utterance) -> list[TranscriptSegment]:
        try:
            response = self._request_transcript(utterance)
        except NotFoundError as error:
            if utterance.options.translate:
                raise BadInput("this model cannot translate", "model") from error
            raise
        language = (
            parse_language(response.language or "") or utterance.options.language or self._default_language
        )
        return group_into_segments(_build_timed_words(response, utterance), language)

    def _request_transcript(self, utterance: Utterance) -> _TranscriptionResponse:
        options = utterance.options
        fields: dict[str, Any] = {
            "model": self._config.model,
            "language": options.language or self._default_language,
            "prompt": options.prompt_with_keywords,
            "temperature": options.sampling.temperature,
        }
        body = self._request_json(
            "POST",
            "/v1/audio/translations" if options.translate else "/v1/audio/transcriptions",
            utterance.is_cancelled,
            data=self._config.parameters | self._format_fields | drop_none_values(fields),
            files={"file": ("speech.wav", encode_wav(utterance.pcm, _SAMPLE_RATE), "audio/wav")},
        )
        if utterance.is_cancelled():
            return _TranscriptionResponse(text="")
        try:
            return _TranscriptionResponse.model_validate(body)
        except ValidationError:
            raise make_backend_error("sent something other than a transcript") from None


def _build_timed_words(response: _TranscriptionResponse, utterance: Utterance) -> list[Word]:
    """Split `response.text`, because `response.words` may lack punctuation.

    The times are those of `response.words` if the word counts match, and estimates otherwise.
    """
    words = estimate_word_timestamps(split_words(response.text), utterance, _SAMPLE_RATE)
    times: list[tuple[float, float]] = []
    for backend_word in response.words or []:
        word_count = len(split_words(backend_word.word))  # may exceed 1 in Chinese and Japanese
        times += pairwise(np.linspace(backend_word.start, backend_word.end, word_count + 1).tolist())
    if len(times) != len(words):
        return words
    duration = len(utterance.pcm) / _SAMPLE_RATE
    return [
        replace(word, start=min(max(start, 0), duration), end=min(max(end, start, 0), duration))
        for word, (start, end) in zip(words, times, strict=True)
    ]
