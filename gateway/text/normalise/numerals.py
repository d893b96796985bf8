"""Parses and verbalizes a written number, with its digit grouping and decimals."""

import re
from dataclasses import dataclass

from gateway.text.normalise import number_words
from gateway.text.normalise.lexicon import Lexicon
from gateway.text.normalise.number_words import NumberForm

_COMMA_GROUPED = r"[1-9]\d{0,2}(?:,\d{3}){1,6}"
_LAKH_GROUPED = r"[1-9]\d{0,2}(?:,\d\d){1,6},\d{3}"
_DOT_GROUPED = r"[1-9]\d{0,2}(?:\.\d{3}){1,6}"
_SPACE_GROUPED = r"[1-9]\d{0,2}(?:[ \xa0]\d{3}(?!\d)){1,6}"


@dataclass(frozen=True)
class Numeral:
    integer_digits: str
    fraction_digits: str = ""
    is_grouped: bool = False
    uses_lakhs: bool = False

    @property
    def value(self) -> float:
        return float(f"0{self.integer_digits}.{self.fraction_digits}")

    @property
    def is_plain_integer(self) -> bool:
        return not (self.is_grouped or self.fraction_digits)


def build_numeral_pattern(lexicon: Lexicon) -> str:
    """Match all digits that may form one number. `parse_numeral` validates them."""
    # Where commas group digits, "5 100" is two numbers, but "5 000" cannot be.
    space_grouped = (
        _SPACE_GROUPED if lexicon.has_decimal_comma else rf"(?=\d{{1,3}}(?:\xa0| 0)){_SPACE_GROUPED}"
    )
    return rf"(?>(?:{space_grouped}|\d{{1,64}}|(?<![\w.,!?)])(?=\.\d))(?:[.,]\d{{1,64}}){{0,9}})"


def parse_numeral(written: str, lexicon: Lexicon, is_euro: bool = False) -> Numeral | None:
    """Return None if `written` is invalid or ambiguous. Euro prices may use either decimal separator."""
    allows_decimal_comma = lexicon.has_decimal_comma or is_euro
    is_ambiguous = allows_decimal_comma and re.fullmatch(r"[1-9]\d{0,2}\.\d{3}", written)
    if is_ambiguous and not lexicon.has_dot_grouping:
        return None
    comma_decimals = r"\d+" if lexicon.has_decimal_comma else r"\d\d?"
    parts = allows_decimal_comma and re.fullmatch(
        rf"(\d+|{_SPACE_GROUPED}|{_DOT_GROUPED})(?:,({comma_decimals}))?", written
    )
    parts = parts or re.fullmatch(
        rf"(\d*|{_SPACE_GROUPED}|{_COMMA_GROUPED}|{_LAKH_GROUPED})(?:\.(\d+))?", written
    )
    if not parts:
        return None
    integer_digits = re.sub(r"\D", "", parts[1])
    return Numeral(
        integer_digits,
        parts[2] or "",
        integer_digits != parts[1],
        bool(re.fullmatch(_LAKH_GROUPED, parts[1])),
    )


def verbalize_numeral(numeral: Numeral, lexicon: Lexicon, form: NumberForm = "cardinal") -> str:
    integer_digits, fraction_digits = numeral.integer_digits, numeral.fraction_digits
    if not integer_digits or integer_digits[0] == "0" or len(integer_digits) > number_words.MAX_DIGITS:
        words = number_words.spell_digits(integer_digits or "0", lexicon)
    elif numeral.uses_lakhs or (lexicon.uses_lakhs and not numeral.is_grouped):
        words = number_words.spell_in_lakhs(int(integer_digits), lexicon)
    else:
        words = number_words.spell_cardinal(
            int(integer_digits), lexicon, "cardinal" if fraction_digits else form
        )
    if not fraction_digits:
        return words
    is_fraction_cardinal = lexicon.reads_decimals_as_integer and len(fraction_digits) <= 3
    spell_fraction = number_words.spell_zero_padded if is_fraction_cardinal else number_words.spell_digits
    return f"{words} {lexicon.decimal_point} {spell_fraction(fraction_digits, lexicon)}"


def is_plural(numeral: Numeral, lexicon: Lexicon) -> bool:
    return (
        numeral.value >= 2
        if lexicon.language == "fr"
        else numeral.value != 1 or bool(numeral.fraction_digits)
    )


def select_form(noun: str, lexicon: Lexicon) -> NumberForm:
    """Return the form of a number before `noun`. Its gender is estimated from its ending."""
    if not noun or noun.lower() in lexicon.function_words:
        return "cardinal"
    forms = {noun.lower(), noun.lower().removesuffix("s")}
    entries = (entry for entry in lexicon.feminine_nouns for form in forms if _matches_entry(form, entry))
    # An entry that starts with "!" is an exception to the suffixes.
    is_feminine = any(entries) and not any(f"!{form}" in lexicon.feminine_nouns for form in forms)
    return "feminine" if is_feminine else "masculine"


def _matches_entry(noun: str, entry: str) -> bool:
    return noun.endswith(entry[1:]) if entry[0] == "-" else noun == entry
