"""Estimates word timestamps for models that report none, and groups words into segments."""

import re
from collections.abc import Callable, Generator, Iterator
from contextlib import closing, nullcontext
from dataclasses import replace

import numpy as np

from gateway.engines.base import Utterance
from gateway.streams import Audio, Pcm, TranscriptSegment, Word, WordTimestamp
from gateway.text.boundaries import SENTENCE_MARKS, SYLLABIC_RANGES, UNSPACED_MARKS

# A word includes its leading space and punctuation, its own punctuation, and detached punctuation after it.
_WORD = re.compile(
    rf"\W*(?:[{SYLLABIC_RANGES}][^\w\s]*|[^\W{SYLLABIC_RANGES}][^\s{SYLLABIC_RANGES}]*)(?:\s+[^\w\s]+(?!\S))*",
)
_IDEOGRAPH = re.compile(f"[{SYLLABIC_RANGES}]")
# The sentence splitter ends a word at CJK punctuation, so joining its words inserts these spaces.
_INSERTED_SPACE = re.compile(f"(?<=[{UNSPACED_MARKS}]) ")
_MIN_SENTENCE_SECONDS = 2  # which also avoids a split after most abbreviations
_ENERGY_FRAME_SECONDS = 0.02
_MIN_SPEECH_ENERGY_RATIO = 0.003  # relative to the 95th percentile of frame energy
_LETTERS_PER_SECOND = 16


def _estimate_word_length(word: str) -> int:
    """Return the spoken length in English letters, including one for the gap after the word."""
    return len(word.strip()) + 1 + len(_IDEOGRAPH.findall(word))


def split_words(text: str) -> list[str]:
    """Each word keeps its leading space."""
    # Trailing punctuation is not searched: each match attempt in it would scan to the end, in quadratic time.
    end = next((index for index in range(len(text), 0, -1) if text[index - 1].isalnum()), 0)
    words: list[str] = _WORD.findall(text[:end])
    return [*words[:-1], words[-1] + text[end:].rstrip()] if words else []


def estimate_word_timestamps(words: list[str], utterance: Utterance, sample_rate: int) -> list[Word]:
    """Distribute the frames with speech energy over `words`, in proportion to length. Pauses are skipped."""
    frame_samples = round(_ENERGY_FRAME_SECONDS * sample_rate)
    frame_count = min(len(utterance.pcm), round(utterance.speech_end * sample_rate)) // frame_samples
    if not (frame_count and words):
        return [Word(word, 0.0, 0.0) for word in words]
    frames = utterance.pcm[: frame_count * frame_samples].reshape(frame_count, frame_samples)
    energy = np.square(frames).mean(1)
    speech_frames = np.flatnonzero(energy >= _MIN_SPEECH_ENERGY_RATIO * np.quantile(energy, 0.95))
    cumulative_lengths = np.cumsum([0, *map(_estimate_word_length, words)])
    boundaries = (cumulative_lengths * len(speech_frames) // cumulative_lengths[-1]).tolist()
    timed_words = []
    for word, start_index, end_index in zip(words, boundaries, boundaries[1:], strict=False):
        start_frame = speech_frames[start_index]
        end_frame = speech_frames[end_index - 1] + 1 if end_index > start_index else start_frame
        start, end = float(start_frame * _ENERGY_FRAME_SECONDS), float(end_frame * _ENERGY_FRAME_SECONDS)
        timed_words.append(Word(word, start, end))
    return timed_words


def split_into_sentences(words: list[Word]) -> Iterator[list[Word]]:
    start_index = 0
    for end_index, word in enumerate(words, 1):
        is_long_enough = word.end - words[start_index].start > _MIN_SENTENCE_SECONDS
        if end_index == len(words) or (word.text.endswith(SENTENCE_MARKS) and is_long_enough):
            yield words[start_index:end_index]
            start_index = end_index


def group_into_segments(words: list[Word], language: str | None) -> list[TranscriptSegment]:
    """Each of `words` has the space that precedes it in the text."""
    return [
        TranscriptSegment(
            "".join(word.text for word in sentence).strip(),
            sentence[0].start,
            sentence[-1].end,
            [replace(word, text=word.text.strip()) for word in sentence],
            language,
        )
        for sentence in split_into_sentences(words)
    ]


def attach_word_timestamps(
    words: list[str], synthesize: Callable[[str], Generator[Pcm]], sample_rate: int
) -> Iterator[Audio | WordTimestamp]:
    """Synthesize the sentence `words`, and interleave timestamps that assume a typical speaking rate.

    The words that remain when the audio ends share the remaining duration. `synthesize` is not called for
    text that is only punctuation.
    """
    text = _INSERTED_SPACE.sub("", " ".join(words))
    lengths = [_estimate_word_length(word) for word in words]
    index, start, audio_seconds = 0, 0.0, 0.0
    with closing(synthesize(text)) if any(map(str.isalnum, text)) else nullcontext(()) as chunks:
        for pcm in chunks:
            audio_seconds += len(pcm) / sample_rate
            while (
                index < len(words) - 1
                and (end := start + lengths[index] / _LETTERS_PER_SECOND) <= audio_seconds
            ):
                yield WordTimestamp(words[index], start, end)
                index, start = index + 1, end
            yield Audio(pcm)
    seconds_per_letter = (audio_seconds - start) / max(sum(lengths[index:]), 1)
    for word, length in zip(words[index:], lengths[index:], strict=True):
        yield WordTimestamp(word, start, start := start + length * seconds_per_letter)
