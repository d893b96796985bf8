"""Runs the model on windows of audio, in batches of similar length."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np

from gateway.engines.cancellation import Cancellation
from gateway.engines.parakeet.backend import FRAME_SECONDS, Backend
from gateway.engines.parakeet.boosting import PhraseSet
from gateway.engines.parakeet.checkpoint import Checkpoint
from gateway.engines.parakeet.decoding import Decoder, DecodeRequest
from gateway.engines.parakeet.features import SAMPLE_RATE, compute_features
from gateway.engines.parakeet.vocabulary import Vocabulary
from gateway.engines.parakeet.words import build_words
from gateway.streams import Pcm, Word

_FRAME_SAMPLES = round(FRAME_SECONDS * SAMPLE_RATE)


@dataclass(slots=True)
class Window:
    pcm: Pcm
    start: float  # the time of its first sample
    cancellation: Cancellation
    context: Pcm | None = None  # earlier speech, which is encoded with `pcm` but not transcribed
    script: str | None = None
    phrases: PhraseSet | None = None

    @property
    def context_frame_count(self) -> int:
        return 0 if self.context is None else len(self.context) // _FRAME_SAMPLES

    def concatenate_audio(self) -> Pcm:
        if self.context is None:
            return self.pcm
        return np.concatenate([self.context[len(self.context) % _FRAME_SAMPLES :], self.pcm])


class ModelRunner:
    def __init__(self, backend: Backend[Any], checkpoint: Checkpoint) -> None:
        self._backend, self._mel_count = backend, checkpoint.mel_count
        self._vocabulary = Vocabulary(checkpoint.directory / "tokenizer.json", checkpoint.vocabulary_size)
        self._decoder = Decoder(backend, checkpoint, self._vocabulary)

    def decode_windows(self, windows: list[Window]) -> list[list[list[Word]]]:
        """Return each window's hypotheses. One with context has two, since either may omit its words:
        decoded through the context, and decoded from the end of the context.
        """
        requests, origins = [], []
        for index, (window, frames) in enumerate(zip(windows, self._encode_windows(windows), strict=True)):
            for first_frame in sorted({0, window.context_frame_count}):
                requests.append(DecodeRequest(frames[first_frame:], window.script, window.phrases))
                origins.append((index, (first_frame - window.context_frame_count) * FRAME_SECONDS))
        results: list[list[list[Word]]] = [[] for _ in windows]
        for (index, offset), emissions in zip(origins, self._decoder.decode_batch(requests), strict=True):
            words = (word for word in build_words(emissions, self._vocabulary) if word.start + offset > -1e-6)
            results[index].append([word.shift(windows[index].start + offset) for word in words])
        return results

    def _encode_windows(self, windows: list[Window]) -> list[Any]:
        clips = [window.concatenate_audio() for window in windows]
        frames: list[Any] = [[] for _ in windows]
        for indices in self._iter_batches(clips):
            cancellation = Cancellation.combine_all([windows[index].cancellation for index in indices])
            features = [compute_features(clips[index], self._mel_count) for index in indices]
            for index, encoded in zip(indices, self._backend.encode(features, cancellation), strict=True):
                frames[index] = encoded
        return frames

    def _iter_batches(self, clips: list[Pcm]) -> Iterator[list[int]]:
        """Yield indices, longest first. `max_batch_seconds` includes the padding to the longest clip."""
        indices = [index for index, clip in enumerate(clips) if len(clip) >= _FRAME_SAMPLES]
        indices.sort(key=lambda index: -len(clips[index]))
        while indices:
            batch_size = max(int(self._backend.max_batch_seconds * SAMPLE_RATE / len(clips[indices[0]])), 1)
            yield indices[:batch_size]
            del indices[:batch_size]
