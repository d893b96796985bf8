"""Numbers, prices, measures and their ranges, classified by context."""

import re
from dataclasses import replace

from gateway.text.normalise import number_words, numerals
from gateway.text.normalise.lexicon import Lexicon, get_currency_name, select_plural_form
from gateway.text.normalise.numerals import Numeral
from gateway.text.normalise.patterns import (
    ALNUM,
    INDIC,
    NUMBER_END,
    WORD_END,
    Match,
    Rule,
    build_alternation,
    get_left_context,
    get_previous_word,
    get_right_context,
    precedes_plural_noun,
)
from gateway.text.normalise.quantity import Quantity, verbalize_quantity
from gateway.text.normalise.units import (
    CURRENCY_CODES,
    CURRENCY_SYMBOLS,
    FRENCH_ONLY_UNITS,
    MEASURE_AHEAD,
    RATE_UNITS,
    SCALE_ABBREVIATIONS,
    SCALE_WORD,
    UNITS,
)

_YEAR_CUES = {"in", "since", "until", "till", "year", "circa", "before", "during", "©", "ad"}
# Cues that apply only to years from 1900. Without a cue a number is a cardinal: in "it costs 1999",
# "nineteen ninety-nine" would mean 19.99.
_RECENT_YEAR_CUE = re.compile(
    r"(?:\b(?:the|after|by|from|through|early|late|mid|born|spring|summer|autumn|fall|winter|fiscal|fy|q[1-4]|h[12]"
    r"|copyright|(?:as|class|end|start|half|quarter|spring|summer|autumn|fall|winter) of)[ -]"
    r"|\b(?:in|since|between) (?:\d{4},? (?:and |or )?)+|\w \()\Z",
    re.IGNORECASE,
)
# After these, "by" and "from" introduce an amount: "increased by 1950", "prices start from 1999".
_CHANGE_WORD = (
    r"(?:(?:in|de)creas|reduc|rais|ris|declin|chang|improv|divid)(?:e[dsn]?|ing)"
    r"|(?:fall|drop|grow|jump|climb|lower|exceed|differ|multipl[yi]|var[yi]|shrink)(?:p?e[dsn]|[ns]|p?ing)?"
    r"|rose|fell|grew|shr[au]nk|cut|(?:is|was|are|were|went) (?:up|down|off|short)"
)
_PRICE_LEAD_IN = r"(?:price|fare|rate|ticket)s?(?: start(?:s|ing)?)?|priced|(?:subtract|deduct)\w*(?: \S+)?"
_AMOUNT_CUE = re.compile(rf"\b(?:(?:{_CHANGE_WORD}) by|(?:{_PRICE_LEAD_IN}) from) \Z", re.IGNORECASE)
_RANGE_END_AHEAD = re.compile(r" to (\d[\d,]*\d|\d)")
_OTHER_YEAR_CUES = {
    "de": {"jahr", "jahre", "seit", "ab", "anno"},
    "es": {"en", "año", "desde"},
    "fr": {"en", "l'an", "l'année", "depuis", "dès"},
    "hi": {"सन", "सन्", "वर्ष", "साल"},
    "pt": {"em", "ano", "desde"},
}
_ERA = r"(?:BCE?|AD|CE|B\.C\.|A\.D\.)(?!\w)"
_YEAR_AHEAD = re.compile(rf" (?:{_ERA}|(?:was|is|will be|has been) (?:[a-z]+ ){{1,3}}year\b)")
_CLAUSE_START = re.compile(r"(?:\A|[.!?;\n] ?|\b(?i:but|and|because) )\Z")
_NAMED_EVENT_BEFORE = re.compile(r"\b(?:War|Battle|Act|Revolution|Treaty|Panic|Crash|Fire) of \Z")
_EVENT_AHEAD = re.compile(r" (?:was|saw|brought|began|[a-z]{3,}ed)\b")
_YEAR_SPAN = re.compile(
    r"\b(?i:from|between) ((?:1[1-9]|20)\d\d) (?:to|and|until|through) ((?:1[1-9]|20)\d\d)\b"
    rf"(?P<era> {_ERA})?(?P<noun>{MEASURE_AHEAD}| (?:people|feet|[a-z]{{3,}}[^\Wsu]s)\b)?"
)
_PRICE_WORD = re.compile(r"(?i)\b(?:price|cost|score|rating|rose|fell|increase|drop)[^.]*\Z")
_HEADING_WORDS = {"step", "day", "week", "option", "part", "phase", "level", "étape", "jour"}
_TIME_PERIODS = {
    "hour",
    "day",
    "night",
    "week",
    "month",
    "year",
    "heure",
    "jour",
    "nuit",
    "semaine",
    "mois",
    "an",
}
# A decimal after one of these, or after a name in mid-sentence, is a version or a section.
_VERSION_CUE = re.compile(
    r"(?:\b(?i:version|ver\.?|v\.?|release|build|python|java|node|ubuntu|android|ios|macos|windows|section)"
    r"|[a-z,] [A-Z][A-Za-z]*+) \Z"
)
_NEXT_WORD = re.compile(r" ([^\W\d]+)")


def build_rules(lexicon: Lexicon) -> list[Rule]:
    first, second = _build_amount_pattern("a", lexicon), _build_amount_pattern("b", lexicon)
    end = rf"(?P<plus>\+(?![\d+]))?(?:/-)?{NUMBER_END}"
    return [
        (rf"{first}(?P<dash>[-–—~]| [-–] | to ){second}{end}", _verbalize_range),
        (rf"(\d{{1,9}})€(\d\d){NUMBER_END}", _verbalize_infix_price),
        (first + end, _verbalize_amount),
    ]


def _build_amount_pattern(prefix: str, lexicon: Lexicon) -> str:
    currency = build_alternation([*CURRENCY_SYMBOLS, *CURRENCY_CODES, *lexicon.rupee_symbols])
    units = [
        *RATE_UNITS,
        *(unit for unit in UNITS if lexicon.language == "fr" or unit not in FRENCH_ONLY_UNITS),
    ]
    # A hyphen directly after a word or a number is not a minus sign.
    sign = rf"(?<![\w%°)\]+-])(?<!{INDIC})[-−–+±]" if prefix == "a" else "(?<!-)[-−+]"
    stems = [*lexicon.scale_stems, *"|".join(lexicon.scales.values()).split("|")]
    own_scale = rf"(?={INDIC}){build_alternation(stems)}{INDIC}{{0,12}}|{build_alternation(stems)}{WORD_END}"
    scale = f"{SCALE_WORD}|{own_scale}"
    # A lone letter after a space is a scale only in prices such as "5 M€" and "₹5 L".
    gap = rf"(?({prefix}_leading_currency) (?!T|\w-)| (?=\w{{1,3}} ?[€$]))"
    dot = rf"(?<=[sS]|{INDIC})\."
    # In "item 2 Rs. 500" the currency belongs to the second number.
    after_currency = rf"(?!\w|{INDIC}|(?<![€$£¢])(?:{dot})? ?\d)(?:(?<={INDIC})\.(?= ))?"
    # The period of "5 lbs. of flour" is part of the unit.
    after_unit = rf"(?!(?<!%){ALNUM}|['’]\w|(?<={INDIC}){INDIC})(?:(?<=[a-z]{{2}})\.(?= [a-z]))?"
    short_scale = rf"(?:{gap})?{build_alternation(SCALE_ABBREVIATIONS)}(?![\w'’])"
    return (
        rf"(?P<{prefix}_sign>{sign})?"
        rf"(?:(?P<{prefix}_leading_currency>{currency})(?:{dot})? ?(?P<{prefix}_inner_sign>[-−])?)?"
        rf"(?P<{prefix}_number>{numerals.build_numeral_pattern(lexicon)})"
        rf"(?P<{prefix}_scale>[ -]?(?:{scale})(?: (?:{scale}))?|{short_scale})?+"
        rf"(?: ?(?P<{prefix}_trailing_currency>\$ ?(?:US|CA)\b|{currency}){after_currency}"
        rf"|(?({prefix}_leading_currency)(?!)"
        rf"|(?P<{prefix}_gap>[ -])?(?P<{prefix}_unit>{build_alternation(units)}){after_unit}))?"
        rf"(?P<{prefix}_denominators>(?:/(?:[A-Za-zµ²³]{{1,12}}|{INDIC}{{1,16}})){{0,2}})"
    )


def _parse_quantity(match: Match, prefix: str, lexicon: Lexicon, is_euro: bool = False) -> Quantity | None:
    symbol = match[f"{prefix}_trailing_currency"] or match[f"{prefix}_leading_currency"]
    currency = _get_currency_code(symbol) if symbol else ""
    numeral = numerals.parse_numeral(match[f"{prefix}_number"], lexicon, is_euro or currency == "EUR")
    if numeral is None:
        return None
    scale, unit = (match[f"{prefix}_scale"] or "").lstrip(" -"), match[f"{prefix}_unit"] or ""
    if scale == "L" and not currency:
        scale, unit = "", "L"
    if scale in SCALE_ABBREVIATIONS and SCALE_ABBREVIATIONS[scale] not in lexicon.scales:
        return None
    # "30s" may be an age and "5l" a typo; "2.5s" is unambiguous.
    if unit in ("s", "l") and not match[f"{prefix}_gap"] and not numeral.fraction_digits:
        return None
    unit, *denominators = RATE_UNITS[unit].split("/") if unit in RATE_UNITS else (unit,)
    denominators += match[f"{prefix}_denominators"].split("/")[1:]
    if denominators and not (
        currency or unit or denominators[0] in _TIME_PERIODS or denominators[0] in UNITS
    ):
        return None
    if currency == "INR" and not numeral.is_grouped:
        numeral = replace(numeral, uses_lakhs=True)
    sign = (
        (match[f"{prefix}_sign"] or match[f"{prefix}_inner_sign"] or "").replace("−", "-").replace("–", "-")
    )
    if sign and sign not in lexicon.signs:
        return None
    return Quantity(numeral, sign, scale, currency, unit, tuple(denominators))


def _get_currency_code(symbol: str) -> str:
    if symbol in CURRENCY_CODES:
        return symbol
    if symbol.startswith("$") and symbol != "$":
        return symbol[-2:] + "D"
    return CURRENCY_SYMBOLS.get(symbol, "INR")


def _verbalize_amount(match: Match, lexicon: Lexicon) -> str | None:
    quantity = _parse_quantity(match, "a", lexicon)
    if quantity is None or _has_ambiguous_scale(quantity, match):
        return None
    if quantity == Quantity(quantity.numeral):
        words = _verbalize_bare_number(quantity.numeral, match, lexicon)
    else:
        words = verbalize_quantity(
            _drop_repeated_currency(quantity, match, lexicon), lexicon, _is_adjective(match, lexicon)
        )
    return words and _append_plus(words, match, lexicon)


def _verbalize_infix_price(match: Match, lexicon: Lexicon) -> str:
    return verbalize_quantity(Quantity(Numeral(match[1], match[2]), currency="EUR"), lexicon)


def _verbalize_range(match: Match, lexicon: Lexicon) -> str | None:
    high = _parse_quantity(match, "b", lexicon)
    low = high and _parse_quantity(match, "a", lexicon, high.currency == "EUR")
    if not (low and high):
        return None
    if not high.has_measure:
        high = replace(high, currency=low.currency)
    if not _is_range(low, high, match) or _has_ambiguous_scale(high, match):
        return None
    high = _drop_repeated_currency(high, match, lexicon)
    has_same_measure = not low.has_measure or (low.currency, low.unit) == (high.currency, high.unit)
    has_minor_units = (
        high.currency and not high.scale and (low.numeral.fraction_digits or high.numeral.fraction_digits)
    )
    if has_same_measure and not (has_minor_units or low.denominators):
        range_start = verbalize_quantity(replace(low, currency="", unit=""), lexicon)
        words = verbalize_quantity(high, lexicon, _is_adjective(match, lexicon), range_start)
    else:
        low = low if low.has_measure else replace(low, currency=high.currency)
        words = lexicon.range_template.format(
            verbalize_quantity(low, lexicon), verbalize_quantity(high, lexicon)
        )
    return _append_plus(words, match, lexicon)


def _is_range(low: Quantity, high: Quantity, match: Match) -> bool:
    dash = match["dash"]
    if dash == " to ":
        # Verbalized separately, "$5 to $10 million" would start at five dollars.
        return bool(low.currency and high.scale and not low.scale)
    if any(
        len(end.numeral.integer_digits) > 1 and end.numeral.integer_digits[0] == "0" for end in (low, high)
    ):
        return False
    if get_right_context(match).lstrip().startswith("="):
        return False
    if dash[0] == " " and get_previous_word(match).lstrip("(") in _HEADING_WORDS:
        return False
    if dash[0] == " " and (
        (low.unit and not high.unit) or (match["b_leading_currency"] and not low.currency)
    ):
        return False
    if dash == "–" or low.sign or (low.scale and low.scale != high.scale):
        return True
    # "3-1" is a score, which is verbalized like a range; "90-12" is ambiguous.
    is_score = dash == "-" and low.numeral.is_plain_integer and low.numeral.value < 10
    return is_score or low.numeral.value < high.numeral.value


def _has_ambiguous_scale(quantity: Quantity, match: Match) -> bool:
    """Without a currency, "4K", "5m" and "12B" may be a resolution, a length and a seat number."""
    if (
        quantity.currency
        or quantity.scale not in SCALE_ABBREVIATIONS
        or quantity.scale in ("bn", "mn", "cr", "Cr")
    ):
        return False
    if quantity.scale in ("k", "M"):
        return quantity.numeral.integer_digits == "401" or not (
            precedes_plural_noun(match) or quantity.numeral.fraction_digits
        )
    return not (
        quantity.scale in ("K", "B") and quantity.numeral.fraction_digits and precedes_plural_noun(match)
    )


def _drop_repeated_currency(quantity: Quantity, match: Match, lexicon: Lexicon) -> Quantity:
    """Clear `currency` if its name follows the match, as in "$5 dollars"."""
    if not quantity.currency:
        return quantity
    names = tuple(get_currency_name(lexicon, quantity.currency, is_plural) for is_plural in (False, True))
    return (
        replace(quantity, currency="") if get_right_context(match).lstrip(" ").startswith(names) else quantity
    )


def _is_adjective(match: Match, lexicon: Lexicon) -> bool:
    return (
        lexicon.language == "en"
        and get_previous_word(match) in ("a", "an")
        and bool(_NEXT_WORD.match(get_right_context(match)))
    )


def _append_plus(words: str, match: Match, lexicon: Lexicon) -> str:
    return f"{words} {lexicon.signs['+']}" if match["plus"] else words


def _verbalize_bare_number(numeral: Numeral, match: Match, lexicon: Lexicon) -> str | None:
    if (
        numeral.fraction_digits
        and "," not in match[0]
        and _VERSION_CUE.search(get_left_context(match))
        and not precedes_plural_noun(match)
    ):
        return None
    if (
        numeral.is_plain_integer
        and len(numeral.integer_digits) == 4
        and _is_year(int(numeral.integer_digits), match, lexicon)
    ):
        return number_words.spell_year(int(numeral.integer_digits), lexicon)
    if _is_identifier(numeral, match, lexicon):
        return number_words.spell_digits(numeral.integer_digits, lexicon)
    noun = _NEXT_WORD.match(get_right_context(match))
    # German nouns are capitalized.
    is_noun = noun and (noun[1][0].isupper() == (lexicon.language == "de") or lexicon.language == "fr")
    form = numerals.select_form(noun[1] if noun and is_noun else "", lexicon)
    return numerals.verbalize_numeral(numeral, lexicon, form)


def _is_year(number: int, match: Match, lexicon: Lexicon) -> bool:
    if not 1001 <= number < 2100:
        return False
    cue, right_context = get_previous_word(match), get_right_context(match)
    if cue in _OTHER_YEAR_CUES.get(lexicon.language, ()):
        return True
    if lexicon.language == "de":
        return not re.match(r" [A-ZÄÖÜ]", right_context)
    if lexicon.language != "en":
        # A count agrees with its noun in gender, and a year does not.
        return number >= 1800 and not precedes_plural_noun(match)
    if _YEAR_AHEAD.match(right_context) or _is_in_year_span(match):
        return True
    if _NAMED_EVENT_BEFORE.search(get_left_context(match)) and not precedes_plural_noun(match):
        return True
    if number % 100 and _CLAUSE_START.search(get_left_context(match)) and _EVENT_AHEAD.match(right_context):
        return True
    if lexicon.is_month_name(cue):
        return True
    is_cued = cue in _YEAR_CUES or (number >= 1900 and _RECENT_YEAR_CUE.search(get_left_context(match)))
    return bool(is_cued) and not (precedes_plural_noun(match) or _is_amount(number, match))


def _is_amount(number: int, match: Match) -> bool:
    """Return True for the size of a change, and for the start of a range that does not count years."""
    left_context = get_left_context(match)
    if _AMOUNT_CUE.search(left_context):
        return True
    range_end = _RANGE_END_AHEAD.match(match.string, match.end())
    if not range_end or get_previous_word(match) != "from":
        return False
    digits = range_end[1]
    is_later_year = digits.isdigit() and (
        len(digits) == 2 or (len(digits) == 4 and number < int(digits) <= 2100)
    )
    return not is_later_year or precedes_plural_noun(range_end) or bool(_PRICE_WORD.search(left_context))


def _is_in_year_span(match: Match) -> bool:
    """Return True for either end of "from 1493 to 1520", unless both are round or a noun follows."""
    left_context = get_left_context(match)
    for span in _YEAR_SPAN.finditer(left_context + match[0] + get_right_context(match)):
        if span.start() < len(left_context) < span.end():
            is_round = int(span[1]) % 50 == int(span[2]) % 50 == 0
            is_price = _PRICE_WORD.search(left_context[: span.start()])
            return bool(span["era"]) or not (is_round or is_price or span["noun"])
    return False


def _is_identifier(numeral: Numeral, match: Match, lexicon: Lexicon) -> bool:
    """An ungrouped number of over 6 digits is an identifier, unless it is round or precedes a noun."""
    digit_count = len(numeral.integer_digits)
    if (
        not numeral.is_plain_integer
        or digit_count <= 6
        or (digit_count < 10 and numeral.integer_digits.endswith("0000"))
    ):
        return False
    currency_names = tuple(select_plural_form(names, is_plural=True) for names in lexicon.currencies.values())
    return not (
        precedes_plural_noun(match) or get_right_context(match).lstrip(" ").startswith(currency_names)
    )
