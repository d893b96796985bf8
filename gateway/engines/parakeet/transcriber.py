"""Transcribes one utterance: checks the first hypothesis, and decodes its doubtful parts again."""

from bisect import bisect_left
from collections.abc import Generator, Iterator
from dataclasses import replace
from itertools import pairwise

import numpy as np

from gateway.audio.pcm import make_silence
from gateway.engines.base import Utterance
from gateway.engines.language_prior import LanguagePrior, restrict_languages
from gateway.engines.parakeet.backend import FRAME_SECONDS
from gateway.engines.parakeet.boosting import PhraseSet
from gateway.engines.parakeet.features import SAMPLE_RATE
from gateway.engines.parakeet.language import TextLanguageDetector
from gateway.engines.parakeet.runner import Window
from gateway.engines.parakeet.vocabulary import get_script
from gateway.engines.speech_region import SHORT_SPEECH_SECONDS, SpeechRegion
from gateway.engines.word_timestamps import group_into_segments
from gateway.streams import Pcm, TranscriptSegment, Word, get_mean_confidence
from gateway.text.boundaries import SENTENCE_MARKS
from gateway.text.transcript import strip_word

MAX_SHORT_TURN_SECONDS = 4.0  # a shorter utterance may be decoded again after the stream's earlier speech
_CONTEXT_SECONDS = 3.2
_RETRY_CONFIDENCE = 0.85  # below which a short turn is decoded with context
_MIN_CONTEXT_CONFIDENCE = 0.8  # of speech that becomes context, or evidence of the stream's language
_MIN_PLAUSIBLE_CONFIDENCE = 0.6  # below which words may be noise
_MIN_GAP_SPEECH_SECONDS, _MIN_TURN_SPEECH_SECONDS = 0.8, 0.25  # without words, that are decoded again
_MIN_SPEECH_SECONDS = 0.15  # less speech is noise, unless its words are plausible
_NOISE_PROBABILITY, _NOISE_CONFIDENCE = 0.85, 0.4  # words are noise if the VAD and the model are below both
_GAP_MARGIN_SECONDS = 0.12
_PARTIAL_OVERLAP_SECONDS = 2.0
_MAX_TIME_DRIFT_SECONDS = 0.3  # of one word between two hypotheses
_ENGLISH_LOG_ODDS = 0.75  # decides a text that is too short to identify, at the start of a stream
_CHARACTERS_PER_SECOND = 12  # weighs a text as evidence of its language

# Yields windows to decode, and receives each one's hypotheses. So the retries of a batch are batched too.
type Steps[Result] = Generator[list[Window], list[list[list[Word]]], Result]


class Transcriber:
    def __init__(
        self,
        utterance: Utterance,
        language: str | None,
        phrases: PhraseSet | None,
        detector: TextLanguageDetector,
    ) -> None:
        self._utterance, self._phrases, self._detector = utterance, phrases, detector
        self._speech = SpeechRegion.from_utterance(utterance)
        self._candidates = (language,) if language else utterance.options.languages
        self._prior: LanguagePrior = utterance.stream_state.get("text_language_prior", LanguagePrior())
        self._context: Pcm = utterance.stream_state.get("context_pcm", make_silence(0))

    def iter_steps(self) -> Steps[list[TranscriptSegment]]:
        speech = self._speech
        committed = self._utterance.committed_words
        if self._utterance.is_partial:  # earlier speech than this cannot change, so it is not decoded again
            start = committed[-1].end - _PARTIAL_OVERLAP_SECONDS if committed else 0.0
            ((words,),) = yield [self._create_window(speech.slice_span(start, speech.end))]
            if not (words or committed):  # a few syllables after a long lead-in often give no words
                onset, _ = speech.trim_to_speech(speech.start, speech.end)
                ((words,),) = yield [
                    self._create_window(speech.slice_span(onset - _GAP_MARGIN_SECONDS, speech.end))
                ]
            return group_into_segments(_splice_words(committed, words), None)
        ((words,),) = yield [self._create_window(speech)]
        can_retry = speech.duration < MAX_SHORT_TURN_SECONDS and len(self._context)
        if can_retry and get_mean_confidence(words) < _RETRY_CONFIDENCE:
            (hypotheses,) = yield [replace(self._create_window(speech), context=self._context)]
            words = _select_hypothesis(words, hypotheses)
        if _is_noise(speech, words):
            return self._create_segments(_splice_words(committed, []))
        if gaps := list(self._iter_gaps(words)):
            for hypotheses in (yield [self._create_window(gap, uses_history=False) for gap in gaps]):
                words = words + _select_hypothesis([], hypotheses)
            words.sort(key=lambda word: word.start)
        words = _splice_words(committed, words)
        segments = [
            segment for part in self._split_at_joins(words) for segment in self._create_segments(part)
        ]
        self._save_state(words)
        return segments

    def _create_window(self, speech: SpeechRegion, *, uses_history: bool = True) -> Window:
        languages = self._candidates
        if (
            uses_history
            and not languages
            and self._prior.log_odds
            and speech.speech_seconds < SHORT_SPEECH_SECONDS
        ):
            languages = (self._prior.language,)
        scripts = set(map(get_script, languages))
        script = scripts.pop() if len(scripts) == 1 else None
        return Window(speech.pcm, speech.start, self._utterance.is_cancelled, None, script, self._phrases)

    def _iter_gaps(self, words: list[Word]) -> Iterator[SpeechRegion]:
        """Yield the speech that has no words. The model can skip a sentence, or a speaker."""
        for part, part_words in zip(self._speech.split_at_joins(), self._split_at_joins(words), strict=True):
            min_seconds = _MIN_GAP_SPEECH_SECONDS if part_words else _MIN_TURN_SPEECH_SECONDS
            edges = [
                (part.start, part.start),
                *((word.start, word.end) for word in part_words),
                (part.end, part.end),
            ]
            for (_, start), (end, _) in pairwise(edges):
                if end - start >= min_seconds and part.slice_span(start, end).speech_seconds >= min_seconds:
                    # Another span gives other normalization statistics, and so another result.
                    onset, offset = part.trim_to_speech(start, end)
                    yield part.slice_span(
                        max(onset - _GAP_MARGIN_SECONDS, start), min(offset + _GAP_MARGIN_SECONDS, end)
                    )

    def _split_at_joins(self, words: list[Word]) -> list[list[Word]]:
        """Return each turn's words, with their times limited to the turn's speech."""
        spans = [turn.trim_to_speech(turn.start, turn.end) for turn in self._speech.split_at_joins()]
        parts: list[list[Word]] = [[] for _ in spans]
        for word in words:
            index = bisect_left(self._speech.joins, (word.start + word.end) / 2)
            if index and not parts[index] and _is_late_sentence_end(word, parts[index - 1], spans[index][0]):
                index -= 1
            onset, offset = spans[index]
            start = max(min(word.start, offset - FRAME_SECONDS), onset)
            parts[index].append(
                replace(word, start=start, end=min(max(word.end, start + FRAME_SECONDS), offset))
            )
        return parts

    def _create_segments(self, words: list[Word]) -> list[TranscriptSegment]:
        segments = group_into_segments(words, None)
        for segment in segments:
            segment.avg_logprob = float(
                np.mean(np.log([max(word.confidence or 0, 1e-9) for word in segment.words]))
            )
            segment.language = (
                self._candidates[0] if len(self._candidates) == 1 else self._detect_language(segment)
            )
        return segments

    def _detect_language(self, segment: TranscriptSegment) -> str:
        probabilities = restrict_languages(self._detector.detect_languages(segment.text), self._candidates)
        posterior = self._prior.add_evidence(probabilities, len(segment.text) / _CHARACTERS_PER_SECOND)
        if get_mean_confidence(segment.words) >= _MIN_CONTEXT_CONFIDENCE:
            self._prior = posterior
        scores = posterior.log_odds
        return max(scores, key=lambda code: scores[code] + _ENGLISH_LOG_ODDS * (code == "en"))

    def _save_state(self, words: list[Word]) -> None:
        state = self._utterance.stream_state
        state["text_language_prior"] = self._prior
        if get_mean_confidence(words) >= _MIN_CONTEXT_CONFIDENCE:
            context = np.concatenate([self._context, self._speech.pcm])
            state["context_pcm"] = context[-round(_CONTEXT_SECONDS * SAMPLE_RATE) :].copy()


def _is_noise(speech: SpeechRegion, words: list[Word]) -> bool:
    confidence = get_mean_confidence(words)
    if speech.speech_seconds < _MIN_SPEECH_SECONDS:
        return confidence < _MIN_PLAUSIBLE_CONFIDENCE
    return bool(words and confidence < _NOISE_CONFIDENCE and speech.probabilities.max() < _NOISE_PROBABILITY)


def _select_hypothesis(first: list[Word], retries: list[list[Word]]) -> list[Word]:
    """Return the most confident one, unless it omits most of the words of a plausible `first`."""
    is_first_plausible = get_mean_confidence(first) >= _MIN_PLAUSIBLE_CONFIDENCE
    min_length = 0.6 * _count_characters(first) if is_first_plausible else 1
    candidates = [words for words in retries if _count_characters(words) >= min_length]
    best = max([first, *candidates], key=get_mean_confidence)
    is_rejected = get_mean_confidence(best) < _MIN_PLAUSIBLE_CONFIDENCE and not (first and all(retries))
    return [] if is_rejected else best


def _is_late_sentence_end(word: Word, previous_turn: list[Word], onset: float) -> bool:
    """The model can emit a turn's last word after the join, in the silence before the next `onset`."""
    is_sentence_open = bool(previous_turn) and previous_turn[-1].text[-1].isalnum()
    return is_sentence_open and word.text.endswith(SENTENCE_MARKS) and word.start < onset - 2 * FRAME_SECONDS


def _splice_words(committed: list[Word], words: list[Word]) -> list[Word]:
    """Return `committed`, and then the words that follow the last of them."""
    if not committed:
        return words
    last = committed[-1]
    matches = [
        index
        for index, word in enumerate(words)
        if strip_word(word.text) == strip_word(last.text)
        and abs(word.start - last.start) < _MAX_TIME_DRIFT_SECONDS
    ]
    if matches:
        remaining = words[min(matches, key=lambda index: abs(words[index].start - last.start)) + 1 :]
    else:
        remaining = [word for word in words if (word.start + word.end) / 2 > last.end]
    return [replace(word, text=f" {word.text}") for word in committed] + remaining


def _count_characters(words: list[Word]) -> int:
    return sum(len(word.text) for word in words)
