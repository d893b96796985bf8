"""Groups Whisper's tokens into words. Each keeps its punctuation, and the space before it."""

import re
from collections.abc import Sequence
from difflib import SequenceMatcher
from typing import Any

from gateway.streams import Word
from gateway.text.boundaries import WHISPER_UNSPACED_LANGUAGES
from gateway.text.transcript import strip_word

_OPENING_PUNCTUATION = "\"'“‘«¿¡([{-"
_MAX_RESPELLING_RATIO = 2  # of the lengths of two spellings of the same speech


def group_words(
    tokenizer: Any, tokens: list[int], times: list[float] | None = None, probabilities: Sequence[float] = ()
) -> list[Word]:
    """`times` has the start of each token and the end of the last. Without it, all times are 0.

    A word's confidence is the lowest of its tokens' `probabilities`, excluding those of punctuation.
    """
    times = times or [0.0] * (len(tokens) + 1)
    is_unspaced = tokenizer.language_code in WHISPER_UNSPACED_LANGUAGES
    words: list[Word] = []
    index = 0
    for text, text_tokens in zip(*tokenizer.split_tokens_on_unicode(tokens), strict=True):
        start, end = times[index], times[index + len(text_tokens)]
        spoken_probabilities = list(
            probabilities[index : index + len(text_tokens)] if _is_spoken(text) else ()
        )
        index += len(text_tokens)
        if not words or _starts_word(text, words[-1].text, is_unspaced):
            words.append(Word(text, start, end, text_tokens))
        else:
            words[-1].text += text
            words[-1].tokens += text_tokens
            if _is_spoken(text):
                words[-1].end = end
        if words[-1].confidence is not None:
            spoken_probabilities.append(words[-1].confidence)
        words[-1].confidence = min(spoken_probabilities, default=None)
    return [word for word in words if _is_spoken(word.text)]


def _is_spoken(text: str) -> bool:
    return any(char.isalnum() or char in "&%+=$€£" for char in text)


def _starts_word(text: str, previous_text: str, is_unspaced: bool) -> bool:
    if not _is_spoken(previous_text):
        return False
    if text.startswith(" "):  # French puts a space before some marks, which still belong to the last word
        return _is_spoken(text) or text.strip() in _OPENING_PUNCTUATION or not text.strip()
    return is_unspaced and text[:1].isalnum() and not (text[0].isascii() and previous_text[-1].isascii())


def apply_respellings(unprompted: list[Word], prompted: list[Word]) -> list[int]:
    """Return the tokens of `unprompted`, spelled and punctuated as in `prompted` where both have words.

    Whisper skips speech that its prompt already contains, and can copy the prompt into its output.
    """
    keys = [[strip_word(word.text) for word in words] for words in (unprompted, prompted)]
    merged: list[Word] = []
    for _, start, end, other_start, other_end in SequenceMatcher(
        a=keys[0], b=keys[1], autojunk=False
    ).get_opcodes():
        spellings = "".join(keys[0][start:end]), "".join(keys[1][other_start:other_end])
        shorter, longer = sorted(map(_estimate_spoken_length, spellings))
        is_respelling = shorter and longer <= _MAX_RESPELLING_RATIO * shorter + 2
        merged += prompted[other_start:other_end] if is_respelling else unprompted[start:end]
    return [token for word in merged for token in word.tokens]


def _estimate_spoken_length(text: str) -> int:
    """Return the length in letters. A digit counts as five."""
    return len(text) + 4 * sum(map(str.isdigit, text))


def count_dictated_symbols(word: Word) -> int:
    """Count the digits and capitals, and the separators within a word such as "example.com"."""
    return len(re.findall(r"\d|[A-Z]|(?<=[a-z])[-.@](?=[a-z])", word.text))


def estimate_max_seconds(word: Word) -> float:
    """Return a duration that even a slow speaker does not exceed for `word`."""
    symbol_count = count_dictated_symbols(word)
    return 1.0 + 0.1 * len(strip_word(word.text)) + (0.4 * symbol_count if symbol_count > 1 else 0)
