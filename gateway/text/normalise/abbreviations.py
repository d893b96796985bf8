"""Abbreviations and initials. Their periods end a sentence only if the next word starts one."""

import re

from gateway.text.normalise.lexicon import Lexicon
from gateway.text.normalise.patterns import (
    WORD_END,
    Match,
    Rule,
    build_alternation,
    get_left_context,
    get_previous_word,
    get_right_context,
)
from gateway.text.normalise.units import UNITS

_CAPITAL = "[A-ZÀ-ÖØ-Þ]"
_NAME = rf"{_CAPITAL}[\w'’-]*"
_NAME_AHEAD = re.compile(rf" (?:(?:de|del|di|da|van|von|la|le|al)[ -])?{_CAPITAL}")
_NAME_BEFORE = re.compile(rf"(?:\b{_NAME}\.?,?|&|\d(?:st|nd|rd|th)) \Z")
# "12 Elm St. Boston" and "on Elm St. Turn left" have a street, but "on Monday Dr. Lee" has a title.
_STREET_BEFORE = re.compile(
    r"(?:\b(?:\d{1,5}[A-Z]?|on|onto|along|off|down) "
    rf"(?!\w+day\b|Mount|Lake|Port)(?:{_NAME} ){{1,3}}|\d(?:st|nd|rd|th) )\Z"
)
_NUMBER_START = re.compile(r"\d|[IVX]{2,}\b")
_COUNT_AHEAD = re.compile(r"\d+ (?:people|[a-z]{3,}[^\Wsu]s)\b")
_INITIAL = re.compile(rf"{_CAPITAL}\.")
_DOTTED_LETTERS = re.compile(r"(?:[^\W\d_]{1,2}\.){2,}|[^\W\d_]\.")
_FIRST_WORD = re.compile(r"[^\w\s]*+(?!\w\.)([^\W\d]++)")  # unless it is an initial


def build_rules(lexicon: Lexicon) -> list[Rule]:
    return [
        (rf"({build_alternation(lexicon.number_prefixes)}) ?(?={_NUMBER_START.pattern})", _expand_prefix),
        (rf"{build_alternation(lexicon.abbreviations)}{WORD_END}", _expand_abbreviation),
        (
            rf"{build_alternation([*lexicon.titles, *lexicon.name_suffixes])}{WORD_END}",
            _expand_name_part,
        ),
        (rf"(?<![\w.'’°])(?:{_CAPITAL}\.){{1,4}}+(?=\s+\w)", _remove_periods),
    ]


def may_continue_sentence(word: str, lexicon: Lexicon) -> bool:
    """Return True if the period that ends `word` is ambiguous until the next word is known."""
    tables = (lexicon.titles, lexicon.name_suffixes, lexicon.number_prefixes, lexicon.abbreviations)
    return (
        any(word in table for table in tables) or bool(_DOTTED_LETTERS.fullmatch(word)) or word[:-1] in UNITS
    )


def ends_sentence(previous_word: str, word: str, following_text: str, lexicon: Lexicon) -> bool:
    """`word` is an abbreviation or an initial, with its period."""
    following_text = following_text.lstrip(" ")
    if not following_text or following_text[0] == "\n":
        return True
    next_word = _FIRST_WORD.match(following_text)
    if word in lexicon.number_prefixes:
        return not (_NUMBER_START.match(following_text) or following_text[0].islower())
    if word in lexicon.titles and not (
        word in lexicon.name_suffixes and _NAME_BEFORE.search(f"{previous_word} ")
    ):
        return False
    if not (next_word and next_word[1][0].isupper()):
        return False
    is_label = _INITIAL.fullmatch(word) and (word == "I." or previous_word.lower() in lexicon.numbered_nouns)
    is_final = word in lexicon.list_endings or (word[:-1] in UNITS and len(word) > len("V."))
    return bool(is_label) or is_final or next_word[1] in lexicon.sentence_openers


def _get_period(match: Match, lexicon: Lexicon) -> str:
    previous_word = get_previous_word(match, keeps_case=True)
    is_end = ends_sentence(previous_word, match[0], get_right_context(match), lexicon)
    return "." if match[0].endswith(".") and is_end else ""


def _expand_prefix(match: Match, lexicon: Lexicon) -> str | None:
    # In "No. 5 people came" and "he said no. 5 left", the word is not an abbreviation.
    if match[1] == "no." and get_previous_word(match) in ("said", "say", "says", "is", "was", "or"):
        return None
    if match[1].lower() == "no." and _COUNT_AHEAD.match(get_right_context(match)):
        return None
    return lexicon.number_prefixes[match[1]]


def _expand_abbreviation(match: Match, lexicon: Lexicon) -> str:
    return lexicon.abbreviations[match[0]] + _get_period(match, lexicon)


def _expand_name_part(match: Match, lexicon: Lexicon) -> str | None:
    title, suffix = lexicon.titles.get(match[0]), lexicon.name_suffixes.get(match[0])
    left_context, period = get_left_context(match), _get_period(match, lexicon)
    right_context = (
        get_right_context(match) if suffix else re.sub(r"\A (?:and|&)(?= )", "", get_right_context(match))
    )
    is_before_name = bool(_NAME_AHEAD.match(right_context)) and not period
    if title and is_before_name and not (suffix and _STREET_BEFORE.search(left_context)):
        return title
    if suffix and _NAME_BEFORE.search(left_context):
        return suffix + period
    return None


def _remove_periods(match: Match, lexicon: Lexicon) -> str | None:
    return None if _get_period(match, lexicon) else " ".join(match[0].replace(".", ""))
