"""The stream's earlier speech, which precedes a short utterance in the window with its text forced."""

from dataclasses import dataclass, field

import numpy as np

from gateway.audio.pcm import make_silence
from gateway.engines.whisper.backend import SAMPLE_RATE
from gateway.engines.word_timestamps import split_into_sentences
from gateway.streams import Pcm, Word

MAX_CONTEXT_SECONDS = 8.0
_MAX_CONTEXT_TOKENS = 80


@dataclass(frozen=True, slots=True)
class DecodingContext:
    pcm: Pcm = field(default_factory=lambda: make_silence(0))
    words: list[Word] = field(default_factory=list)  # timed from the start of `pcm`
    language: str | None = None

    @property
    def duration(self) -> float:
        return len(self.pcm) / SAMPLE_RATE

    def append_speech(self, pcm: Pcm, words: list[Word], language: str) -> DecodingContext:
        """`words` are timed from the start of `pcm`. Speech in another language replaces the context."""
        earlier = self if self.language == language else DecodingContext()
        words = earlier.words + [word.shift(earlier.duration) for word in words]
        combined = DecodingContext(np.concatenate([earlier.pcm, pcm]), words, language)
        return combined.trim_to_duration(MAX_CONTEXT_SECONDS)

    def trim_to_duration(self, max_seconds: float) -> DecodingContext:
        """Keep the last words that fit, from the start of a sentence if one starts among them."""
        words = [word for word in self.words if self.duration - word.start <= max_seconds]
        while sum(len(word.tokens) for word in words) > _MAX_CONTEXT_TOKENS:
            del words[0]
        if not words:
            return DecodingContext()
        sentence_starts = (sentence[0].start for sentence in split_into_sentences(self.words))
        start = next((time for time in sentence_starts if time >= words[0].start), words[0].start)
        words = [word.shift(-start) for word in words if word.start >= start]
        return DecodingContext(self.pcm[round(start * SAMPLE_RATE) :].copy(), words, self.language)
