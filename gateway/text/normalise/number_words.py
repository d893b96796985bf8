"""Spells integers and digit strings as words."""

import re
import unicodedata
from functools import cache, lru_cache
from typing import TYPE_CHECKING, Literal

from gateway.text.normalise.lexicon import Lexicon

if TYPE_CHECKING:
    from unicode_rbnf import RbnfEngine

# Longer numbers have no common name, and the libraries lose precision on them.
MAX_DIGITS = 15
_LAKH = 10**5
_CRORE = 10**7

type NumberForm = Literal["cardinal", "masculine", "feminine"]  # the last two precede a noun


@lru_cache(maxsize=4096)
def spell_cardinal(number: int, lexicon: Lexicon, form: NumberForm = "cardinal") -> str:
    if lexicon.is_indic:
        return _spell_indic(number, lexicon)
    if lexicon.language == "fr" and form == "feminine":
        words = spell_cardinal(number, lexicon)
        return words + "e" if words.endswith("un") else words
    return _spell_with_rbnf(number, lexicon, form if form in lexicon.rulesets else "cardinal")


def spell_in_lakhs(number: int, lexicon: Lexicon) -> str:
    """Like `spell_cardinal`, but English also uses lakhs and crores."""
    if lexicon.language != "en" or number < _LAKH:
        return spell_cardinal(number, lexicon)
    scale_value, name = (_CRORE, "crore") if number >= _CRORE else (_LAKH, "lakh")
    count, remainder = divmod(number, scale_value)
    head = f"{spell_in_lakhs(count, lexicon)} {name}"
    return f"{head} {spell_in_lakhs(remainder, lexicon)}" if remainder else head


def spell_digits(written: str, lexicon: Lexicon) -> str:
    return " ".join(spell_cardinal(int(digit), lexicon) for digit in written)


def spell_zero_padded(written: str, lexicon: Lexicon) -> str:
    """Spell a number with its leading zeros: "05" is "zero five"."""
    remainder = written.lstrip("0")
    zeros = spell_digits(written[: len(written) - len(remainder)], lexicon)
    return f"{zeros} {spell_cardinal(int(remainder), lexicon)}".lstrip() if remainder else zeros


def spell_ordinal(number: int, lexicon: Lexicon, is_feminine: bool = False) -> str:
    if "ordinal" in lexicon.rulesets:
        return _spell_with_rbnf(number, lexicon, "feminine_ordinal" if is_feminine else "ordinal")
    if 0 < number <= len(lexicon.irregular_ordinals):
        return lexicon.irregular_ordinals[number - 1]
    match lexicon.language:
        case "fr":
            stem = re.sub(r"e$|(?<=vingt|.cent|llion|liard)s$", "", spell_cardinal(number, lexicon))
            return re.sub(r"f$", "v", re.sub(r"q$", "qu", stem)) + lexicon.ordinal_suffix
        case _:
            return attach_suffix(spell_cardinal(number, lexicon), lexicon.ordinal_suffix)


def spell_year(number: int, lexicon: Lexicon) -> str:
    if "year" in lexicon.rulesets:
        return _spell_with_rbnf(number, lexicon, "year")
    century, remainder = divmod(number, 100)
    if lexicon.language == "en" and (1010 <= number < 2000 or 2010 <= number < 2100):
        return f"{spell_cardinal(century, lexicon)} {spell_english_pair(remainder, lexicon)}"
    if lexicon.year_hundred_suffix and 1100 <= number < 2000:
        head = spell_cardinal(century, lexicon) + lexicon.year_hundred_suffix
        return f"{head} {spell_cardinal(remainder, lexicon)}" if remainder else head
    return spell_cardinal(number, lexicon)


def spell_english_pair(number: int, lexicon: Lexicon) -> str:
    """Spell the last two digits of a year or a time."""
    if number == 0:
        return "hundred"
    return ("oh " if number < 10 else "") + spell_cardinal(number, lexicon)


def attach_suffix(words: str, suffix: str) -> str:
    """Append an Indic suffix. One that starts with a vowel sign replaces the last vowel or virama."""
    if words.endswith("ம்") and suffix[0] in "ிக":
        # Tamil thousands and lakhs change their stem before a case suffix.
        words = words.removesuffix("ம்") + "த்து"
    if unicodedata.category(suffix[0]).startswith("M"):
        words = re.sub("ം$", "ത്ത", words).rstrip("்ு്ുುుి")
        # The "i" of crore stays, and takes a glide.
        words = words + {"ி": "ய", "ി": "യ", "ಿ": "ಯ"}.get(words[-1], "")
    elif suffix[0] in "వನರಕ":
        # Before these Telugu and Kannada suffixes, a final "u" becomes the inherent vowel.
        words = words.rstrip("ుి" if suffix == "వ" else "ుು")
    return words + suffix


def _spell_with_rbnf(number: int, lexicon: Lexicon, form: str) -> str:
    ruleset = f"spellout-{lexicon.rulesets[form]}"
    return _load_rbnf_engine(lexicon.locale).format_number(number, ruleset_names=[ruleset]).text


@cache
def _load_rbnf_engine(language: str) -> RbnfEngine:
    from unicode_rbnf import RbnfEngine

    return RbnfEngine.for_language(language)


def _spell_indic(number: int, lexicon: Lexicon) -> str:
    from indic_numtowords import num2words

    if lexicon.language == "kn" and (number == 83 or (number > 100 and not _is_round_hundred(number))):
        return _spell_kannada(number, lexicon)
    crores, remainder = divmod(number, _CRORE)
    if crores > 99:
        # indic-numtowords supports at most 99 crore: spell "two crore ..." and replace the count.
        tail = _spell_indic(2 * _CRORE + remainder, lexicon).removeprefix(_spell_indic(2, lexicon))
        return _spell_indic(crores, lexicon) + tail
    words = f" {' '.join(num2words(number, lang=lexicon.language).replace('\u200c', '').split())} "
    for incorrect, corrected in lexicon.corrections.items():
        words = words.replace(f" {incorrect} ", f" {corrected} ")
    return words.strip()


def _is_round_hundred(number: int) -> bool:
    return number < 1000 and number % 100 == 0


def _spell_kannada(number: int, lexicon: Lexicon) -> str:
    """indic-numtowords spells 83 as 82, drops the tens of 110, 120 ..., and inflects round thousands."""
    if number == 83:
        return _spell_indic(80, lexicon).removesuffix("ು") + "್" + _spell_indic(3, lexicon)
    for scale_value, scale, genitive_suffix in (
        (_CRORE, "crore", ""),
        (_LAKH, "lakh", "ದ"),
        (1000, "thousand", "ದ"),
    ):
        count, remainder = divmod(number, scale_value)
        if count:
            head = f"{_spell_indic(count, lexicon)} {lexicon.scales[scale]}"
            return f"{head}{genitive_suffix} {_spell_indic(remainder, lexicon)}" if remainder else head
    remainder = number % 100
    return f"{_spell_indic(number - remainder, lexicon).removesuffix('ು')} {_spell_indic(remainder, lexicon)}"
