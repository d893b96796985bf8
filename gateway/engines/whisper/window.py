"""One run of the encoder on speech and its context, and what can be decoded from it."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from gateway.audio.pcm import make_silence
from gateway.engines.speech_region import SHORT_SPEECH_SECONDS, SpeechRegion
from gateway.engines.whisper.backend import (
    MAX_SEQUENCE_TOKENS,
    SAMPLE_RATE,
    WINDOW_SAMPLES,
    Backend,
    DecodeRequest,
    Hypothesis,
)
from gateway.engines.whisper.context import DecodingContext
from gateway.engines.whisper.words import group_words
from gateway.streams import Pcm, Word

_TARGET_PEAK = 0.5  # quieter speech is amplified to this
_MIN_LEADING_SILENCE_SECONDS = 0.5  # Whisper drops words at the very start of its window
_MAX_PROMPT_TOKENS = 220
_TOKENS_PER_SECOND, _BASE_TOKEN_COUNT = 30, 20  # enough for any writing system


class DecodingWindow:
    def __init__(
        self, backend: Backend, speech: SpeechRegion, context: DecodingContext, committed_tokens: list[int]
    ) -> None:
        """`committed_tokens` are those of the first words of `speech`, if those were sent already."""
        self.speech, self.context, self.committed_tokens = speech, context, committed_tokens
        leading_pcm = context.pcm if context.words else _create_leading_silence(speech)
        leading_peak = float(np.abs(leading_pcm).max(initial=0))
        self.peak = max(leading_peak, speech.peak)
        # Whisper skips a quiet speaker beside a loud one, so each part is normalized separately.
        # A short part is usually noise, so it keeps its level relative to the window's peak.
        parts = [
            _normalize_level(
                part.pcm, part.peak if part.speech_seconds >= SHORT_SPEECH_SECONDS else self.peak
            )
            for part in speech.split_at_joins()
        ]
        self._encoded = backend.encode(np.concatenate([_normalize_level(leading_pcm, leading_peak), *parts]))
        self._offset = len(leading_pcm) / SAMPLE_RATE - speech.start  # utterance time to window time
        self._prefix = [token for word in context.words for token in word.tokens] + committed_tokens
        # CTranslate2 generates at most half of the sequence, the prefix included.
        max_tokens = MAX_SEQUENCE_TOKENS // 2 - len(self._prefix) - 1
        self.max_tokens = max(
            min(_BASE_TOKEN_COUNT + round(_TOKENS_PER_SECOND * speech.duration), max_tokens), 1
        )

    def detect_languages(self, parts: Sequence[SpeechRegion]) -> list[dict[str, float]]:
        spans = [(part.start + self._offset, part.end + self._offset) for part in parts]
        return self._encoded.detect_languages(spans)

    def decode(
        self, tokenizer: Any, *, prompt_tokens: Sequence[int] = (), repetition_penalty: float = 1
    ) -> Hypothesis:
        """`prompt_tokens` is the encoded `StreamOptions.prompt`."""
        prompt = [*tokenizer.sot_sequence, tokenizer.no_timestamps]
        if prompt_tokens:
            prompt = [tokenizer.sot_prev, *prompt_tokens[-_MAX_PROMPT_TOKENS:], *prompt]
        max_tokens = min(self.max_tokens, MAX_SEQUENCE_TOKENS - len(prompt) - len(self._prefix))
        if max_tokens < 1:
            return Hypothesis([], 0.0, 0.0)
        return self._encoded.decode(DecodeRequest(prompt, self._prefix, max_tokens, repetition_penalty))

    def align_words(self, tokenizer: Any, tokens: list[int]) -> list[Word]:
        """Return the committed words and those of `tokens`. A word's span includes the pause before it."""
        if not (self.committed_tokens or tokens):
            return []
        alignment = self._encoded.align_tokens(tokenizer.sot_sequence, self._prefix, tokens)
        context_token_count = len(self._prefix) - len(self.committed_tokens)
        times = [time - self._offset for time in alignment.times[context_token_count:]]
        probabilities = [1.0] * len(self.committed_tokens) + alignment.probabilities  # those were forced
        words = group_words(tokenizer, self.committed_tokens + tokens, times, probabilities)
        # The context's text is final, so words that the model appends to it are dropped.
        if self.context.words and not self.committed_tokens:
            return [word for word in words if word.end > self.speech.start]
        return words


def _normalize_level(pcm: Pcm, peak: float) -> Pcm:
    return pcm * np.float32(min(max(peak, _TARGET_PEAK), 1.0) / max(peak, 1e-4))


def _create_leading_silence(speech: SpeechRegion) -> Pcm:
    onset, _ = speech.trim_to_speech(speech.start, speech.end)
    sample_count = round((_MIN_LEADING_SILENCE_SECONDS - (onset - speech.start)) * SAMPLE_RATE)
    return make_silence(max(min(sample_count, WINDOW_SAMPLES - len(speech.pcm)), 0))
