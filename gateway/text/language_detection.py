"""Detects the language of a text to synthesize, from its script and its words."""

import re
import threading
import unicodedata
from collections import Counter
from collections.abc import Sequence
from functools import cache, lru_cache
from typing import Any

from gateway.text.language import (
    TAG_OR_URL,
    UNDETERMINED,
    get_language_name,
    get_primary_subtag,
    guess_language,
)

# By the first word of a character's Unicode name: its ISO 15924 code, and the most likely language.
_SCRIPTS = {
    "LATIN": ("Latn", "en"),
    "ARABIC": ("Arab", "ar"),
    "ARMENIAN": ("Armn", "hy"),
    "BENGALI": ("Beng", "bn"),
    "CJK": ("Hani", "zh"),
    "CYRILLIC": ("Cyrl", "ru"),
    "DEVANAGARI": ("Deva", "hi"),
    "GEORGIAN": ("Geor", "ka"),
    "GREEK": ("Grek", "el"),
    "GUJARATI": ("Gujr", "gu"),
    "GURMUKHI": ("Guru", "pa"),
    "HANGUL": ("Kore", "ko"),
    "HEBREW": ("Hebr", "he"),
    "HIRAGANA": ("Hani", "ja"),
    "KANNADA": ("Knda", "kn"),
    "KATAKANA": ("Hani", "ja"),
    "MALAYALAM": ("Mlym", "ml"),
    "ORIYA": ("Orya", "or"),
    "TAMIL": ("Taml", "ta"),
    "TELUGU": ("Telu", "te"),
    "THAI": ("Thai", "th"),
}
_HAN_SCRIPT_CODES = ("Hans", "Hant", "Jpan")
_LONE_GREEK_LETTER = re.compile(r"(?<![\u0370-\u03ff])[\u0370-\u03ff](?![\u0370-\u03ff])")  # a symbol
_KANA = re.compile(r"[\u3041-\u30ff]")
_LETTERS_PER_IDEOGRAPH = 3
_LATIN_CANDIDATES = [
    "ca",
    "cs",
    "da",
    "de",
    "en",
    "es",
    "fi",
    "fr",
    "hr",
    "hu",
    "id",
    "it",
    "nl",
    "no",
    "pl",
    "pt",
    "ro",
    "sk",
    "sv",
    "tr",
    "vi",
]
# Frequent English words that no other candidate has. They decide most English text without the model.
_ENGLISH_WORD = re.compile(
    r"(?i)\b(?:the|and|you|your|with|this|that|it|from|have|they|she|please|be|would|what|there|our|my|were)\b"
)
_MIN_PROBABILITY = 0.5
_MIN_OVERRIDE_ODDS = 20  # against the language that is expected
_MODEL_LOCK = threading.Lock()


@lru_cache(maxsize=4096)
def get_character_script(character: str) -> str | None:
    """Return None for a character that is not a letter of a listed script."""
    name = unicodedata.name(character, "").partition(" ")[0] if character.isalpha() else ""
    return _SCRIPTS[name][0] if name in _SCRIPTS else None


@cache
def get_language_script(tag: str) -> str:
    from babel.core import get_global

    likely_tag = get_global("likely_subtags").get(get_primary_subtag(tag), "und_Latn")
    script: str = likely_tag.split("_")[1]
    return "Hani" if script in _HAN_SCRIPT_CODES else script


def name_script_language(script: str) -> str:
    name, language = next((name, language) for name, (code, language) in _SCRIPTS.items() if code == script)
    return {"Hani": "Chinese or Japanese", "Cyrl": f"{name.title()} script"}.get(
        script, get_language_name(language).title()
    )


def count_letters_by_script(text: str) -> Counter[str]:
    counts: Counter[str] = Counter()
    for character, count in Counter(_LONE_GREEK_LETTER.sub("", text)).items():
        if script := get_character_script(character):
            counts[script] += count * (_LETTERS_PER_IDEOGRAPH if script in ("Hani", "Kore") else 1)
    return counts


def detect_text_language(text: str, expected_language: str | None = None) -> str | None:
    """Return None without clear evidence. `expected_language` is returned wherever it is plausible.

    The first Latin text that is not plainly English loads a model, which takes a second.
    """
    text = TAG_OR_URL.sub(" ", text)
    expected_code = expected_language and get_primary_subtag(expected_language)
    if not (counts := count_letters_by_script(text)):
        language = guess_language(text)  # from native digits
        return None if language in ("en", UNDETERMINED) or expected_language else language
    script = counts.most_common(1)[0][0]
    if script != "Latn":
        if expected_language and get_language_script(expected_language) == script:
            return expected_language
        return "ja" if _KANA.search(text) else next(code for key, code in _SCRIPTS.values() if key == script)
    if expected_code in (None, "en") and _ENGLISH_WORD.search(text):
        return expected_language or "en"
    if expected_language and get_language_script(expected_language) != "Latn":
        return None  # romanized, or a borrowed phrase
    with _MODEL_LOCK:
        probabilities = dict(_load_identifier().rank(text))
    best = max(probabilities, key=probabilities.__getitem__)
    if expected_code and probabilities[best] < _MIN_OVERRIDE_ODDS * probabilities.get(expected_code, 1):
        return None
    return str(best) if probabilities[best] >= _MIN_PROBABILITY else None


@cache
def _load_identifier() -> Any:
    return load_language_identifier(_LATIN_CANDIDATES)


def load_language_identifier(languages: Sequence[str]) -> Any:
    from py3langid.langid import MODEL_FILE, LanguageIdentifier

    model = LanguageIdentifier.from_model_file(MODEL_FILE)
    model.set_languages(list(languages))
    # A copy, because `model` also keeps the weights of all other languages.
    weights = model.nb_ptc, model.nb_pc, model.nb_classes, model.tk_nextmove, model.tk_output
    return LanguageIdentifier(*weights, norm_probs=True, tk_row=model.tk_row)
