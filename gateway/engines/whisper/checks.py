"""Detects Whisper's failure modes: text for non-speech, repetition loops and skipped speech."""

import zlib
from itertools import pairwise

from gateway.engines.speech_region import MIN_WORD_SECONDS, SHORT_SPEECH_SECONDS, SpeechRegion
from gateway.engines.whisper.backend import Hypothesis
from gateway.engines.whisper.words import count_dictated_symbols, estimate_max_seconds
from gateway.streams import Word
from gateway.text.transcript import strip_word

_MAX_COMPRESSION_RATIO = 2.4
_MAX_REPEAT_WORDS = 30
_NOISE_BURST_SECONDS = 0.45
_UNUSED_NO_SPEECH_PROB = 1e-6
_LOW_LEVEL_PEAK = 0.015  # -36 dBFS


def is_non_speech(hypothesis: Hypothesis, text: str, speech: SpeechRegion) -> bool:
    """Whisper emits text for any sound. The thresholds are from the accuracy suite's tuning split."""
    logprob, no_speech_prob = hypothesis.avg_logprob, hypothesis.no_speech_prob
    if speech.speech_seconds >= SHORT_SPEECH_SECONDS:
        return no_speech_prob > 0.6 and logprob < -1
    # Crosstalk and distant voices have a low level, and yield text with a low total log-probability.
    if speech.peak < _LOW_LEVEL_PEAK and logprob * (len(hypothesis.tokens) + 1) < -4:
        return True
    if no_speech_prob > _UNUSED_NO_SPEECH_PROB:
        # The threshold on `no_speech_prob` falls with `logprob`.
        return logprob < -0.7 and no_speech_prob > 0.8 + 0.3 * logprob
    # large-v3-turbo never predicts the no-speech token. It emits "Thank you." for a burst of noise, but with
    # less confidence than when those words are spoken.
    if speech.speech_seconds < _NOISE_BURST_SECONDS:
        return logprob < (-0.1 if strip_word(text) == "thankyou" else -1)
    return logprob < -1.3


def has_repetition_loop(text: str) -> bool:
    data = text.encode()
    return len(data) > _MAX_COMPRESSION_RATIO * len(zlib.compress(data))


def remove_hallucinated_repeats(words: list[Word]) -> list[Word]:
    """Of two equal phrases in a row, remove one that is aligned with too little audio to be real."""
    kept: list[Word] = []
    for word in words:
        kept.append(word)
        keys = [strip_word(word.text) for word in kept[-2 * _MAX_REPEAT_WORDS :]]
        for length in range(1, len(keys) // 2 + 1):
            if keys[-length:] != keys[-2 * length : -length]:
                continue
            copies = kept[-2 * length : -length], kept[-length:]
            seconds = [copy[-1].end - copy[0].start for copy in copies]
            if min(seconds) < MIN_WORD_SECONDS * length:
                del kept[-2 * length :]
                kept += copies[seconds[1] > seconds[0]]
                break
    return kept


def is_inside_word(part: SpeechRegion, words: list[Word]) -> bool:
    """A number or a spelled name is one word, even if it was dictated with long pauses."""
    return any(
        count_dictated_symbols(word) > 1
        and part.slice_span(word.start, word.end).speech_seconds >= MIN_WORD_SECONDS
        for word in words
    )


def is_duplicate_of_neighbor(words: list[Word], before: list[Word], after: list[Word]) -> bool:
    keys, before_keys, after_keys = (
        [strip_word(word.text) for word in side] for side in (words, before, after)
    )
    return keys in (before_keys[-len(keys) :], after_keys[: len(keys)])


def is_same_spoken_word(first: Word, second: Word) -> bool:
    """For words of two hypotheses. A word that was spoken twice ends later the second time."""
    is_same_text = strip_word(first.text) == strip_word(second.text)
    return is_same_text and abs(second.end - first.end) < MIN_WORD_SECONDS


def find_skipped_speech(words: list[Word], speech: SpeechRegion, first_index: int) -> int | None:
    """Return the index, from `first_index` on, of a word aligned with more than its maximum duration.

    The alignment covers all the audio, so skipped speech is added to a word beside it.
    """
    starts = [speech.start, *(word.start for word in words[1:]), speech.end]
    for index, (word, span) in enumerate(zip(words, pairwise(starts), strict=False)):
        if index >= first_index and speech.slice_span(*span).speech_seconds > estimate_max_seconds(word):
            return index
    return None
