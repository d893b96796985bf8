"""Language codes and names, and language detection from a text's script."""

import re
import unicodedata
from collections import Counter
from collections.abc import Sequence
from functools import cache

UNDETERMINED = "und"
# The first letter of a Kokoro voice's name, and its language.
KOKORO_LANGUAGES = {
    "a": "en-US",
    "b": "en-GB",
    "e": "es",
    "f": "fr",
    "h": "hi",
    "i": "it",
    "j": "ja",
    "p": "pt-BR",
    "z": "zh",
}

# The 128-point Unicode blocks from U+0900, in order.
_INDIC_BLOCK_LANGUAGES = ("hi", "bn", "pa", "gu", "or", "ta", "te", "kn", "ml")
# They are in the Devanagari block, but Bengali, Punjabi and Odia end sentences with them too.
_DANDAS = "।॥"
# Tags and addresses are in Latin letters regardless of the surrounding language.
TAG_OR_URL = re.compile(r"\[[A-Za-z][ -Z_a-z]{0,80}\]|</?[A-Za-z][^<>]{0,200}>|(?:https?://|www\.)[!-~]+")
_LETTERS_PER_IDEOGRAPH = 3
# The codes for which Whisper's name is not CLDR's.
_WHISPER_NAMES = {"bn": "bengali", "jw": "javanese", "mi": "maori", "my": "myanmar", "nn": "nynorsk"}
# English names in common use that CLDR lacks. Whisper accepts most of them.
_NAME_ALIASES = {
    "castilian": "es",
    "farsi": "fa",
    "haitian": "ht",
    "letzeburgesch": "lb",
    "mandarin": "zh",
    "moldovan": "ro",
    "panjabi": "pa",
    "pushto": "ps",
    "sinhalese": "si",
    "valencian": "ca",
}
# Whisper's own codes, which servers that run it require, and the code that CLDR prefers for each.
_WHISPER_CODES = {"jw": "jv", "no": "nb", "tl": "fil"}
_LANGUAGE_CODE = re.compile(r"[a-z]{2,3}")

# Babel is imported inside the functions below: most importers of this module never need it.


def get_language_name(code: str) -> str:
    """Return the lower-case English name of `code`: Whisper's, else CLDR's, else `code` itself."""
    return _WHISPER_NAMES.get(code) or _load_language_names().get(code, code).lower()


def get_primary_subtag(tag: str) -> str:
    """Return the lower-case language subtag of a BCP 47 tag or POSIX locale: "pt" for "pt-BR"."""
    return tag.strip().replace("_", "-").partition("-")[0].lower()


def parse_language(value: str) -> str | None:
    """Return CLDR's code for an English name, a BCP 47 tag or an ISO 639 code, current or deprecated.

    Whisper's own codes and well-formed codes that CLDR lacks are returned unchanged. Otherwise None.
    """
    from babel.core import get_global

    aliases = get_global("language_aliases")
    code, name = get_primary_subtag(value), " ".join(value.casefold().split())
    if name not in aliases and name not in _load_language_names():  # codes first: "ga" is Irish, not Ga
        code = _load_codes_by_name().get(name, code)
    if code in _WHISPER_CODES:
        return code
    return get_primary_subtag(aliases.get(code, code)) if _LANGUAGE_CODE.fullmatch(code) else None


def match_language(value: str, supported: Sequence[str]) -> str | None:
    """Return the entry of `supported` that denotes the same language as `value`, or None."""
    for exact in (value.strip().lower(), parse_language(value) or get_primary_subtag(value)):
        if exact in supported:
            return exact
    code = _get_preferred_code(value)
    return next((entry for entry in supported if code and _get_preferred_code(entry) == code), None)


def _get_preferred_code(value: str) -> str | None:
    code = parse_language(value)
    return code and _WHISPER_CODES.get(code, code)


@cache
def _load_language_names() -> dict[str, str]:
    from babel import Locale

    return dict(Locale("en").languages)


@cache
def _load_codes_by_name() -> dict[str, str]:
    names = [*_load_language_names().items(), *_WHISPER_NAMES.items()]
    return {name.casefold(): get_primary_subtag(tag) for tag, name in names} | _NAME_ALIASES


def guess_language(text: str) -> str:
    """Return the language whose script has the most characters in `text`, or "en" if it has no letters.

    Latin letters mean "en". A script without a lexicon gives "und", which `normalise` ignores.
    """
    letter_counts: Counter[str] = Counter()
    for character, count in Counter(TAG_OR_URL.sub("", text)).items():
        if language := _get_character_language(character):
            is_wide = unicodedata.east_asian_width(character) == "W"
            letter_counts[language] += count * (_LETTERS_PER_IDEOGRAPH if is_wide else 1)
    return max(letter_counts, key=letter_counts.__getitem__, default="en")


def _get_character_language(character: str) -> str | None:
    if character.isascii():
        return "en" if character.isalpha() else None
    block_index = (ord(character) - 0x900) // 128
    if 0 <= block_index < len(_INDIC_BLOCK_LANGUAGES):
        return None if character in _DANDAS else _INDIC_BLOCK_LANGUAGES[block_index]
    if not (character.isalpha() or character.isdecimal()):
        return None
    # Accented letters, and letter-like symbols such as "µ" and "ℹ", do not indicate a script.
    is_neutral = (
        character < "\u0370" or "\u1e00" <= character <= "\u1eff" or "\u2070" <= character <= "\u214f"
    )
    return None if is_neutral else UNDETERMINED


def get_language_code(value: str) -> str:
    """Return the language code for a name or tag. An unknown value keeps its primary subtag."""
    return parse_language(value) or get_primary_subtag(value)


def is_auto_language(value: str | None) -> bool:
    return (value or "").strip().lower() in ("", "auto")
