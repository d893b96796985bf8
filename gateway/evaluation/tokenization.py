"""Normalizes transcripts and splits them into the units that an error rate counts."""

import re
import unicodedata
from collections import Counter
from functools import lru_cache
from typing import Literal

from babel.core import get_global
from whisper_normalizer.basic import BasicTextNormalizer
from whisper_normalizer.english import EnglishTextNormalizer

from gateway.text.boundaries import UNSPACED_SCRIPT_CODES, UNSPACED_SCRIPT_NAMES

type Metric = Literal["WER", "CER"]

_ENGLISH_NORMALIZER = EnglishTextNormalizer(compat="whisper")
_BASIC_NORMALIZER = BasicTextNormalizer(preserve_marks=True)
_JAPANESE_SCRIPT_NAMES = ("HIRAGANA", "KATAKANA", "IDEOGRAPHIC")
# Typographic apostrophes become ASCII. Soft hyphens, zero-width joiners and direction marks are dropped.
_TYPOGRAPHY = str.maketrans("’‘\u200b", "'' ", "\xad\u200c\u200d\u200e\u200f\u2060\ufeff")


def detect_script(text: str) -> str | None:
    """Return the script of most letters of `text`, as Unicode character names begin: "LATIN", "CJK"."""
    scripts: Counter[str] = Counter()
    for letter, count in Counter(filter(str.isalpha, unicodedata.normalize("NFKC", text))).items():
        name = unicodedata.name(letter, "UNKNOWN")
        scripts["CJK" if name.startswith(_JAPANESE_SCRIPT_NAMES) else name.split()[0]] += count
    return max(scripts, key=scripts.__getitem__, default=None)


def select_metric(language: str | None, text: str) -> Metric:
    """Return "CER" if `language` is written without spaces. Without a language, `text`'s script decides."""
    if language and (locale := get_global("likely_subtags").get(language)):
        return "CER" if locale.split("_")[1] in UNSPACED_SCRIPT_CODES else "WER"
    return "CER" if detect_script(text) in UNSPACED_SCRIPT_NAMES else "WER"


def tokenize_text(text: str, metric: Metric, *, is_english: bool = False) -> list[str]:
    normalizer = _ENGLISH_NORMALIZER if is_english else _BASIC_NORMALIZER
    # The English normalizer leaves one period of a final ellipsis, which would count as a word.
    words: list[str] = normalizer(text.translate(_TYPOGRAPHY)).rstrip(". ").split()
    return list("".join(words)) if metric == "CER" else words


def tokenize_each_word(text: str) -> list[str]:
    """Normalize each English word alone, so that "four four" stays two tokens and does not become "44"."""
    return [token for word in re.split(r"[\s,-]+", text) for token in _tokenize_word(word)]


@lru_cache(maxsize=2**16)
def _tokenize_word(word: str) -> list[str]:
    return tokenize_text(word, "WER", is_english=True)


def split_digits(tokens: list[str]) -> list[str]:
    """Split the numbers in normalized English `tokens` into digits. The normalizer spells a lone 1 "one"."""
    return [part for token in tokens for part in re.findall(r"\d|\D+", "1" if token == "one" else token)]
