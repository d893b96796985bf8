"""Shared by all rules: token boundaries, and bounded access to the context of a match.

A rule is tried only where a token starts, and either has a bounded lookahead or consumes what it
scanned, so the pass takes linear time.
"""

import re
from collections.abc import Callable, Iterable

from gateway.text.normalise.lexicon import Lexicon

type Match = re.Match[str]
# Returns the spoken form of a match, or None to try the next rule.
type Verbalizer = Callable[[Match, Lexicon], str | None]
type Rule = tuple[str, Verbalizer]

# `\w` lacks the vowel signs of Indic scripts. The range omits the dandas, which are punctuation.
INDIC = r"[\u0900-\u0963\u0970-\u0dff\u200c\u200d]"
ALNUM = r"[^\W\u0900-\u0dff]"
WORD_END = rf"(?!\w|{INDIC})"
# The end of a numeric expression, as opposed to the middle of "1.2.3", "5G", "7-a1f3" or "2.txt".
# Indic letters may follow, because case suffixes are written directly after the digits.
NUMBER_END = (
    rf"(?!(?<!%){ALNUM}|[$¢-¥₠-₿]|[.,:'’^*+=%]?\d|[-A-Za-z]{{1,24}}\d|[/\\@]{ALNUM}|\.[a-z]|-[A-Z]\b)"
)

_CONTEXT_CHARACTERS = 64
_PLURAL_NOUN = re.compile(
    r" (?!(?:was|has|is|as|its|this|thus|plus|sounds|seems|works|expires|starts|ends|dans|mais|puis|vous)\b)"
    r"(?:[a-zé]{2,20}[^\Wsu]s|people|men|women|children|feet)\b"
)


def build_alternation(words: Iterable[str]) -> str:
    """Order `words` longest first, so that "km" precedes "k". An empty alternation never matches."""
    return f"(?:{'|'.join(map(re.escape, sorted(words, key=len, reverse=True))) or '(?!)'})"


def get_left_context(match: Match) -> str:
    return match.string[max(0, match.start() - _CONTEXT_CHARACTERS) : match.start()]


def get_right_context(match: Match) -> str:
    return match.string[match.end() : match.end() + _CONTEXT_CHARACTERS]


def get_previous_word(match: Match, *, keeps_case: bool = False) -> str:
    """Return the word before `match`, including its punctuation. It is in lower case by default."""
    word = "".join(get_left_context(match).rsplit(maxsplit=1)[-1:])
    return word if keeps_case else word.lower()


def precedes_plural_noun(match: Match) -> bool:
    return bool(_PLURAL_NOUN.match(match.string, match.end()))
