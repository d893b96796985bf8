"""Words without their punctuation, and the spoken numbers among them."""

from collections.abc import Callable
from dataclasses import dataclass, replace

from text_to_num import find_numbers

from gateway.streams import Word, get_mean_confidence
from gateway.text.punctuation import split_punctuation

_MAX_PAUSE_SECONDS = 1.0  # within one number


@dataclass(slots=True)
class Token:
    """One word, or the words of one number. It implements text2num's `Token` protocol."""

    words: list[Word]
    prefix: str
    core: str  # in lower case
    suffix: str
    digits: str = ""  # of a spoken number: "25", "3.5" or "21st"
    is_number_part: bool = True  # false for a word that only looks like one
    starts_number: bool = False  # it does not continue the previous word's number

    def text(self) -> str:
        return self.core

    def nt_separated(self, previous: Token) -> bool:
        pause_seconds = self.words[0].start - previous.words[-1].end
        return (
            self.starts_number or bool(previous.suffix or self.prefix) or pause_seconds > _MAX_PAUSE_SECONDS
        )

    def not_a_number_part(self) -> bool:
        return not self.is_number_part


def split_word(word: Word) -> Token:
    prefix, core, suffix = split_punctuation(word.text)
    return Token([word], prefix, core.lower(), suffix)


def merge_numbers(
    tokens: list[Token],
    language: str,
    threshold: float,
    is_number: Callable[[list[Token]], bool] = lambda tokens: True,
) -> list[Token]:
    """Replace the tokens of each number by one with `digits`, except a lone number below `threshold`."""
    merged: list[Token] = []
    index = 0
    for number in find_numbers(tokens, language, threshold):
        if is_number(parts := tokens[number.start : number.end]):
            words = [word for part in parts for word in part.words]
            core = " ".join(part.core for part in parts)
            merged += tokens[index : number.start]
            merged.append(Token(words, parts[0].prefix, core, parts[-1].suffix, number.text))
            index = number.end
    return merged + tokens[index:]


def replace_tokens(tokens: list[Token], text: str) -> list[Word]:
    """Return the words of `text`, which share the time span and the outer punctuation of `tokens`."""
    words = [word for token in tokens for word in token.words]
    texts = text.split()
    texts[0] = tokens[0].prefix + texts[0]
    texts[-1] += tokens[-1].suffix
    start, step = words[0].start, (words[-1].end - words[0].start) / len(texts)
    has_confidence = all(word.confidence is not None for word in words)
    merged = replace(words[0], tokens=[], confidence=get_mean_confidence(words) if has_confidence else None)
    return [
        replace(merged, text=part, start=start + index * step, end=start + (index + 1) * step)
        for index, part in enumerate(texts)
    ]
