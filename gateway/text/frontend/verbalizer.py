"""Converts the plain text of a phrase to spoken words, each with its span in that text."""

import re

from gateway.streams import PronouncedWord
from gateway.text.frontend.alignment import SpokenWord
from gateway.text.frontend.pronunciations import Pronunciation, Pronunciations
from gateway.text.frontend.segmenter import WORD
from gateway.text.normalise.lexicon import Lexicon
from gateway.text.normalise.scanner import Chunk, split_into_chunks

_PHONEME_PLACEHOLDER = "\U000f1000"
_PRONOUNCED_WORD = re.compile(rf"([(\"“‘]*){_PHONEME_PLACEHOLDER}(['’]s\b)?([^\w\s{_PHONEME_PLACEHOLDER}]*)")
_LETTER_A = re.compile(r"A(\W*)")


def verbalize_phrase(
    text: str,
    context: str,
    lexicon: Lexicon | None,
    pronunciations: Pronunciations,
    tag_pronunciations: dict[str, Pronunciation],
    uses_phonemes: bool,
) -> list[SpokenWord]:
    """`context` is the preceding text. `tag_pronunciations` has the placeholders in `text`."""
    offset, full_text = len(context), context + text
    matches = list(pronunciations.find_matches(full_text, offset))
    for placeholder, pronunciation in tag_pronunciations.items():
        if (index := full_text.find(placeholder, offset)) >= 0:
            matches.append((index, index + 1, pronunciation))
    overrides = {start: (end, pronunciation) for start, end, pronunciation in matches}
    override_chunks = [
        Chunk(start, end, _PHONEME_PLACEHOLDER if entry.phonemes and uses_phonemes else entry.text)
        for start, (end, entry) in sorted(overrides.items())
    ]
    spoken_text = ""
    origins: list[tuple[int, int, bool]] = []  # of each character: its span, and whether it was copied
    for chunk in split_into_chunks(full_text, lexicon, offset, override_chunks):
        spoken_text += chunk.text
        if chunk.is_copy:
            indexes = (
                min(index, len(full_text) - 1) for index in range(chunk.start, chunk.start + len(chunk.text))
            )
            origins += ((index, index, True) for index in indexes)
        else:
            origins += [(chunk.start, chunk.end - 1, False)] * len(chunk.text)

    words: list[SpokenWord] = []
    position = 0
    for pronounced in (*_PRONOUNCED_WORD.finditer(spoken_text), None):
        for match in WORD.finditer(
            spoken_text, position, pronounced.start() if pronounced else len(spoken_text)
        ):
            word, (first, _, is_copy), last = match[0], origins[match.start()], origins[match.end() - 1][1]
            letter = (
                not is_copy
                and uses_phonemes
                and lexicon
                and lexicon.language == "en"
                and _LETTER_A.fullmatch(word)
            )
            if letter:  # a phonemizer would read it as the article
                word = PronouncedWord(word, f"ˈeɪ{letter[1]}")
            words.append((word, first - offset, last - offset))
        if pronounced:
            (first, last, _), position = origins[pronounced.end(1)], pronounced.end()
            words.append(
                (_build_pronounced_word(pronounced, overrides[first][1]), first - offset, last - offset)
            )
    return words


def _build_pronounced_word(match: re.Match[str], pronunciation: Pronunciation) -> PronouncedWord:
    prefix, possessive, suffix = match.groups("")
    phonemes = pronunciation.phonemes or ""
    if possessive:
        phonemes += "ɪz" if phonemes[-1] in "szʃʒʧʤ" else "s" if phonemes[-1] in "ptkfθ" else "z"
    return PronouncedWord(prefix + pronunciation.text + possessive + suffix, prefix + phonemes + suffix)
