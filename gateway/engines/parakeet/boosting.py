"""The phrases that decoding should prefer, as a prefix tree over their case-folded characters."""

import functools
import re
from bisect import bisect_left
from collections.abc import Iterator

_MAX_LISTED_WORDS = 4  # a longer item of a prompt is prose
_MIN_RARE_WORD_LENGTH = 9
_ITEM_SEPARATOR = re.compile(r"[,;:\n]|[.!?](?:\s|$)")
_WORD = re.compile(r"\w[\w'’-]*")


class PhraseSet:
    """Each phrase starts with a space, as the first token of a word does."""

    def __init__(self, phrases: set[str]) -> None:
        self._phrases = phrases
        self._sorted_phrases = sorted(phrases)

    def __contains__(self, text: str) -> bool:
        return text in self._phrases

    def has_prefix(self, text: str) -> bool:
        index = bisect_left(self._sorted_phrases, text)
        return index < len(self._sorted_phrases) and self._sorted_phrases[index].startswith(text)


@functools.lru_cache(maxsize=64)
def build_phrase_set(keywords: tuple[str, ...], prompt: str | None) -> PhraseSet | None:
    phrases = {
        " ".join(phrase.lower().split()) for phrase in (*keywords, *_iter_prompt_phrases(prompt or ""))
    }
    return PhraseSet({f" {phrase}" for phrase in phrases if phrase}) if any(phrases) else None


def _iter_prompt_phrases(prompt: str) -> Iterator[str]:
    """Yield the items of a list. Of prose, yield the names and the long words, which may be rare."""
    for item in _ITEM_SEPARATOR.split(prompt):
        words: list[str] = _WORD.findall(item)
        if len(words) <= _MAX_LISTED_WORDS:
            yield item
        for index, word in enumerate(words):
            is_name = not word[0 if index else 1 :].islower() and any(
                map(str.isupper, word[0 if index else 1 :])
            )
            if is_name or len(word) >= _MIN_RARE_WORD_LENGTH:
                yield word
