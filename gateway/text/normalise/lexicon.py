"""The words of one language: `lexicons/<language>.toml`, and CLDR for months, units and other currencies."""

import re
import tomllib
from dataclasses import dataclass, field
from functools import cache
from pathlib import Path
from typing import Literal

LATIN_SCRIPT_LANGUAGES = ("de", "en", "es", "fr", "it", "pt")
_INDIC_LANGUAGES = ("as", "bn", "gu", "hi", "kn", "ml", "mr", "or", "pa", "ta", "te")
LANGUAGES = tuple(sorted(LATIN_SCRIPT_LANGUAGES + _INDIC_LANGUAGES))

type DateOrder = Literal["day", "month"]

# Canada, the Philippines and South Africa write both orders, so they are in neither list.
_ENGLISH_DATE_ORDER: dict[str, DateOrder] = {
    "us": "month",
    **dict.fromkeys(("gb", "uk", "ie", "au", "nz", "in", "pk", "sg", "hk", "my", "ng"), "day"),
}
_REGIONS = ("mx", "us", "pt")  # that have overrides in a lexicon's `regions` table


@dataclass(frozen=True, eq=False, kw_only=True)
class Lexicon:
    """Text that needs a word which the lexicon lacks is left unchanged."""

    language: str
    date_order: DateOrder | None  # the first field of 01/02/2024
    uses_lakhs: bool
    locale: str  # of the CLDR data

    # CLDR's rule sets, by form: cardinal, masculine and feminine (before a noun), ordinal, feminine_ordinal.
    rulesets: dict[str, str] = field(default_factory=dict)
    signs: dict[str, str]  # before or between numbers
    address_symbols: dict[str, str]  # in URLs and e-mail addresses
    decimal_point: str
    has_decimal_comma: bool = False
    has_dot_grouping: bool = False  # "1.234" is an integer
    reads_decimals_as_integer: bool = False  # up to three digits; otherwise digit by digit
    scale_preposition: str = ""  # between "million" and a noun
    function_words: list[str] = field(default_factory=list)  # which are not nouns
    ordinal_endings: dict[str, str] = field(default_factory=dict)  # by the word before "3."
    attributive_one: str = ""  # "one" before a noun, if it differs from the cardinal
    feminine_nouns: list[str] = field(default_factory=list)  # an entry that starts with "-" is a suffix
    corrections: dict[str, str] = field(default_factory=dict)  # to the output of indic-numtowords
    year_hundred_suffix: str = ""  # for years spoken as "nineteen hundred ..."
    irregular_ordinals: list[str] = field(default_factory=list)  # starting at "first"
    ordinal_suffix: str = ""
    suffixes: dict[str, str] = field(default_factory=dict)  # written after a number -> spoken
    irregular_forms: dict[str, str] = field(default_factory=dict)  # a number with its suffix -> spoken
    fractions: dict[str, list[str]] = field(default_factory=dict)  # -> [alone, after an integer]

    range_template: str
    rate_template: str
    rating_template: str = ""
    scales: dict[str, str]  # thousand, million ... -> word, or "singular|plural"
    scale_stems: list[str] = field(default_factory=list)  # other prefixes of written scale words
    units: dict[str, str] = field(default_factory=dict)  # overrides of CLDR: "singular|plural"
    currencies: dict[str, str]
    rupee_symbols: list[str] = field(default_factory=list)
    price_template: str = "{major} {minor}"

    day_first_template: str = "{day} {month}"
    month_first_template: str = "{day} {month}"
    year_template: str = "{date} {year}"
    hour_template: str = "{hour}"
    hour_minute_template: str = "{hour} {minute}"
    has_hour_symbol: bool = False  # "14h30" is a time
    clock_stems: list[str] = field(default_factory=list)  # prefixes of the written word for "o'clock"
    day_periods: list[str] = field(default_factory=list)  # morning, afternoon, evening, night
    code_cues: list[str] = field(default_factory=list)  # words that mark a number as a one-time code

    # Abbreviations, with their periods, and their expansions.
    abbreviations: dict[str, str] = field(default_factory=dict)
    titles: dict[str, str] = field(default_factory=dict)  # before a name
    name_suffixes: dict[str, str] = field(default_factory=dict)  # after a name
    number_prefixes: dict[str, str] = field(default_factory=dict)  # before a number
    list_endings: list[str] = field(default_factory=list)  # end a sentence before any capital
    sentence_openers: list[str] = field(default_factory=list)  # before which any abbreviation ends one
    conjunctions: list[str] = field(default_factory=list)  # that start a clause

    numbered_nouns: list[str] = field(default_factory=list)  # before a Roman numeral or a letter
    regnal_names: list[str] = field(default_factory=list)
    regnal_titles: list[str] = field(default_factory=list)
    regnal_template: str = "{}"
    max_regnal_ordinal: int = 99  # a larger number is a cardinal
    century_pattern: str = ""  # after a Roman numeral that is an ordinal
    formulas: dict[str, str] = field(default_factory=dict)  # LaTeX tokens

    @property
    def is_indic(self) -> bool:
        return self.language in _INDIC_LANGUAGES

    @property
    def accepts_english(self) -> bool:
        """Whether English month names, scale words and ordinal suffixes occur in its texts."""
        return self.language == "en" or self.is_indic

    def is_month_name(self, word: str) -> bool:
        name = word.rstrip(".,").lower()
        widths: tuple[Literal["wide", "abbreviated"], ...] = ("wide", "abbreviated")
        months = (month for width in widths for month in get_month_names(self.language, width).values())
        return any(name == month.rstrip(".").lower() for month in months)


def find_lexicon(tag: str) -> Lexicon | None:
    language, *subtags = re.split(r"[-_.@]", tag.strip().lower())
    if language not in LANGUAGES:
        return None
    if language == "en":
        order = next(
            (_ENGLISH_DATE_ORDER[subtag] for subtag in subtags if subtag in _ENGLISH_DATE_ORDER), None
        )
        return _load_lexicon(language, order, "in" in subtags)
    # A lexicon is in its language's default script, so it does not apply to "hi-Latn" or "pa-Arab".
    if language in _INDIC_LANGUAGES:
        return None if {"latn", "arab"} & set(subtags) else _load_lexicon(language, "day", True)
    return _load_lexicon(language, "day", False, next((tag for tag in subtags if tag in _REGIONS), ""))


@cache
def _load_lexicon(language: str, date_order: DateOrder | None, uses_lakhs: bool, region: str = "") -> Lexicon:
    fields = tomllib.loads((Path(__file__).parent / "lexicons" / f"{language}.toml").read_text("utf-8"))
    fields = {"locale": language} | fields | fields.get("regions", {}).get(region, {})
    fields.pop("regions", None)
    return Lexicon(language=language, date_order=date_order, uses_lakhs=uses_lakhs, **fields)


def select_plural_form(forms: str, is_plural: bool) -> str:
    """`forms` is "singular|plural", or one form for both."""
    return forms.split("|")[-1 if is_plural else 0]


@cache
def get_month_names(language: str, width: Literal["wide", "abbreviated"] = "wide") -> dict[int, str]:
    from babel import dates

    return dict(dates.get_month_names(width, locale=language))


@cache
def get_unit_template(lexicon: Lexicon, unit: str, is_plural: bool) -> str:
    """Return the name of the CLDR `unit`, with a "{}" placeholder for the number."""
    from babel.units import format_unit

    if unit in lexicon.units:
        return select_plural_form(lexicon.units[unit], is_plural)
    template = format_unit(2 if is_plural else 1, unit, length="long", locale=lexicon.locale)
    template, digit_count = re.subn(r"\d", " {} ", template, count=1)
    return " ".join((template if digit_count else "{} " + template).split())


@cache
def get_currency_name(lexicon: Lexicon, code: str, is_plural: bool) -> str:
    from babel import numbers

    if code in lexicon.currencies:
        return select_plural_form(lexicon.currencies[code], is_plural)
    return numbers.get_currency_name(code, 2 if is_plural else 1, lexicon.locale)
