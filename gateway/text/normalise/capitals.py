"""Converts upper-case names to title case, so that a TTS model does not spell them. Acronyms are kept."""

import re

from gateway.text.normalise.lexicon import Lexicon
from gateway.text.normalise.patterns import (
    Match,
    Rule,
    get_left_context,
    get_previous_word,
    get_right_context,
)

_CAPITAL = "[A-ZÀ-ÖØ-Þ]"
_VOWEL = "[AEIOUYÀ-ÆÈ-ÏÒ-ÖÙ-Ý]"
_ONSET = "(?:[B-Z]|[BCDFGKPTV]R|[BCFGKPS]L|[BCDGJKPSTW]H|[CST]HR|S[CKMNPTW]|STR|SCH|[DT]W)"
_PRONOUNCEABLE = re.compile(rf"{_ONSET}?(?:{_VOWEL}++(?:(?!{_VOWEL}).){{0,4}}+)++")
_ACRONYMS = {
    *("ICICI", "UIDAI", "IRCTC", "IRDAI", "AIIMS", "IEEE", "ASCII", "NAACP", "USPTO", "UNHCR", "ADHD"),
    *("UEFI", "UUID", "IFSC", "UCLA", "USDA", "USPS", "ASAP", "IMPS", "NEFT", "EPFO", "OECD", "ISBN", "IMEI"),
    *("CEO", "COO", "CIA", "VIP", "FAQ", "SUV", "ROI", "DOB", "GUI", "NASA", "UPSC", "IDBI", "IDFC"),
}
_NAME_CUES = {"mr", "mrs", "ms", "dr", "dear", "hi", "hello", "shri", "smt", "m", "mme", "bonjour"}
_CAPITALS_BEFORE = re.compile(rf"\b({_CAPITAL}{{3,}}+) \Z")
_CAPITALS_AFTER = re.compile(rf" ({_CAPITAL}{{3,}}+)\b")


def build_rules(lexicon: Lexicon) -> list[Rule]:
    return [(rf"{_CAPITAL}{{3,24}}+(?!\w|[-./\\@=]\w)", _convert_to_title_case)]


def _convert_to_title_case(match: Match, lexicon: Lexicon) -> str | None:
    word = match[0]
    if not _is_pronounceable(word):
        return None
    # A word of under 5 letters is treated as an acronym, unless its context indicates a name.
    neighbors = (
        _CAPITALS_BEFORE.search(get_left_context(match)),
        _CAPITALS_AFTER.match(get_right_context(match)),
    )
    is_in_name = any(neighbor and _is_pronounceable(neighbor[1]) for neighbor in neighbors)
    if len(word) >= 5 or is_in_name or get_previous_word(match).rstrip(".,") in _NAME_CUES:
        return word.title()
    return None


def _is_pronounceable(word: str) -> bool:
    if word in _ACRONYMS or (len(word) == 3 and not re.match(rf"(?!{_VOWEL}).{_VOWEL}", word)):
        return False
    return bool(_PRONOUNCEABLE.fullmatch(word))
