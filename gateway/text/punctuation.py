"""Separates a transcribed word from the punctuation around it."""

import unicodedata

_WORD_SYMBOLS = "%‰#&@"  # Unicode counts them as punctuation, but they are spoken


def _is_punctuation(character: str) -> bool:
    is_mark = character.isspace() or unicodedata.category(character).startswith("P")
    return is_mark and character not in _WORD_SYMBOLS


def split_punctuation(text: str) -> tuple[str, str, str]:
    """Return the leading punctuation, the word and the trailing punctuation. "-5" and ".5" are words."""
    start, end = 0, len(text)
    while start < end and _is_punctuation(text[end - 1]):
        end -= 1
    while start < end and _is_punctuation(text[start]):
        if text[start] in "-." and text[start + 1].isdecimal():
            break
        start += 1
    return text[:start], text[start:end], text[end:]
