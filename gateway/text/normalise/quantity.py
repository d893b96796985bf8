"""Verbalizes a number with its sign, scale, and unit or currency."""

import re
from dataclasses import dataclass, replace

from gateway.text.normalise import numerals
from gateway.text.normalise.lexicon import Lexicon, get_currency_name, get_unit_template, select_plural_form
from gateway.text.normalise.numerals import Numeral
from gateway.text.normalise.units import MINOR_UNITS, SCALE_ABBREVIATIONS, UNITS

_NOUN_NUMBER = re.compile(r"(?:illions?|illiards?|illón|illones|ilion[ei]|iliard[oi]|ilhão|ilhões)\Z")


@dataclass(frozen=True)
class Quantity:
    numeral: Numeral
    sign: str = ""
    scale: str = ""  # as written: "billion", "bn", "लाख"
    currency: str = ""
    unit: str = ""  # a key of UNITS
    denominators: tuple[str, ...] = ()  # as written after each slash

    @property
    def has_measure(self) -> bool:
        return bool(self.currency or self.unit)


def verbalize_quantity(
    quantity: Quantity, lexicon: Lexicon, is_attributive: bool = False, range_start: str = ""
) -> str:
    """`is_attributive` forces the singular ("a five dollar bill"). `range_start` is the spelled minimum."""
    numeral = quantity.numeral
    is_plural = not is_attributive and (
        bool(quantity.scale or range_start) or numerals.is_plural(numeral, lexicon)
    )
    has_minor_units = quantity.currency in MINOR_UNITS and len(numeral.fraction_digits) == 2
    if has_minor_units and not (quantity.scale or range_start):
        words = _prepend_sign(_verbalize_price(quantity, lexicon, is_attributive), quantity, lexicon)
    else:
        template = _get_measure_template(quantity, lexicon, is_plural)
        words = _prepend_sign(_verbalize_magnitude(quantity, template, lexicon), quantity, lexicon)
        words = _fill_template(
            template, lexicon.range_template.format(range_start, words) if range_start else words, lexicon
        )
    for written in quantity.denominators:
        name = (
            get_unit_template(lexicon, UNITS[written], False).format("").strip()
            if written in UNITS
            else written
        )
        words = lexicon.rate_template.format(words, name)
    return words


def _get_measure_template(quantity: Quantity, lexicon: Lexicon, is_plural: bool) -> str:
    if quantity.currency:
        return "{} " + get_currency_name(lexicon, quantity.currency, is_plural)
    return get_unit_template(lexicon, UNITS[quantity.unit], is_plural) if quantity.unit else "{}"


def _verbalize_magnitude(quantity: Quantity, template: str, lexicon: Lexicon) -> str:
    numeral, scale = quantity.numeral, quantity.scale
    if (
        lexicon.attributive_one
        and numeral.is_plain_integer
        and numeral.integer_digits == "1"
        and (scale or quantity.has_measure)
    ):
        words = lexicon.attributive_one
    else:
        noun = template.removeprefix("{} ").partition(" ")[0]
        # "Livre" is feminine only as a pound, so the lexicon cannot list it.
        form = "feminine" if noun in ("livre", "livres") else numerals.select_form(noun, lexicon)
        if scale:
            form = "feminine" if lexicon.language == "de" else "masculine"
        words = numerals.verbalize_numeral(numeral, lexicon, form if scale or noun != "{}" else "cardinal")
    # French "billion" is 10**12, so only some languages look up a scale word by its English name.
    name = SCALE_ABBREVIATIONS.get(scale) or (
        scale.lower().removesuffix("s") if lexicon.accepts_english else ""
    )
    if name in lexicon.scales:
        scale = select_plural_form(lexicon.scales[name], numerals.is_plural(numeral, lexicon))
    words = scale if words in ("un", "um") and scale in ("mille", "mil") else f"{words} {scale}".rstrip()
    # Telugu hundreds, thousands and lakhs take the oblique form before a noun.
    return re.sub("లు$", "ల", words) if quantity.has_measure else words


def _fill_template(template: str, words: str, lexicon: Lexicon) -> str:
    noun = template.removeprefix("{} ")
    is_noun = "{}" not in noun and not noun.startswith(("pour ", "por ", "percento"))
    if lexicon.scale_preposition and is_noun and _NOUN_NUMBER.search(words):
        is_elided = lexicon.language == "fr" and noun[0] in "aeiouéh"
        return f"{words} d'{noun}" if is_elided else f"{words} {lexicon.scale_preposition} {noun}"
    return template.format(words)


def _verbalize_price(quantity: Quantity, lexicon: Lexicon, is_attributive: bool) -> str:
    numeral = quantity.numeral
    major_numeral = replace(numeral, integer_digits=numeral.integer_digits or "0", fraction_digits="")
    major = verbalize_quantity(Quantity(major_numeral, currency=quantity.currency), lexicon, is_attributive)
    if numeral.fraction_digits == "00":
        return major
    minor_unit = MINOR_UNITS[quantity.currency]
    name = minor_unit if minor_unit in lexicon.currencies else "cent"
    minor = verbalize_quantity(
        Quantity(Numeral(numeral.fraction_digits.lstrip("0")), currency=name), lexicon, is_attributive
    )
    return lexicon.price_template.format(major=major, minor=minor) if major_numeral.value else minor


def _prepend_sign(words: str, quantity: Quantity, lexicon: Lexicon) -> str:
    return f"{lexicon.signs[quantity.sign]} {words}" if quantity.sign else words
