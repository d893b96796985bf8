"""URLs and e-mail addresses."""

import re

from gateway.text.normalise import number_words
from gateway.text.normalise.lexicon import Lexicon
from gateway.text.normalise.patterns import ALNUM, Match, Rule

# Without a scheme only these suffixes denote a domain: "main.py" and "notes.md" are files.
_TOP_LEVEL_DOMAINS = "com|org|net|edu|gov|io|ai|dev|app|info|co|in|fr|uk|ca|eu|de|au|ch|ly|tv"
_DOMAIN_LABEL = r"[A-Za-z0-9][A-Za-z0-9-]{0,62}+"
_PATH_CHAR = r"[\w/?#=&%+~@:.,!;-]"
# Trailing punctuation is excluded: it belongs to the sentence.
_URL_TAIL = rf"(?:[.,!?;:]{{0,3}}+(?![.,!?;:]){_PATH_CHAR})*+"
_URL_PATTERNS = (
    rf"(?i:https?://(?=\w)|(?=www\.\w))(?P<address>{_URL_TAIL})",
    rf"(?P<address>(?:(?:{_DOMAIN_LABEL}\.){{1,5}}(?:{_TOP_LEVEL_DOMAINS})|localhost(?=:\d))(?![\w@-]|\.\w)(?:(?=/|:\d){_URL_TAIL})?)",
)
_EMAIL = (
    rf"(?:mailto:)?(?P<address>\w[\w.+%-]{{0,63}}+@{_DOMAIN_LABEL}(?:\.{_DOMAIN_LABEL}){{1,5}}+)(?!{ALNUM})"
)
_ADDRESS_PART = re.compile(r"\d+|[^\W\d_]+|.")


def build_rules(lexicon: Lexicon) -> list[Rule]:
    return [(pattern, _verbalize_address) for pattern in (_EMAIL, *_URL_PATTERNS)]


def _verbalize_address(match: Match, lexicon: Lexicon) -> str:
    return " ".join(
        _verbalize_part(part, lexicon) for part in _ADDRESS_PART.findall(match["address"].rstrip("/"))
    )


def _verbalize_part(part: str, lexicon: Lexicon) -> str:
    if part.isdecimal():
        return number_words.spell_digits(part, lexicon)
    if part.lower() == "www":
        return "W W W"
    return lexicon.address_symbols.get(part, part)
