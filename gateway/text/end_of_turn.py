"""Decides from a turn's transcript, and from a model's prediction, how long a pause ends the turn."""

from typing import Literal

from gateway.streams import PeekResult
from gateway.text.boundaries import CLOSING_MARKS, SENTENCE_MARKS
from gateway.text.transcript import strip_word

type Eagerness = Literal["low", "medium", "high"]

MIN_PAUSE_SECONDS = 0.19  # at which a turn is evaluated: six VAD windows

_SCALES: dict[Eagerness, float] = {"low": 2.0, "medium": 1.0, "high": 0.6}
# The timeouts at medium eagerness. The probability of completion interpolates between the first two.
_COMPLETE_SECONDS, _INCOMPLETE_SECONDS = 0.3, 1.0
_SINGLE_WORD_SECONDS = 0.7  # "Hi." and "Okay." often open a longer turn
_NUMBER_SECONDS = 1.25  # the VAD measures a gap of 0.8 s between quiet digits as longer
_MID_PHRASE_SECONDS = 2.0
_DEFAULT_PROBABILITY, _MIN_QUESTION_PROBABILITY = 0.7, 0.9

_FILLERS = frozenset(
    [
        "ah",
        "ahem",
        "eh",
        "er",
        "erm",
        "ha",
        "haha",
        "hm",
        "hmm",
        "huh",
        "mhm",
        "mm",
        "mmhmm",
        "mmm",
        "oh",
        "ugh",
        "uh",
        "uhhuh",
        "um",
        "äh",
        "ähm",
        "euh",
    ]
)
_FUNCTION_WORDS = frozenset(
    [
        "a",
        "an",
        "and",
        "are",
        "at",
        "because",
        "but",
        "for",
        "from",
        "in",
        "is",
        "my",
        "of",
        "or",
        "our",
        "so",
        "the",
        "to",
        "with",
        "your",
    ]
)
_NUMBER_WORDS = frozenset(
    [
        "zero",
        "one",
        "two",
        "three",
        "four",
        "five",
        "six",
        "seven",
        "eight",
        "nine",
        "ten",
        "eleven",
        "twelve",
        "thirteen",
        "fourteen",
        "fifteen",
        "sixteen",
        "seventeen",
        "eighteen",
        "nineteen",
        "twenty",
        "thirty",
        "forty",
        "fifty",
        "sixty",
        "seventy",
        "eighty",
        "ninety",
        "hundred",
        "thousand",
        "double",
        "null",
        "eins",
        "zwei",
        "zwo",
        "drei",
        "vier",
        "fünf",
        "sechs",
        "sieben",
        "acht",
        "neun",
        "cero",
        "uno",
        "dos",
        "tres",
        "cuatro",
        "cinco",
        "seis",
        "siete",
        "ocho",
        "nueve",
        "zéro",
        "un",
        "deux",
        "trois",
        "quatre",
        "cinq",
        "sept",
        "huit",
        "neuf",
        "due",
        "tre",
        "quattro",
        "cinque",
        "sei",
        "sette",
        "otto",
        "nove",
        "dois",
        "três",
        "quatro",
        "meia",
        "sete",
        "oito",
    ]
)


def has_lexical_word(text: str) -> bool:
    """Return False for the fillers that recognizers write for a cough, a laugh or a backchannel."""
    return any(word and word not in _FILLERS for word in map(strip_word, text.split()))


def get_max_turn_timeout(eagerness: Eagerness = "medium") -> float:
    return _MID_PHRASE_SECONDS * _SCALES[eagerness]


def get_turn_timeout(peek: PeekResult, eagerness: Eagerness = "medium") -> float:
    """Return the seconds of silence that end the turn. `peek` was taken at the start of the pause."""
    probability = _DEFAULT_PROBABILITY if peek.completion_probability is None else peek.completion_probability
    text = (peek.text or "").rstrip(CLOSING_MARKS)
    if is_question := text.endswith(("?", "？", "؟")):
        probability = max(probability, _MIN_QUESTION_PROBABILITY)
    seconds = _INCOMPLETE_SECONDS + probability * (_COMPLETE_SECONDS - _INCOMPLETE_SECONDS)
    if peek.text is not None and not is_question:
        seconds = max(seconds, _get_text_timeout(text))
    return seconds * _SCALES[eagerness]


def _get_text_timeout(text: str) -> float:
    words = text.split()
    last_word = strip_word(words[-1]) if words else ""
    is_punctuated = text.endswith(SENTENCE_MARKS) and not text.endswith(("...", "…"))
    if last_word in _FILLERS | _FUNCTION_WORDS:
        return _NUMBER_SECONDS if is_punctuated else _MID_PHRASE_SECONDS  # "to", "for" and "oh" may be digits
    if last_word[-1:].isdigit() or last_word in _NUMBER_WORDS or not words:
        return _NUMBER_SECONDS
    if not is_punctuated:
        return _INCOMPLETE_SECONDS
    return _SINGLE_WORD_SECONDS if len(words) == 1 and text.isascii() else 0.0
