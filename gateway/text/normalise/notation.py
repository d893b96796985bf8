"""Ordinals, fractions, ratings, durations, and the operators next to numbers."""

import re
import string
import unicodedata

from gateway.text.normalise import number_words, numerals
from gateway.text.normalise.lexicon import Lexicon, get_unit_template
from gateway.text.normalise.numerals import Numeral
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
from gateway.text.normalise.quantity import Quantity, verbalize_quantity
from gateway.text.normalise.units import FRENCH_ONLY_UNITS, MEASURE_AHEAD, UNITS

_DATE_CUES = {"on", "by", "due", "until", "from", "since", "le", "du", "au"}
_LETTERED_NUMBER_CUES = {"no.", "number", "apt.", "apartment", "flat", "suite", "room", "seat", "gate"}
_NUMBER_AHEAD = r"(?= ?[-−]?[$€£₹]?\d)"


def build_rules(lexicon: Lexicon) -> list[Rule]:
    count = r"([1-9]\d{0,2}(?:,\d{3}){1,2}|[1-9]\d{0,8})"
    unit = build_alternation(UNITS.keys() - FRENCH_ONLY_UNITS)
    irregular_suffix = build_alternation({form.lstrip(string.digits) for form in lexicon.irregular_forms})
    rules: list[Rule] = [
        (
            rf"(\d\d?)-?({irregular_suffix}){WORD_END}",
            _verbalize_irregular_form,
        ),
        (
            rf"(?:(?P<integer>\d{{1,3}})(?: |(?=[¼-¾⅓-⅞])))?(?P<fraction>\d[/⁄]\d|[¼-¾⅓-⅞])"
            rf"(?: ?(?P<unit>{unit})\b)?{NUMBER_END}",
            _verbalize_fraction,
        ),
        (rf"(\d\d?[.,]\d\d?)/(5|10|20){NUMBER_END}|(\d\d?|100)/(100){NUMBER_END}", _verbalize_rating),
        (
            rf"(?:(?P<sign>#)|[nN]\.?[°º] ?)(?P<number>[1-9]\d{{0,5}}){NUMBER_END}",
            _verbalize_number_sign,
        ),
        (rf"<3{NUMBER_END}(?!{MEASURE_AHEAD})", _keep_heart_emoticon),
        (
            rf"(?<!\w)(?:<=|>=|[~≈<>≤≥]){_NUMBER_AHEAD}|(?<=[\d%] )[+=×÷*x](?= [-−]?[$€£₹]?\d)|(?<= )&(?= )",
            _verbalize_sign,
        ),
        (r"(?<= )(?:->|→)(?= )", _verbalize_sign),
        (r"(?<=\d )-(?= \d{1,20} =)", _verbalize_sign),
        (
            rf"(\d{{1,3}}(?:\.\d)?)[x×](?:/(day|week|month|year|jour|semaine|mois))?{NUMBER_END}",
            _verbalize_multiplier,
        ),
        (rf"(\d\d?)h ?([0-5]?\d)m(?:in)?{NUMBER_END}", _verbalize_duration),
    ]
    if lexicon.language == "fr":
        rules.append(
            (
                rf"([1-9]\d{{0,8}})(er|ᵉʳ|[èe]?re|ʳᵉ|nde?|i?[èe]me|e|è|ᵉ)(s?){NUMBER_END}",
                _verbalize_french_ordinal,
            )
        )
    elif lexicon.ordinal_endings:
        rules.append((r"([1-9]\d{0,2})\.(?= \w)", _verbalize_dotted_ordinal))
    elif "feminine_ordinal" in lexicon.rulesets:
        rules.append(
            (r"([1-9]\d{0,2})\.?([ºª]|°(?= (?!de |di |e |y )[a-z]{3}))(?!\w)", _verbalize_gendered_ordinal)
        )
    else:
        ordinal = rf"{count}(?i:st|nd|rd|th)"
        rules.append((rf"{ordinal}(?:[-–]{ordinal})?{NUMBER_END}", _verbalize_ordinal))
    if lexicon.language == "en":
        rules.append((rf"([1-9]\d{{0,3}})([A-Z]){WORD_END}", _verbalize_lettered_number))
        rules.append((rf"24[/x]7{NUMBER_END}", lambda match, lexicon: "twenty-four seven"))
        rules.append(
            (
                rf"((?i:top|mid|pre|post|under|over|sub)-)([1-9]\d{{0,3}}){NUMBER_END}",
                _verbalize_prefixed_number,
            )
        )
    return rules


def _verbalize_ordinal(match: Match, lexicon: Lexicon) -> str:
    bounds = [
        number_words.spell_ordinal(int(written.replace(",", "")), lexicon)
        for written in match.groups()
        if written
    ]
    return lexicon.range_template.format(*bounds) if match[2] else bounds[0]


def _verbalize_dotted_ordinal(match: Match, lexicon: Lexicon) -> str | None:
    """Only an article distinguishes "der 3. Platz" from a sentence that ends in a number."""
    ending = lexicon.ordinal_endings.get(get_previous_word(match))
    return None if ending is None else number_words.spell_ordinal(int(match[1]), lexicon) + ending


def _verbalize_gendered_ordinal(match: Match, lexicon: Lexicon) -> str:
    words = number_words.spell_ordinal(int(match[1]), lexicon, is_feminine=match[2] == "ª")
    is_shortened = lexicon.language == "es" and re.match(r" [a-z]{4}", get_right_context(match))
    return re.sub(r"(?<=primer|tercer)o\Z", "", words) if is_shortened else words


def _verbalize_french_ordinal(match: Match, lexicon: Lexicon) -> str | None:
    number, suffix, plural_suffix = int(match[1]), match[2], match[3]
    if suffix.startswith("nd"):
        return f"seco{suffix}{plural_suffix}" if number == 2 else None
    if number == 1 and suffix.endswith(("re", "ʳᵉ")):
        return "première" + plural_suffix
    return number_words.spell_ordinal(number, lexicon) + plural_suffix


def _verbalize_irregular_form(match: Match, lexicon: Lexicon) -> str | None:
    return lexicon.irregular_forms.get(match[1] + match[2])


def _verbalize_fraction(match: Match, lexicon: Lexicon) -> str | None:
    """Handle only `lexicon.fractions`: any other two numbers around a slash may be a date."""
    forms = lexicon.fractions.get(unicodedata.normalize("NFKC", match["fraction"]).replace("⁄", "/"))
    if not forms or ("/" in match["fraction"] and get_previous_word(match) in _DATE_CUES):
        return None
    words = (
        f"{number_words.spell_cardinal(int(match['integer']), lexicon)} {forms[1]}"
        if match["integer"]
        else forms[0]
    )
    if not match["unit"]:
        return words
    return get_unit_template(lexicon, UNITS[match["unit"]], bool(match["integer"])).format(words)


def _verbalize_rating(match: Match, lexicon: Lexicon) -> str | None:
    written, max_score = filter(None, match.groups())
    score = numerals.parse_numeral(written, lexicon)
    if not lexicon.rating_template or score is None:
        return None
    return lexicon.rating_template.format(
        numerals.verbalize_numeral(score, lexicon), number_words.spell_cardinal(int(max_score), lexicon)
    )


def _verbalize_number_sign(match: Match, lexicon: Lexicon) -> str:
    return f"{lexicon.signs['#']} {number_words.spell_cardinal(int(match['number']), lexicon)}"


def _verbalize_lettered_number(match: Match, lexicon: Lexicon) -> str | None:
    """Without a cue, "4K" and "12B" may be a resolution and an amount."""
    if get_previous_word(match) not in _LETTERED_NUMBER_CUES:
        return None
    return f"{number_words.spell_cardinal(int(match[1]), lexicon)} {match[2]}"


def _keep_heart_emoticon(match: Match, lexicon: Lexicon) -> str | None:
    return None if precedes_plural_noun(match) else match[0]


def _verbalize_sign(match: Match, lexicon: Lexicon) -> str | None:
    canonical_signs = {"<=": "≤", ">=": "≥", "≈": "~", "*": "×", "x": "×", "->": "→"}
    return lexicon.signs.get(canonical_signs.get(match[0], match[0]))


def _verbalize_multiplier(match: Match, lexicon: Lexicon) -> str | None:
    factor = numerals.parse_numeral(match[1], lexicon)
    # In "2x + 1" it is a variable.
    if (
        factor is None
        or "×" not in lexicon.signs
        or get_right_context(match).lstrip().startswith(tuple("+-="))
    ):
        return None
    words = f"{numerals.verbalize_numeral(factor, lexicon)} {lexicon.signs['×']}"
    return lexicon.rate_template.format(words, match[2]) if match[2] else words


def _verbalize_duration(match: Match, lexicon: Lexicon) -> str:
    parts = zip(match.groups(), ("h", "min"), strict=True)
    return " ".join(
        verbalize_quantity(Quantity(Numeral(str(int(count))), unit=unit), lexicon) for count, unit in parts
    )


def _verbalize_prefixed_number(match: Match, lexicon: Lexicon) -> str:
    number = int(match[2])
    return match[1] + (number_words.spell_year if number >= 1900 else number_words.spell_cardinal)(
        number, lexicon
    )
