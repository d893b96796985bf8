"""Phone numbers, one-time codes and other numeric identifiers, verbalized digit by digit."""

import re
from functools import cache

from gateway.text.normalise import number_words
from gateway.text.normalise.lexicon import Lexicon
from gateway.text.normalise.patterns import (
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
from gateway.text.normalise.units import MEASURE_AHEAD

_PHONE_PATTERNS = (
    r"\+[1-9]\d{0,14}+(?:[ .-]?\(\d{1,4}\)[ .-]?\d{1,10}+)?"
    r"(?:[ .\xa0-]\d{2,10}+|(?<!\d{4})[ .-]\d(?=[ .-]\d)){0,6}",
    r"(?:1[ .-])?(?:\(\d{3}\) ?|\d{3}[.-])\d{3}[ .-]\d{4}",
    r"(?:1 )?[2-9]\d\d \d{3} \d{4}",
    r"0\d(?:[ .-]\d\d){4}",
    r"(?:0\d{1,4}|\(0\d{1,4}\)|1800)(?:[ -]\d{3,8}+){1,3}",
    r"[6-9]\d{4}[ -]\d{5}",
    r"\d{4}(?:[ -]\d{4}){2,3}",
    r"[2-9]\d\d-\d\d(?!00|50)\d\d",
)
_DECIMAL_OR_GROUPED = re.compile(r"\+(?:\d+\.\d+|\d{1,3}(?:[ \xa0]\d{3}){1,2})")
_US_STATE = re.compile(r"[a-z], (?!R[SM])[A-Z]{2} \Z")  # a ZIP code follows
_YEARS = re.compile(r"(?:(?:19|20)\d\d[ -]?)+")

# The next number of 4 or more digits after one of these is a code, even several words later.
_SECRET_CUES = (
    "otp|pin|passcode|password|cvv|(?:verification|security|confirmation|login|access|one-time) code"
    "|code (?:de (?:vérification|sécurité|confirmation|connexion)|secret|à usage unique)"
)
# These apply only to the number directly after them. "Your account is 5000" is a balance, so one of
# _NUMBERED_NOUNS requires "number" before "is".
_LABEL_CUES = (
    r"code(?: postal)?|zip|pincode|id|pnr|reference|ref|extension|ext|phone|tel|référence|téléphone|tél"
    r"|telefon(?:nummer|e|o)?|teléfono|postleitzahl|código|codice"
)
_NUMBERED_NOUNS = (
    r"order|ticket|booking|invoice|account|a/c|card|tracking|confirmation|flight|mobile|commande|dossier"
    r"|vol|flug|bestellung|vuelo|pedido|volo|ordine|voo"
)
_VERB_CUES = r"dial|call|ending(?: in| with)?|(?:composez|appelez) le"
_CUE_SEPARATOR = r"(?:[ :#.=-]|\b(?:is|was|est|ist|lautet|es|è|é|le|number|numéro|no)\b){0,12}"
_QUANTITY_CUES = {"in", "since", "for", "of", "within", "after", "than", "rs", "rs.", "en", "depuis", "de"}


def build_rules(lexicon: Lexicon) -> list[Rule]:
    return [
        *((rf"{phone}{NUMBER_END}(?!{MEASURE_AHEAD})", _verbalize_phone_number) for phone in _PHONE_PATTERNS),
        (
            rf"(?P<hash>#)?(?:\d{{3,4}}[ -]\d{{3,4}}|\d{{3,20}}+){NUMBER_END}(?!{MEASURE_AHEAD})",
            _verbalize_code,
        ),
        (
            rf"(?=[A-Z-]{{0,8}}\d)[A-Z\d]{{2,12}}+(?:-[A-Z\d]{{1,12}}+){{0,3}}+{WORD_END}",
            _verbalize_mixed_code,
        ),
    ]


def _verbalize_phone_number(match: Match, lexicon: Lexicon) -> str | None:
    written = match[0]
    digit_count = sum(map(str.isdigit, written))
    if digit_count < 7 or (digit_count == 7 and (written[0] == "+" or precedes_plural_noun(match))):
        return None
    if _DECIMAL_OR_GROUPED.fullmatch(written) or _YEARS.fullmatch(written):
        return None
    if lexicon.language == "fr":
        # French phone numbers are spoken in pairs of digits.
        groups = [
            number_words.spell_zero_padded(group, lexicon)
            if len(group) == 2
            else number_words.spell_digits(group, lexicon)
            for group in re.findall(r"\d+", written)
        ]
        words = ", ".join(groups)
    else:
        words = _spell_digit_groups(written, lexicon)
    return f"{lexicon.signs['+']} {words}" if written[0] == "+" else words


def _verbalize_code(match: Match, lexicon: Lexicon) -> str | None:
    if not _is_code(match, lexicon):
        return None
    words = _spell_digit_groups(match[0], lexicon)
    if match["hash"] and get_previous_word(match).rstrip(":") not in ("number", "no.", "numéro"):
        return f"{lexicon.signs['#']} {words}"
    return words


def _verbalize_mixed_code(match: Match, lexicon: Lexicon) -> str | None:
    """Letters and digits, such as "BA2490". Without a cue they may be a name, such as "A320"."""
    label, numbered_noun, *_ = _compile_cue_patterns(lexicon)
    left_context = get_left_context(match)
    if not re.search("[A-Z]", match[0]) or not (
        label.search(left_context) or numbered_noun.search(left_context)
    ):
        return None
    return ", ".join(spell_characters(group, lexicon) for group in match[0].split("-"))


def spell_characters(written: str, lexicon: Lexicon | None) -> str:
    """Separate the letters and digits of `written`, and drop its other characters."""
    return " ".join(
        number_words.spell_digits(character, lexicon)
        if lexicon and character.isdecimal()
        else character.upper()
        for character in written
        if character.isalnum()
    )


def _is_code(match: Match, lexicon: Lexicon) -> bool:
    if precedes_plural_noun(match) and get_previous_word(match).rstrip(":") not in (
        "otp",
        "pin",
        "flight",
        "pnr",
    ):
        return False
    if len(match[0]) == 5 and _US_STATE.search(get_left_context(match)):
        return True
    label, numbered_noun, secret, secret_after = _compile_cue_patterns(lexicon)
    # Round numbers are excluded: in "order 500 more", "order" is a verb.
    if label.search(get_left_context(match)) or (
        numbered_noun.search(get_left_context(match)) and not match[0].endswith("00")
    ):
        return True
    if len(match[0].lstrip("#")) < 4 or get_previous_word(match) in _QUANTITY_CUES:
        return False
    return bool(
        match["hash"]
        or secret.search(get_left_context(match))
        or secret_after.match(get_right_context(match))
    )


def _spell_digit_groups(written: str, lexicon: Lexicon) -> str:
    return ", ".join(number_words.spell_digits(group, lexicon) for group in re.findall(r"\d+", written))


@cache
def _compile_cue_patterns(lexicon: Lexicon) -> tuple[re.Pattern[str], ...]:
    secret = rf"(?:\b(?:{_SECRET_CUES})\b|(?<!\S){build_alternation(lexicon.code_cues)})"
    patterns = (
        rf"\b(?:(?:{_SECRET_CUES}|{_LABEL_CUES}|(?:{_NUMBERED_NOUNS}) (?:number|no))\b{_CUE_SEPARATOR}"
        rf"|(?:{_VERB_CUES}) )\Z"
        r"|\b(?:card|account|number|visa|mastercard|amex|phone)\b[^.!?]{0,30}\bend(?:s|ed)? (?:in|with) \Z"
        r"|\bdigits\b[^.!?\d]{0,30}\Z|[*x•]{3} ?\Z",
        rf"\b(?:{_NUMBERED_NOUNS}) (?:(?-i:[A-Z]{{2}}) )?\Z",
        rf"{secret}(?:[^\d.!?।\n]*+|(?:(?!\. \D)[^!?।\n])* is:? )\Z",
        rf" (?:is|as|est|आपका) [^\d.!?।\n]{{0,40}}?(?:{secret}|\bcode\b)",
    )
    return tuple(re.compile(pattern, re.IGNORECASE) for pattern in patterns)
