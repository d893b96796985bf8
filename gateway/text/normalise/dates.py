"""Dates, year ranges and decades. `amounts` handles a single year."""

import datetime
import re
from functools import cache

from gateway.text.normalise import number_words
from gateway.text.normalise.lexicon import Lexicon, get_month_names
from gateway.text.normalise.patterns import (
    NUMBER_END,
    WORD_END,
    Match,
    Rule,
    build_alternation,
    get_previous_word,
    get_right_context,
    precedes_plural_noun,
)
from gateway.text.normalise.times import verbalize_clock_time
from gateway.text.normalise.units import MEASURE_AHEAD

_YEAR = r"(?:1[1-9]|20)\d\d"
_ORDINAL_SUFFIX = r"(?:st|nd|rd|th|er|\.?[º°])?"
_DAY_RANGE = rf"(?P<day>\d\d?){_ORDINAL_SUFFIX}(?:(?:[-–]| – )(?P<last_day>\d\d?){_ORDINAL_SUFFIX})?"
_NOT_A_DAY = re.compile(r" ?(?:%|°|[ap]\.?m\b)", re.IGNORECASE)
_DECADE_CUES = {
    "the",
    "my",
    "your",
    "his",
    "her",
    "our",
    "their",
    "early",
    "mid",
    "late",
    "low",
    "high",
    "upper",
}
_LEAP_YEAR = 2000


def build_rules(lexicon: Lexicon) -> list[Rule]:
    month = rf"(?P<month>(?i:{build_alternation(_get_month_numbers(lexicon))})){WORD_END}"
    # The period of "Jan." is consumed only if the date continues after it.
    year = rf"(?:\.?(?:,? |-| de )(?P<year>{_YEAR}){NUMBER_END})?"
    iso_time = r"(?:T(?P<hour>[01]\d|2[0-3]):(?P<minute>[0-5]\d)(?::(?P<second>[0-5]\d))?(?P<utc>Z)?)?"
    after_ordinal = r"\. ?" if lexicon.ordinal_endings else "(?!)"
    rules: list[Rule] = [
        (
            rf"(?P<year>[12]\d{{3}})([-/])(?P<month>\d\d)\2(?P<day>\d\d){iso_time}{NUMBER_END}",
            _verbalize_iso_date,
        ),
        (rf"(\d\d?)([-/.])(\d\d?)\2([12]\d{{3}}|(?<=/)\d\d){NUMBER_END}", _verbalize_numeric_date),
        (rf"{_DAY_RANGE}(?: of | de | |-|{after_ordinal}){month}{year}(?!-\d)", _verbalize_named_date),
        (rf"(?=[A-Za-z]{{3,9}}\.? \d){month}\.? {_DAY_RANGE}{NUMBER_END}{year}", _verbalize_named_date),
        (rf"({_YEAR})(?:[-–]| [-–] )({_YEAR}|\d\d){NUMBER_END}(?!{MEASURE_AHEAD})", _verbalize_year_range),
    ]
    if lexicon.language == "en":
        rules.append(
            (rf"((?i:mid|late|early)-)?(['’])?((?:1[1-9]|20)?\d0)['’]?s{NUMBER_END}", _verbalize_decade)
        )
    return rules


@cache
def _get_month_numbers(lexicon: Lexicon) -> dict[str, int]:
    """Map lower-case month names to numbers. Indic languages also accept the English names."""
    names = {"sept": 9} if lexicon.accepts_english else {}
    for source in ("en", lexicon.language) if lexicon.is_indic else (lexicon.language,):
        for width in ("wide", "abbreviated") if source in ("en", "fr", "de") else ("wide",):
            names |= {
                name.lower().rstrip("."): number for number, name in get_month_names(source, width).items()
            }
    return names


def _verbalize_iso_date(match: Match, lexicon: Lexicon) -> str | None:
    date = _verbalize_date(int(match["day"]), int(match["month"]), match["year"], match, lexicon)
    if not date or not match["hour"]:
        return date
    time = verbalize_clock_time(int(match["hour"]), int(match["minute"]), int(match["second"] or 0), lexicon)
    return f"{date}, {time}{' UTC' if match['utc'] else ''}"


def _verbalize_numeric_date(match: Match, lexicon: Lexicon) -> str | None:
    first, second, year = int(match[1]), int(match[3]), match[4]
    order = lexicon.date_order
    if len(year) == 4 and (first == second or max(first, second) > 12):
        order = "month" if second > 12 else "day"
    if order is None:
        return None
    return (
        _verbalize_date(first, second, year, match, lexicon)
        if order == "day"
        else _verbalize_date(second, first, year, match, lexicon)
    )


def _verbalize_named_date(match: Match, lexicon: Lexicon) -> str | None:
    name, day, year = match["month"], int(match["day"]), match["year"]
    month = _get_month_numbers(lexicon).get(name.lower())
    is_month_first = match.start("month") < match.start("day")
    if month is None or not _is_valid_date(day, month, year):
        return None
    if not year:
        # These are also verbs: "5 may be late".
        if (
            lexicon.accepts_english
            and name in ("may", "march", "mar", "dec")
            and not re.search(r"\d[snrt]", match[0])
        ):
            return None
        if is_month_first and _NOT_A_DAY.match(get_right_context(match)):
            return None
    if is_month_first and not lexicon.accepts_english:
        return None
    days = _spell_day(day, match, lexicon)
    if match["last_day"]:
        if not _is_valid_date(int(match["last_day"]), month, year):
            return None
        days = lexicon.range_template.format(days, _spell_day(int(match["last_day"]), match, lexicon))
    words = _format_date(days, month, year, is_month_first, lexicon)
    return words.removeprefix("the ") if get_previous_word(match) in ("the", "a", "an") else words


def _verbalize_date(day: int, month: int, year: str, match: Match, lexicon: Lexicon) -> str | None:
    if not _is_valid_date(day, month, year):
        return None
    return _format_date(_spell_day(day, match, lexicon), month, year, lexicon.date_order != "day", lexicon)


def _is_valid_date(day: int, month: int, year: str | None) -> bool:
    try:
        datetime.date(int(year) if year and len(year) == 4 else _LEAP_YEAR, month, day)
    except ValueError:
        return False
    return True


def _spell_day(day: int, match: Match, lexicon: Lexicon) -> str:
    if endings := lexicon.ordinal_endings:
        return number_words.spell_ordinal(day, lexicon) + endings.get(get_previous_word(match), "r")
    is_ordinal = lexicon.language == "en" or (day == 1 and not lexicon.is_indic)
    return (
        number_words.spell_ordinal(day, lexicon) if is_ordinal else number_words.spell_cardinal(day, lexicon)
    )


def _format_date(day: str, month: int, year: str | None, is_month_first: bool, lexicon: Lexicon) -> str:
    template = lexicon.month_first_template if is_month_first else lexicon.day_first_template
    date = template.format(day=day, month=get_month_names(lexicon.language)[month])
    return lexicon.year_template.format(date=date, year=_spell_written_year(year, lexicon)) if year else date


def _spell_written_year(written: str, lexicon: Lexicon) -> str:
    return (
        number_words.spell_year(int(written), lexicon)
        if len(written) == 4
        else number_words.spell_zero_padded(written, lexicon)
    )


def _verbalize_year_range(match: Match, lexicon: Lexicon) -> str | None:
    first, last = match[1], match[2]
    # "1200-1500" is more likely a quantity, and "2024-03" a month.
    if last <= first[-len(last) :] or (
        len(last) == 2 and int(last) <= 12 and int(last) != int(first[2:]) + 1
    ):
        return None
    if int(first) % 50 == int(last) % 50 == 0 or precedes_plural_noun(match):
        return None
    return lexicon.range_template.format(
        _spell_written_year(first, lexicon), _spell_written_year(last, lexicon)
    )


def _verbalize_decade(match: Match, lexicon: Lexicon) -> str | None:
    prefix, apostrophe, number = match.groups()
    # A bare "30s" may be seconds.
    if number == "00" or (
        len(number) == 2 and not (prefix or apostrophe or get_previous_word(match) in _DECADE_CUES)
    ):
        return None
    return (prefix or "") + re.sub(r"y$", "ie", number_words.spell_year(int(number), lexicon)) + "s"
