"""Verbalizes a text in one pass. At each token the first matching rule applies; other text is copied."""

import re
from collections import deque
from collections.abc import Iterable
from dataclasses import dataclass
from functools import cache

from gateway.text.normalise import (
    abbreviations,
    addresses,
    amounts,
    capitals,
    codes,
    dates,
    notation,
    roman,
    times,
)
from gateway.text.normalise.lexicon import Lexicon
from gateway.text.normalise.number_words import attach_suffix
from gateway.text.normalise.patterns import (
    ALNUM,
    INDIC,
    WORD_END,
    Match,
    Verbalizer,
    build_alternation,
    get_left_context,
)

# A token spans a whole identifier, path or version, so that no rule matches a part of one.
_TOKEN = re.compile(
    r"(?P<tag>\[[^\W\d][^\[\]\n]{0,80}\]|\[\d{1,3}\]|<\|\w{1,40}\|>"
    r"|</?[A-Za-z][\w:-]{0,30}(?: [^<>\n]{0,200}=[^<>\n=]{0,200}| )?/?>)"
    rf"|{INDIC}++"
    rf"|[$¢-¥₠-₿§#/\\@]?{ALNUM}++(?:(?:--(?=\d)|[-./\\@=^+*#]|(?<=\d)[,:'’](?=\d))[$¢-¥₠-₿]?{ALNUM}++)*+"
    r"|\S"
)
_NATIVE_DIGIT = re.compile(r"[^\D0-9]")
_NO_BREAK_SPACE = re.compile(r"(?<=\d)([\xa0\u2009\u202f])(?=\d{3})|[\xa0\u2009\u202f]")
_WORDLIKE = re.compile(rf"\w|{INDIC}|[-−$€£₹]\d")
_SENTENCE_END_BEFORE = re.compile(r"(?:\A|[\s(])([^\s(]*(?:[!?]|(?<!\.)\.))\s+\Z")
_MISSING_SPACE = re.compile(rf"(?<=\w|{INDIC})|(?<=\w[,:])")
_STARTS_WITH_NUMBER = re.compile(r"[$€£₹]?\d")


@dataclass(frozen=True, slots=True)
class Chunk:
    """A part of the output, and its span in the input."""

    start: int
    end: int
    text: str
    is_copy: bool = False


def verbalize_text(text: str, lexicon: Lexicon) -> str:
    return "".join(chunk.text for chunk in split_into_chunks(text, lexicon))


def split_into_chunks(
    text: str, lexicon: Lexicon | None, position: int = 0, overrides: Iterable[Chunk] = ()
) -> list[Chunk]:
    """Verbalize `text` from `position`; the text before it is context. `overrides` precede the rules."""
    canonical, pending_overrides = _canonicalize_characters(text), deque(overrides)
    chunks: list[Chunk] = []
    copied_end = position
    while token := _TOKEN.search(canonical, position):
        while pending_overrides and pending_overrides[0].start < token.start():
            pending_overrides.popleft()
        override = pending_overrides[0] if pending_overrides else None
        position = token.end()
        if token["tag"]:
            continue
        is_overridden = override and override.start == token.start()
        chunk = _apply_rules(token, lexicon) if lexicon and not is_overridden else None
        if not (chunk := chunk or (override if override and override.start < position else None)):
            continue
        start, end, words, gap = chunk.start, chunk.end, chunk.text, text[copied_end : chunk.start]
        if (
            chunks
            and gap.isspace()
            and "\n" not in gap
            and _are_adjacent_numbers(canonical, copied_end, start)
        ):
            gap = ", "
        elif _MISSING_SPACE.match(canonical, start) and (gap or (chunks and chunks[-1].text[-1] != " ")):
            gap += " "
        has_space = _WORDLIKE.match(canonical, end) or canonical[end - 1] == " "
        chunks += Chunk(copied_end, start, gap, True), Chunk(start, end, words + " " if has_space else words)
        copied_end = position = end
    return [*chunks, Chunk(copied_end, len(text), text[copied_end:], True)]


def _canonicalize_characters(text: str) -> str:
    """Map digits to ASCII, and unify spaces and hyphens. Every character keeps its index."""
    if text.isascii():
        return text
    text = _NATIVE_DIGIT.sub(lambda digit: str(int(digit[0])), text).replace("\u2011", "-")
    return _NO_BREAK_SPACE.sub(lambda space: "\xa0" if space[1] else " ", text)


def _apply_rules(token: Match, lexicon: Lexicon) -> Chunk | None:
    for pattern, verbalize in _compile_rules(lexicon):
        if (match := pattern.match(token.string, token.start())) and (words := verbalize(match, lexicon)):
            words, end = _consume_suffix(words, match, lexicon)
            # Capitalize the start of a sentence: sentence splitters do not split before a lower-case letter.
            if _starts_sentence(match, lexicon):
                words = words[0].upper() + words[1:]
            return Chunk(token.start(), end, words)
    return None


def _starts_sentence(match: Match, lexicon: Lexicon) -> bool:
    sentence_end = _SENTENCE_END_BEFORE.search(get_left_context(match))
    return bool(sentence_end and not abbreviations.may_continue_sentence(sentence_end[1], lexicon))


def _are_adjacent_numbers(canonical: str, end: int, start: int) -> bool:
    """Adjacent numbers need a comma: without a pause, "20 5" sounds like twenty-five."""
    return canonical[end - 1].isdigit() and bool(_STARTS_WITH_NUMBER.match(canonical, start))


def _consume_suffix(words: str, match: Match, lexicon: Lexicon) -> tuple[str, int]:
    if not lexicon.suffixes or not (
        suffix := _compile_suffix_pattern(lexicon).match(match.string, match.end())
    ):
        return words, match.end()
    return attach_suffix(words, lexicon.suffixes[suffix[1]]), suffix.end()


@cache
def _compile_suffix_pattern(lexicon: Lexicon) -> re.Pattern[str]:
    return re.compile(rf"-?({build_alternation(lexicon.suffixes)}){WORD_END}")


@cache
def _compile_rules(lexicon: Lexicon) -> list[tuple[re.Pattern[str], Verbalizer]]:
    # Ordered from the most specific patterns to the most general.
    rule_modules = (addresses, dates, times, codes, notation, amounts, roman, abbreviations, capitals)
    return [
        (re.compile(pattern), verbalize)
        for module in rule_modules
        for pattern, verbalize in module.build_rules(lexicon)
    ]
