"""Aligns the input words with a sentence's phonemes. espeak merges some words and expands others."""

from collections.abc import Callable
from difflib import SequenceMatcher
from itertools import groupby

from gateway.engines.phonemes.synthesis import Transcription
from gateway.streams import PronouncedWord


def locate_words(sentence_phonemes: list[str], word_phonemes: list[list[str]]) -> list[tuple[int, int]]:
    """Return each word's span in `sentence_phonemes`. `word_phonemes` has each word phonemized separately.

    The spans are in order and do not overlap. A word that is not pronounced has an empty span.
    """
    expected = [phoneme for word in word_phonemes for phoneme in (*word, " ")]
    word_indexes = [index for index, word in enumerate(word_phonemes) for _ in range(len(word) + 1)]
    positions_by_word: dict[int, list[int]] = {}
    matcher = SequenceMatcher(None, expected, sentence_phonemes, autojunk=False)
    for _, expected_start, expected_end, start, end in matcher.get_opcodes():
        for position in range(start, end):
            if sentence_phonemes[position].isalpha():
                offset = (position - start) * (expected_end - expected_start) // (end - start)
                word_index = word_indexes[min(expected_start + offset, len(word_indexes) - 1)]
                positions_by_word.setdefault(word_index, []).append(position)
    spans, end = [], 0
    for word_index in range(len(word_phonemes)):
        positions = positions_by_word.get(word_index)
        start, end = (positions[0], positions[-1] + 1) if positions else (end, end)
        spans.append((start, end))
    return spans


def phonemize_words(
    words: list[str], phonemize_text: Callable[[str], list[str]], convert_ipa: Callable[[str], list[str]]
) -> Transcription:
    """Phonemize each run of ordinary words as one text, so that their context applies."""
    phonemes: list[str] = []
    spans: list[tuple[int, int]] = []
    for is_pronounced, group in groupby(words, lambda word: isinstance(word, PronouncedWord)):
        run = list(group)
        word_phonemes = [
            convert_ipa(word.phonemes) if isinstance(word, PronouncedWord) else phonemize_text(word)
            for word in run
        ]
        if is_pronounced:
            run_phonemes = [phoneme for word in word_phonemes for phoneme in (" ", *word)][1:]
        else:
            run_phonemes = phonemize_text(" ".join(run))
        if phonemes and phonemes[-1] != " ":
            phonemes.append(" ")
        spans += [
            (len(phonemes) + start, len(phonemes) + end)
            for start, end in locate_words(run_phonemes, word_phonemes)
        ]
        phonemes += run_phonemes
    return Transcription(phonemes, spans)
