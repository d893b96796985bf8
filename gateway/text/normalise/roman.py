"""Roman numerals after a name or a numbered noun. Elsewhere they may be words or acronyms."""

import re

from gateway.text.normalise import number_words
from gateway.text.normalise.lexicon import Lexicon
from gateway.text.normalise.patterns import Match, Rule, get_left_context, get_right_context

_NUMERAL = r"(?=[IVXL])(?:XL|L?X{0,3})(?:IX|IV|V?I{0,3})"
_VALUES = {"I": 1, "V": 5, "X": 10, "L": 50}
_TWO_WORDS_BEFORE = re.compile(r"(?:([^\W\d]+) )?([^\W\d]+)\.? \Z")
_LIST_BEFORE = re.compile(r"\b([^\W\d]+) (?:[IVXL]+(?:,|,? [a-z]{1,3}) )+\Z")
# After a name, these are more likely a word, an initial, a size or an acronym.
_AMBIGUOUS_NUMERALS = {"I", "V", "X", "L", "IV", "VI", "XI", "XL", "XX", "XXX", "LI", "LV", "LX", "LIV"}
# In "Henry I know" and "the Book I read", the letter is the pronoun.
_NUMERAL_I_AHEAD = re.compile(r"\Z|[^\w\s'’]|['’]s\b| (?:[^a-z]|(?:of|and|or|is|in|to|the|has|\w+s)\b)")
_PAST_TENSE_AHEAD = re.compile(r" (?:was|became|began|\w+ed)\b")


def build_rules(lexicon: Lexicon) -> list[Rule]:
    end = r"(?<=[IVXL])(?![-./@]?\w|['’](?!s\b)\w)"
    rules: list[Rule] = [(rf"({_NUMERAL})(?:[-–]({_NUMERAL}))?{end}", _verbalize_numeral)]
    if lexicon.century_pattern:
        rules.append((rf"({_NUMERAL})(?<=[IVX]){lexicon.century_pattern}", _verbalize_century))
    return rules


def _parse_numeral(written: str) -> int:
    values = [_VALUES[letter] for letter in written]
    return sum(
        -value if value < following else value
        for value, following in zip(values, [*values[1:], 0], strict=True)
    )


def _verbalize_century(match: Match, lexicon: Lexicon) -> str:
    return number_words.spell_ordinal(_parse_numeral(match[1]), lexicon)


def _verbalize_numeral(match: Match, lexicon: Lexicon) -> str | None:
    left_context, right_context = get_left_context(match), get_right_context(match)
    written, number = match[1], _parse_numeral(match[1])
    cardinal = number_words.spell_cardinal(number, lexicon)
    if match[2]:
        last = number_words.spell_cardinal(_parse_numeral(match[2]), lexicon)
        cardinal = lexicon.range_template.format(cardinal, last)
    if (listed := _LIST_BEFORE.search(left_context)) and len(written) > 1:
        return cardinal if _is_numbered_noun(listed[1], lexicon) else None
    if not (words := _TWO_WORDS_BEFORE.search(left_context)) or written == "L":
        return None
    earlier, previous = words[1] or "", words[2]
    has_title = earlier.lower() in lexicon.regnal_titles and previous[0].isupper()
    if written == "I":
        is_named = has_title or (earlier, previous) == ("World", "War")
        is_subject = previous in lexicon.regnal_names and _PAST_TENSE_AHEAD.match(right_context)
        if previous.islower() or not (is_named or is_subject or _NUMERAL_I_AHEAD.match(right_context)):
            return None
    if left_context.endswith(". ") and f"{previous}." not in lexicon.number_prefixes:
        return None
    if _is_numbered_noun(previous, lexicon):
        is_letter = written == "X" and previous.lower() not in ("chapter", "book", "part", "title", "volume")
        return None if is_letter else cardinal
    is_initial = len(written) == 1 and re.match(r"\. [A-Z]", right_context) and not has_title
    is_heir = earlier in lexicon.regnal_names and previous.istitle() and written in ("II", "III", "IV")
    if (has_title or is_heir or previous in lexicon.regnal_names) and not (is_initial or match[2]):
        is_ordinal = number <= lexicon.max_regnal_ordinal
        return (
            lexicon.regnal_template.format(number_words.spell_ordinal(number, lexicon))
            if is_ordinal
            else cardinal
        )
    return cardinal if previous.istitle() and written not in _AMBIGUOUS_NUMERALS else None


def _is_numbered_noun(word: str, lexicon: Lexicon) -> bool:
    word = word.lower()
    return bool({word, word.removesuffix("s")} & set(lexicon.numbered_nouns)) or (
        f"{word}." in lexicon.number_prefixes
    )
