"""Inverse text normalization: writes the spoken numbers of a transcript in digits, and keeps word times.

text2num parses the numbers. The rules for English amounts, dates, times and phone numbers are in `english`.
"""

from gateway.streams import Word
from gateway.text.inverse_normalization import english
from gateway.text.inverse_normalization.tokens import merge_numbers, replace_tokens, split_word

NUMBER_LANGUAGES = ("da", "de", "en", "es", "fr", "it", "nl", "pt")
_MIN_PROSE_NUMBER = 10  # in prose, a smaller number on its own is spelled out
_MIN_UNAMBIGUOUS_NUMBER = 2  # in these languages, the word for 1 is also an article


def write_numbers(words: list[Word], language: str, *, all_numbers: bool, entities: bool) -> list[Word]:
    """`all_numbers` includes those below 10. `entities` formats amounts, dates and the like in English.

    The words of a language that is not in `NUMBER_LANGUAGES` are returned as they are.
    """
    if language not in NUMBER_LANGUAGES or not (all_numbers or entities):
        return words
    tokens = list(map(split_word, words))
    if language == "en":
        return english.write_numbers(tokens, all_numbers=all_numbers, entities=entities)
    threshold = _MIN_UNAMBIGUOUS_NUMBER if all_numbers else _MIN_PROSE_NUMBER
    return [
        word
        for token in merge_numbers(tokens, language, threshold)
        for word in (replace_tokens([token], token.digits) if token.digits else token.words)
    ]
