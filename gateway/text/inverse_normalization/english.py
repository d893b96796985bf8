"""The written forms of English numbers, amounts, dates, times and phone numbers.

The rules are patterns over one line that describes the tokens. In it, a spoken number is `#` and its digits.
Tokens are separated by a space, by `;` at a comma, and by `|` at other punctuation.
"""

import re
from bisect import bisect_left
from collections.abc import Callable
from itertools import accumulate

from gateway.streams import Word
from gateway.text.inverse_normalization.tokens import Token, merge_numbers, replace_tokens

# The function returns the written form, or None if the rule does not apply after all.
type _Rule = tuple[re.Pattern[str], Callable[[re.Match[str]], str | None]]

_DIGIT_WORDS = {"zero", "oh", "one", "two", "three", "four", "five", "six", "seven", "eight", "nine"}
_SCALES = {"trillion": 10**12, "billion": 10**9, "million": 10**6}
_SCALE_WORDS = {"hundred", "thousand", *_SCALES}
_CURRENCY_SYMBOLS = {"dollar": "$", "euro": "€", "pound": "£", "rupee": "₹"}
_VERB_MONTHS = {"march", "may"}  # they count as months only if capitalized

_END = r"(?=[ ;|])"
_MONTH = "(?:january|february|March|april|May|june|july|august|september|october|november|december)"
_DAY = r"\#(?P<day>[12]?\d|3[01])"
_ORDINAL_SUFFIX = "(?:st|nd|rd|th)"
_TWO_DIGITS = r"(?:\#[1-9]\d|\#0\d|oh \#\d)"
_YEAR = rf"(?:\#(?:1[3-9]|20) {_TWO_DIGITS}|\#[12]\d{{3}})"
_AFTER_TIME_PREPOSITION = r"(?:(?<=\bat )|(?<=\bby )|(?<=\buntil ))"
_HOUR = r"\#(?P<hour>1[0-2]|[1-9])"
_MINUTES = r"(?P<minutes>\#[0-5]\d|oh \#\d)"
_AMOUNT = r"(?P<amount>\#?\d[\d,]{0,20}(?:\.\d+)?)(?P<scale> (?:million|billion|trillion))?"
_CENTS = r"(?: (?:and )?\#?(?P<cents>\d\d?) (?:cents?|pence))"
_UNIT = "(?:dollars?|euros?|pounds?|rupees?|percent)"
_DIGIT_GROUP = rf"(?:(?:double |triple )?(?:\#\d|oh)|\#\d{{2,4}}){_END}"


def write_numbers(tokens: list[Token], *, all_numbers: bool, entities: bool) -> list[Word]:
    _mark_number_parts(tokens)
    # A scale word has no value of its own in "several hundred" or "2.5 million".
    tokens = merge_numbers(tokens, "en", 0, lambda parts: parts[0].core not in _SCALE_WORDS)
    rules = [*(_ENTITY_RULES if entities else ()), *(_NUMERAL_RULES if all_numbers else ())]
    descriptions = list(map(_describe_token, tokens))
    line, offsets = "".join(descriptions), list(accumulate(map(len, descriptions), initial=0))
    words: list[Word] = []
    index = 0
    while index < len(tokens):
        for pattern, format_match in rules:
            if (match := pattern.match(line, offsets[index])) and (text := format_match(match)):
                end = bisect_left(offsets, match.end())
                words += replace_tokens(tokens[index:end], text)
                index = end
                break
        else:
            words += tokens[index].words
            index += 1
    return words


def _mark_number_parts(tokens: list[Token]) -> None:
    cores = ["", *(token.core for token in tokens), ""]
    for index, token in enumerate(tokens):
        previous, core, following = cores[index : index + 3]
        if core == "a" and following in _SCALE_WORDS and previous not in ("half", "of") and not token.suffix:
            token.core = "one"
        # text2num would read "hundreds", "thirds" and the letter O as numbers.
        token.is_number_part = not core.endswith("s") and core != "o"
        # "eight hundred five five five" starts a phone number, and has no 805 in it.
        token.starts_number = previous == "hundred" and {core, following} <= _DIGIT_WORDS


def _describe_token(token: Token) -> str:
    separator = {"": " ", ",": ";"}.get(token.suffix, "|")
    if token.digits:
        return f"#{token.digits}{separator}"
    if token.core in _VERB_MONTHS and token.words[0].text.istitle():
        return token.core.title() + separator
    return re.sub(r"[\s#;|]", "_", "oh" if token.core == "o" else token.core) + separator


def _join_digits(text: str) -> str:
    text = re.sub(r"double \#(\d)", r"\1\1", text.replace("oh", "#0"))
    return re.sub(r"\D", "", re.sub(r"triple \#(\d)", r"\1\1\1", text))


def _format_quantity(text: str, min_grouped_value: int = 10_000) -> str:
    """Digits that the model wrote itself are kept as they are."""
    integer, point, fraction = text.removeprefix("#").partition(".")
    if not text.startswith("#") or integer.startswith("0"):
        return text.removeprefix("#")
    value = int(integer)
    for name, scale in _SCALES.items():
        if not point and value % scale == 0 and value < 1000 * scale:
            return f"{value // scale} {name}"
    return (f"{value:,}" if value >= min_grouped_value else integer) + point + fraction


def _format_money(match: re.Match[str]) -> str | None:
    amount, cents = _format_quantity(match["amount"], 1000) + (match["scale"] or ""), match["cents"]
    # Pounds may be a weight, and cents cannot be appended to "2.5" or "2 million".
    if not re.fullmatch(r"[\d,]+", amount) if cents else match["currency"] == "pound":
        return None
    return _CURRENCY_SYMBOLS[match["currency"]] + amount + (f".{cents:0>2}" if cents else "")


def _format_digit_sequence(match: re.Match[str]) -> str | None:
    """Counting, as in "one, two, three", and a list of larger numbers are not sequences."""
    groups, digits = re.findall(r"\#\d+|oh", match[0]), _join_digits(match[0])
    single_count = sum(len(group) == 2 or group.startswith("#0") for group in groups)
    if len(digits) < 3 or len(groups) < 2 or 2 * single_count <= len(groups) or set(groups) == {"oh"}:
        return None
    phone_number = re.fullmatch(r"(?:(1)?([2-9]\d\d))?([2-9]\d\d)(\d{4})", digits)
    if phone_number and " " in match[0]:
        return "-".join(filter(None, phone_number.groups()))
    return None if ";" in match[0] else digits


def _format_time(match: re.Match[str]) -> str:
    return match["hour"] + (f":{_join_digits(match['minutes'])}" if match["minutes"] else "")


def _format_date(match: re.Match[str]) -> str:
    return f"{match['month'].title()} {match['day']}, {_join_digits(match['year'])}"


def _format_number(match: re.Match[str]) -> str:
    return match[0].replace("#", "")


def _compile_rules(*rules: tuple[str, Callable[[re.Match[str]], str | None]]) -> list[_Rule]:
    return [(re.compile(f"(?:{pattern}){_END}"), format_match) for pattern, format_match in rules]


_ENTITY_RULES = _compile_rules(
    (rf"(?P<month>{_MONTH}) (?:the )?{_DAY}{_ORDINAL_SUFFIX}?[ ;](?P<year>{_YEAR})", _format_date),
    (
        rf"(?P<month>{_MONTH}) (?:the )?\#(?P<day>\d\d?{_ORDINAL_SUFFIX})",
        lambda match: f"{match['month'].title()} {match['day']}",
    ),
    (rf"{_DAY}{_ORDINAL_SUFFIX}(?= of {_MONTH}{_END})", _format_number),
    (rf"{_HOUR}(?: {_MINUTES})?(?= (?:a\.m|p\.m|pm|am(?! i{_END})|o'clock){_END})", _format_time),
    (rf"{_AFTER_TIME_PREPOSITION}{_HOUR} {_MINUTES}(?! {_UNIT}|[ ;]{_DIGIT_GROUP})", _format_time),
    (rf"(?!oh;){_DIGIT_GROUP}(?:[ ;]{_DIGIT_GROUP}){{1,40}}(?! {_UNIT})", _format_digit_sequence),
    (rf"{_DIGIT_GROUP}(?: {_DIGIT_GROUP}){{1,40}}(?! {_UNIT})", _format_digit_sequence),
    (rf"{_YEAR}(?! {_UNIT})", lambda match: _join_digits(match[0])),
    # "nineteen ninety-nine dollars" has several readings, so none is chosen.
    (r"\#\d\d? \#\d\d", _format_number),
    (
        rf"{_AMOUNT} (?P<currency>dollar|euro|pound|rupee)s?{_CENTS}?",
        _format_money,
    ),
    (
        rf"{_AMOUNT} (?:percent|per cent)",
        lambda match: f"{_format_quantity(match['amount'])}{match['scale'] or ''}%",
    ),
    (r"\#(?:\d{2,20}|\d{1,20}\.\d+)", lambda match: _format_quantity(match[0])),
    (rf"\#\d{{2,}}{_ORDINAL_SUFFIX}", _format_number),
)
_NUMERAL_RULES = _compile_rules(
    # "one" is also a pronoun, and "second" a unit.
    (r"(?<!\bno )(?<!\bthe )(?<!\bthis )(?<!\bthat )(?<!\bwhich )\#1", _format_number),
    (r"(?<!\ba )(?<!\bper )(?<!\d )\#2nd", _format_number),
    (rf"\#(?!1{_END}|2nd)[^ ;|]+", _format_number),
    (r"(?<=\d )oh(?= \#\d)", lambda match: "0"),
)
