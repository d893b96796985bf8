"""Times of day, alone and in ranges."""

import re

from gateway.text.normalise import number_words
from gateway.text.normalise.lexicon import Lexicon, get_unit_template
from gateway.text.normalise.numerals import Numeral
from gateway.text.normalise.patterns import (
    NUMBER_END,
    Match,
    Rule,
    get_left_context,
    get_previous_word,
    get_right_context,
)
from gateway.text.normalise.quantity import Quantity, verbalize_quantity

_RATIO_CUE = re.compile(r"(?i)\b(?:ratio|scale|odds|échelle|dilution)\b")
_DURATION_CUE = re.compile(
    r"(?i)\b(?:took|takes?|last(?:s|ed|ing)|duration|length|runtime|elapsed|record|pace|time of"
    r"|(?:his|her|my|their|lap|race|winning) time|in|for|within"
    r"|under|dauer\w*|dur[éeaó]\w*)\b(?:(?!\b(?:at|until|by|since|um|à|las|alle|às)\b)[^.!?\d]){0,24}\Z"
)
_DURATION_AHEAD = re.compile(r" (?:long|remaining|left|elapsed|later|hours?)\b")
_NEW_SENTENCE = re.compile(
    r"\s*\Z|\n| (?!(?:Mon|Tues|Wednes|Thurs|Fri|Satur|Sun)day|Eastern|Pacific|Central)"
    r"(?:[A-Z][a-z]|I\b)"
)


def build_rules(lexicon: Lexicon) -> list[Rule]:
    first, second = _build_time_pattern("a", lexicon), _build_time_pattern("b", lexicon)
    return [
        (
            rf"(\d{{1,3}}):([0-5]\d):([0-5]\d){NUMBER_END}(?! ?[AaPp]\.?[Mm]\b| UTC| GMT| Uhr)",
            _verbalize_duration,
        ),
        (rf"{first}(?:[-–]| [-–] ){second}{NUMBER_END}", _verbalize_range),
        (first + NUMBER_END, _verbalize_time),
    ]


def _build_time_pattern(prefix: str, lexicon: Lexicon) -> str:
    separators = r"[:.]| ?[hH] ?" if lexicon.has_hour_symbol else "[:.]"
    bare_hour = r" ?[hH]" if lexicon.has_hour_symbol else "(?!)"
    return (
        rf"(?P<{prefix}_hour>[01]?\d|2[0-4])"
        rf"(?:(?P<{prefix}_separator>{separators})(?P<{prefix}_minute>[0-5]\d)(?::(?P<{prefix}_second>[0-5]\d))?"
        r"(?: ?(?:min|hrs)\b)?"
        rf"|(?P<{prefix}_hour_symbol>{bare_hour}))?"
        rf"(?P<{prefix}_clock_word> Uhr\b)?(?: ?(?P<{prefix}_meridiem>[AaPp])(?:[Mm]|\. ?[Mm]\.?+))?"
    )


def verbalize_clock_time(
    hour: int, minute: int, second: int, lexicon: Lexicon, omit_clock_word: bool = False
) -> str:
    """`omit_clock_word` leaves out "o'clock", for a text that already has such a word."""
    if lexicon.language == "en" and hour == minute == second == 0:
        return "midnight"
    # German says "ein Uhr", and the Romance languages agree with their feminine word for "hour".
    hours = number_words.spell_cardinal(
        hour, lexicon, "masculine" if lexicon.language == "de" else "feminine"
    )
    minutes = number_words.spell_cardinal(
        minute, lexicon, "feminine" if lexicon.language == "fr" else "cardinal"
    )
    if lexicon.has_hour_symbol:
        hours = get_unit_template(lexicon, "duration-hour", hour > 1).format(hours)
    elif lexicon.language == "en":
        minutes = number_words.spell_english_pair(minute, lexicon)
    elif hour == 1 and not omit_clock_word:
        hours = lexicon.attributive_one or hours
    if omit_clock_word:
        words = f"{hours} {minutes}" if minute else hours
    elif minute or (lexicon.language == "en" and not 1 <= hour <= 12):
        words = lexicon.hour_minute_template.format(hour=hours, minute=minutes)
    else:
        words = lexicon.hour_template.format(hour=hours)
    if not second:
        return words
    return f"{words} {lexicon.signs['&']} {_verbalize_count(second, 's', lexicon)}"


def _verbalize_count(count: int, unit: str, lexicon: Lexicon) -> str:
    return verbalize_quantity(Quantity(Numeral(str(count)), unit=unit), lexicon)


def _verbalize_duration(match: Match, lexicon: Lexicon) -> str | None:
    """Without a cue, "1:30:00" is a time of day, unless it cannot be one."""
    counts = [int(count) for count in match.groups()]
    has_cue = _DURATION_CUE.search(get_left_context(match)) or _DURATION_AHEAD.match(get_right_context(match))
    if not (has_cue or counts[0] > 24 or (counts[0] == 0 and len(match[1]) == 1)):
        return None
    parts = zip(counts, ("h", "min", "s"), strict=True)
    words = " ".join(_verbalize_count(count, unit, lexicon) for count, unit in parts if count)
    return words or _verbalize_count(0, "s", lexicon)


def _is_time(match: Match, prefix: str) -> bool:
    """Return True if the match is unambiguously a time: "5" and "5.30" require "am" or "pm"."""
    if match[f"{prefix}_meridiem"]:
        return 1 <= int(match[f"{prefix}_hour"]) <= 12 or bool(match[f"{prefix}_minute"])
    has_unit = match[f"{prefix}_hour_symbol"] or match[f"{prefix}_clock_word"]
    return bool(has_unit) or match[f"{prefix}_separator"] not in (None, ".")


def _verbalize_time(match: Match, lexicon: Lexicon) -> str | None:
    if not _is_time(match, "a"):
        return None
    if not match["a_meridiem"] and _RATIO_CUE.search(
        get_left_context(match)[-20:] + " " + get_right_context(match)[:10]
    ):
        return None
    return _verbalize_groups(match, "a", lexicon) + _get_sentence_period(match)


def _verbalize_range(match: Match, lexicon: Lexicon) -> str | None:
    if not _is_time(match, "b"):
        return None
    return lexicon.range_template.format(
        _verbalize_groups(match, "a", lexicon), _verbalize_groups(match, "b", lexicon)
    ) + _get_sentence_period(match)


def _verbalize_groups(match: Match, prefix: str, lexicon: Lexicon) -> str:
    hour, minute, second = (int(match[f"{prefix}_{part}"] or 0) for part in ("hour", "minute", "second"))
    meridiem = (match[f"{prefix}_meridiem"] or "").upper()
    has_clock_word = get_right_context(match).lstrip(" -").startswith(tuple(lexicon.clock_stems))
    omit_clock_word = (
        has_clock_word or not _is_time(match, prefix) or (bool(meridiem) and not lexicon.day_periods)
    )
    words = verbalize_clock_time(hour, minute, second, lexicon, omit_clock_word)
    if not meridiem:
        return words
    if not lexicon.day_periods:
        return f"{words} {meridiem}M"
    if get_previous_word(match).startswith(tuple(lexicon.day_periods)):
        return words
    return f"{_get_day_period(hour % 12 + (12 if meridiem == 'P' else 0), lexicon)} {words}"


def _get_day_period(hour: int, lexicon: Lexicon) -> str:
    morning, afternoon, evening, night = lexicon.day_periods
    if not 4 <= hour < 20:
        return night
    return morning if hour < 12 else afternoon if hour < 16 else evening


def _get_sentence_period(match: Match) -> str:
    """Return "." if the last period of "p.m." also ends the sentence."""
    return "." if match[0].endswith(".") and _NEW_SENTENCE.match(get_right_context(match)) else ""
