"""Applies a request's formatting options to words, and serializes them."""

from collections import Counter
from collections.abc import Iterable
from dataclasses import replace
from itertools import groupby, pairwise
from typing import Any

from gateway.protocols.deepgram.options import ListenOptions
from gateway.streams import TranscriptSegment, Word
from gateway.text.boundaries import SENTENCE_MARKS
from gateway.text.inverse_normalization import write_numbers
from gateway.text.language import get_language_code
from gateway.text.punctuation import split_punctuation
from gateway.text.transcript import add_leading_space

_FILLER_WORDS = {"uh", "um"}  # those that Deepgram omits by default, in English

type TaggedWord = tuple[Word, str | None]  # with the code of its language


def format_words(
    segments: Iterable[TranscriptSegment], options: ListenOptions, default_language: str | None
) -> list[TaggedWord]:
    """The words keep their punctuation. `default_language` applies to a segment that reports none."""
    tagged_words: list[TaggedWord] = []
    for tag, group in groupby(segments, lambda segment: segment.language or default_language):
        language = tag and get_language_code(tag)
        words = _attach_punctuation(word for segment in group for word in segment.words)
        if language == "en" and not options.filler_words:
            words = _remove_filler_words(words)
        words = write_numbers(
            words, language or "en", all_numbers=options.numerals, entities=options.smart_format
        )
        tagged_words += [(word, language) for word in words]
    return tagged_words


def join_texts(texts: Iterable[str]) -> str:
    return "".join(add_leading_space(previous, text) for previous, text in pairwise(["", *texts]))


def build_alternative(words: list[TaggedWord], options: ListenOptions) -> dict[str, Any]:
    entries = [_build_word(word, language, options) for word, language in words]
    text_field = "punctuated_word" if options.is_punctuated else "word"
    alternative = {
        "transcript": join_texts(entry[text_field] for entry in entries),
        "confidence": round(sum(entry["confidence"] for entry in entries) / max(len(entries), 1), 4),
        "words": entries,
    }
    if options.is_multilingual and (languages := rank_languages(words)):
        alternative["languages"] = languages
    return alternative


def rank_languages(words: list[TaggedWord]) -> list[str]:
    """Return the languages by descending word count."""
    return [code for code, _ in Counter(language for _, language in words if language).most_common()]


def _build_word(word: Word, language: str | None, options: ListenOptions) -> dict[str, Any]:
    entry = {
        "word": split_punctuation(word.text)[1].lower(),
        "start": round(word.start, 3),
        "end": round(word.end, 3),
        # The field is required, and clients discard words below a threshold.
        "confidence": 1.0 if word.confidence is None else round(word.confidence, 4),
    }
    if options.is_punctuated:
        entry["punctuated_word"] = word.text
    if options.is_multilingual and language:
        entry["language"] = language
    return entry


def _attach_punctuation(words: Iterable[Word]) -> list[Word]:
    """Join a mark that the model wrote as a word, such as French "?", to the word before it."""
    attached: list[Word] = []
    for word in words:
        if split_punctuation(word.text)[1]:
            attached.append(word)
        elif attached:
            text = attached[-1].text
            attached[-1] = replace(attached[-1], text=text + add_leading_space(text, word.text))
    return attached


def _remove_filler_words(words: list[Word]) -> list[Word]:
    """A filler's capital letter moves to the next word, and its sentence mark to the previous one."""
    kept: list[Word] = []
    needs_capital = False
    for word in words:
        _, core, suffix = split_punctuation(word.text)
        if core.lower() not in _FILLER_WORDS or core.isupper():
            text = word.text[0].upper() + word.text[1:] if needs_capital else word.text
            kept.append(replace(word, text=text))
            needs_capital = False
            continue
        needs_capital |= core.istitle()
        if suffix in SENTENCE_MARKS and kept and not kept[-1].text.endswith(SENTENCE_MARKS):
            kept[-1] = replace(kept[-1], text=kept[-1].text.rstrip(",") + suffix)
    return kept
