"""Synthesizes a phrase's phonemes in parts that fit the model, and times its words."""

import sys
import time
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from itertools import chain

import numpy as np
from numpy.typing import NDArray

from gateway.engines.base import SentenceSynthesizer
from gateway.streams import SAMPLE_RATE, Audio, Pcm, WordTimestamp
from gateway.text.boundaries import CLAUSE_MARKS

# Digits and symbols can expand a short text to thousands of phonemes, and a model's cost is quadratic.
_MAX_PHONEMES = 400
_SILENCE_AMPLITUDE, _LEADING_SILENCE_SAMPLES = 0.002, 360

# Returns the start time of each phoneme, then the end time of the last, and the audio, computed lazily.
# The second argument asks for a fast start.
type PhonemeSynthesizer = Callable[[Sequence[str], bool], tuple[Sequence[float], Iterator[Pcm]]]


@dataclass(frozen=True, slots=True)
class Transcription:
    phonemes: Sequence[str]
    spans: list[tuple[int, int]]  # of each word in `phonemes`, in order


def synthesize_phonemes(
    words: list[str],
    transcription: Transcription,
    synthesize: PhonemeSynthesizer,
    sample_rate: int,
    is_urgent: bool,
) -> Iterator[Audio | WordTimestamp]:
    pending_words = deque(zip(words, transcription.spans, strict=True))
    offset = 0.0
    for start, end in _split_phonemes(transcription.phonemes):
        times, chunks = synthesize(transcription.phonemes[start:end], is_urgent and not start)
        while pending_words and pending_words[0][1][0] < end:
            word, span = pending_words.popleft()
            yield WordTimestamp(word, *(offset + times[max(min(index, end) - start, 0)] for index in span))
        for pcm in chunks:
            offset += len(pcm) / sample_rate
            yield Audio(pcm.clip(-1, 1))
    for word, _ in pending_words:
        yield WordTimestamp(word, offset, offset)


def locate_phonemes(durations: NDArray[np.int64], frame_count: int) -> list[int]:
    """For a model with a silent token at each end: the first frame of each phoneme, and of the last token."""
    return [int(frame) for frame in np.cumsum(durations[:-1]) * frame_count // durations.sum()]


def trim_silence(
    frames: list[int], frame_samples: int, chunks: Iterator[Pcm], phonemes: Sequence[str]
) -> tuple[list[float], Iterator[Pcm]]:
    """Remove the silence before a phrase, and shorten that after a clause. `frames` locates `phonemes`."""
    first_chunk = next(chunks)
    is_audible = np.abs(first_chunk[: frames[0] * frame_samples]) > _SILENCE_AMPLITUDE
    onset = int(is_audible.argmax()) if is_audible.any() else len(is_audible)
    start = max(onset - _LEADING_SILENCE_SAMPLES, 0)
    # The predicted times are later than the sound, so this still leaves a comma's pause.
    end = frames[-2] * frame_samples if phonemes[-1] in CLAUSE_MARKS else sys.maxsize

    def iter_chunks() -> Iterator[Pcm]:
        position = 0
        for pcm in chain([first_chunk], chunks):
            yield pcm[max(start - position, 0) : end - position]
            if (position := position + len(pcm)) >= end:
                return

    return [(min(frame * frame_samples, end) - start) / SAMPLE_RATE for frame in frames], iter_chunks()


def _split_phonemes(phonemes: Sequence[str]) -> Iterator[tuple[int, int]]:
    """Yield spans of at most `_MAX_PHONEMES`, split at spaces. A remainder of only punctuation is dropped."""
    start = 0
    while any(phoneme.isalpha() for phoneme in phonemes[start:]):
        end = min(start + _MAX_PHONEMES, len(phonemes))
        if end < len(phonemes):
            end = next((index for index in range(end, start + 1, -1) if phonemes[index - 1] == " "), end)
        yield start, end
        start = end


def measure_cost(synthesize: SentenceSynthesizer, repeat_count: int) -> float:
    """Warm up an English session. Return its CPU seconds per second of audio."""

    def measure_once() -> float:
        start_time = time.process_time()
        events = list(synthesize(["This", "measures", "the", "speed", "of", "synthesis."]))
        sample_count = sum(len(event.pcm) for event in events if isinstance(event, Audio))
        return (time.process_time() - start_time) * SAMPLE_RATE / sample_count

    return min(measure_once() for _ in range(repeat_count))
