"""Transcribes one utterance: chooses its language, checks the result, and retries the parts that failed."""

from dataclasses import dataclass, replace

from gateway.engines.base import Utterance
from gateway.engines.language_prior import (
    LanguagePrior,
    Probabilities,
    find_language_switch,
    get_top_language,
    restrict_languages,
)
from gateway.engines.speech_region import SHORT_SPEECH_SECONDS, SpeechRegion
from gateway.engines.whisper import checks
from gateway.engines.whisper.backend import Backend, Hypothesis
from gateway.engines.whisper.context import DecodingContext
from gateway.engines.whisper.vocabulary import Vocabulary
from gateway.engines.whisper.window import DecodingWindow
from gateway.engines.whisper.words import apply_respellings, group_words
from gateway.streams import Word

_LOOP_REPETITION_PENALTY = 1.3
_MAX_RETRY_COUNT = 16  # for one utterance, which bounds the cost of pathological audio
_MIN_SPLIT_SECONDS = 0.75
_LANGUAGE_CHUNK_SECONDS = 3.0
# A part without words is decoded alone if it has this many seconds of speech. If it is short and also low in
# level relative to the window's peak, it is usually noise or crosstalk from the other side of a call.
_MIN_RETRY_SECONDS, _LOW_LEVEL_PEAK_RATIO = 0.25, 0.15


@dataclass(frozen=True, slots=True)
class DecodedSpan:
    """Consecutive words from one hypothesis."""

    words: list[Word]
    language: str
    hypothesis: Hypothesis


class Transcriber:
    def __init__(
        self,
        backend: Backend,
        vocabulary: Vocabulary,
        utterance: Utterance,
        language: str | None,
        prior: LanguagePrior,
    ) -> None:
        """`language=None` detects the language, starting from `prior`."""
        self.prior = prior
        self._backend, self._vocabulary = backend, vocabulary
        self._utterance, self._options, self._language = utterance, utterance.options, language
        self._retry_count = 0

    def transcribe(
        self, speech: SpeechRegion, context: DecodingContext, committed_tokens: list[int]
    ) -> list[DecodedSpan]:
        """`committed_tokens` are those of the words already sent, which the result starts with."""
        if self._utterance.is_cancelled():
            return []
        window = DecodingWindow(self._backend, speech, context, committed_tokens)
        if self._utterance.is_cancelled():
            return []
        return (
            self._decode_window(window, self._language) if self._language else self._detect_and_decode(window)
        )

    def _detect_and_decode(self, window: DecodingWindow) -> list[DecodedSpan]:
        speech, context = window.speech, window.context
        chunks = speech.split_at_pauses(_LANGUAGE_CHUNK_SECONDS, _MIN_SPLIT_SECONDS)
        overall, *estimates = self._detect_languages(window, [speech, *chunks] if len(chunks) > 1 else chunks)
        if (
            context.language not in (None, get_top_language(overall))
            and speech.speech_seconds >= SHORT_SPEECH_SECONDS
        ):
            return self.transcribe(speech, DecodingContext(), window.committed_tokens)
        previous_prior, self.prior = self.prior, self.prior.add_evidence(overall, speech.speech_seconds)
        language = context.language or self.prior.language
        switch = find_language_switch(estimates, language)
        if switch and not window.committed_tokens and self._acquire_retry():
            return self._transcribe_halves(speech, chunks[switch].start)
        if not (spans := self._decode_window(window, language)):
            self.prior = previous_prior  # noise is no evidence of a language
        return spans

    def _detect_languages(self, window: DecodingWindow, parts: list[SpeechRegion]) -> list[Probabilities]:
        return [
            restrict_languages(estimate, self._options.languages)
            for estimate in window.detect_languages(parts)
        ]

    def _decode_window(self, window: DecodingWindow, language: str) -> list[DecodedSpan]:
        speech, options = window.speech, self._options
        tokenizer = self._vocabulary.create_tokenizer(language, translate=options.translate)
        hypothesis = window.decode(tokenizer)
        text = tokenizer.decode(hypothesis.tokens)
        if text and not window.committed_tokens and checks.is_non_speech(hypothesis, text, speech):
            return []
        if len(hypothesis.tokens) == window.max_tokens or checks.has_repetition_loop(text):
            if self._utterance.is_partial:
                return []
            margin = speech.duration / 4
            if margin > _MIN_SPLIT_SECONDS and not window.committed_tokens and self._acquire_retry():
                return self._transcribe_halves(
                    speech, speech.find_pause(speech.start + margin, speech.end - margin)
                )
            hypothesis = window.decode(tokenizer, repetition_penalty=_LOOP_REPETITION_PENALTY)
        tokens = hypothesis.tokens
        if tokens and (prompt := options.prompt_with_keywords) and prompt.strip():
            prompted = window.decode(tokenizer, prompt_tokens=self._vocabulary.encode_prompt(prompt))
            tokens = apply_respellings(
                group_words(tokenizer, tokens), group_words(tokenizer, prompted.tokens)
            )
        words, committed_count = window.align_words(tokenizer, tokens), self._count_committed_words(window)
        for word, committed_word in zip(
            words[:committed_count], self._utterance.committed_words, strict=False
        ):
            word.confidence = committed_word.confidence
        words[committed_count:] = checks.remove_hallucinated_repeats(words[committed_count:])
        return self._recover_skipped_speech(DecodedSpan(words, language, hypothesis), window)

    def _count_committed_words(self, window: DecodingWindow) -> int:
        return len(self._utterance.committed_words) if window.committed_tokens else 0

    def _recover_skipped_speech(self, span: DecodedSpan, window: DecodingWindow) -> list[DecodedSpan]:
        """Whisper can stop at the end of a sentence, or skip one when the speaker changes."""
        words, speech, committed_count = span.words, window.speech, self._count_committed_words(window)
        index = checks.find_skipped_speech(words, speech, max(committed_count - 1, 0))
        # A translation's words do not follow the audio in order.
        if index is None or self._options.translate or not self._acquire_retry():
            return self._recover_empty_parts(span, speech, window)
        earliest = words[committed_count - 1].end if committed_count else speech.start + _MIN_SPLIT_SECONDS
        if committed_count or words[index].start >= earliest:
            boundary, word_count = _find_restart_point(words[: index + 1], speech, earliest)
            head = replace(span, words=words[: max(word_count, committed_count)])
            spans = self._recover_empty_parts(head, speech.slice_span(speech.start, boundary), window)
            tail = self._transcribe_without_context(speech.slice_span(boundary, speech.end))
            # In continuous speech the boundary can be inside a word, which both sides then contain.
            # The end of `words[index]` is no evidence, because it includes the skipped speech.
            if (
                0 < len(head.words) <= index
                and tail
                and checks.is_same_spoken_word(head.words[-1], tail[0].words[0])
            ):
                tail[0] = replace(tail[0], words=tail[0].words[1:])
            return spans + [item for item in tail if item.words]
        if window.context.words:
            return self._transcribe_without_context(speech)
        # The skipped speech is at the start, where the same window would skip it again.
        end = words[index + 1].start if index + 1 < len(words) else speech.end
        earliest, latest = speech.start + _MIN_SPLIT_SECONDS, min(end, speech.end - _MIN_SPLIT_SECONDS)
        if earliest >= latest:
            return self._recover_empty_parts(span, speech, window)
        return self._transcribe_halves(speech, speech.find_pause(earliest, latest))

    def _recover_empty_parts(
        self, span: DecodedSpan, speech: SpeechRegion, window: DecodingWindow
    ) -> list[DecodedSpan]:
        """Split `span` at the joins. Beside other speech, Whisper can omit a whole short turn."""
        remaining = [_trim_word(word, speech) for word in span.words]
        parts, spans = speech.split_at_joins(), []
        has_neighbors = bool(window.context.words or window.speech.joins)
        for part in parts:
            count = sum(part is parts[-1] or (word.start + word.end) / 2 < part.end for word in remaining)
            words, remaining = remaining[:count], remaining[count:]
            is_low_level = part.peak < _LOW_LEVEL_PEAK_RATIO * window.peak
            has_speech = part.speech_seconds >= (SHORT_SPEECH_SECONDS if is_low_level else _MIN_RETRY_SECONDS)
            if words:
                spans.append(replace(span, words=words))
            elif (
                has_speech
                and has_neighbors
                and not checks.is_inside_word(part, span.words)
                and self._acquire_retry()
            ):
                recovered = self._transcribe_without_context(part)
                words = [word for item in recovered for word in item.words]
                before = spans[-1].words if spans else []
                # If a neighbor has the same words, they were only aligned with the wrong part.
                if not checks.is_duplicate_of_neighbor(words, before, remaining):
                    spans += recovered
        return spans

    def _transcribe_halves(self, speech: SpeechRegion, boundary: float) -> list[DecodedSpan]:
        halves = speech.slice_span(speech.start, boundary), speech.slice_span(boundary, speech.end)
        return [span for half in halves for span in self._transcribe_without_context(half)]

    def _transcribe_without_context(self, speech: SpeechRegion) -> list[DecodedSpan]:
        return self.transcribe(speech, DecodingContext(), []) if speech.probabilities.any() else []

    def _acquire_retry(self) -> bool:
        self._retry_count += 1
        return not self._utterance.is_partial and self._retry_count <= _MAX_RETRY_COUNT


def _find_restart_point(words: list[Word], speech: SpeechRegion, earliest: float) -> tuple[float, int]:
    """Return a pause near the skipped speech, and how many of `words` precede that pause.

    The last of `words` is aligned with the skipped speech, and may have been spoken before it or after it.
    """
    *others, last = words
    earliest = min(max(earliest, last.start - 2), last.start + 0.6, speech.end - 0.1)
    boundary = speech.find_pause(earliest, min(last.end, last.start + 0.6) + 0.6)
    if speech.slice_span(last.start, boundary).speech_seconds >= 0.2:
        return boundary, len(words)
    return boundary, sum((word.start + word.end) / 2 < boundary for word in others)


def _trim_word(word: Word, speech: SpeechRegion) -> Word:
    start, end = speech.trim_to_speech(word.start, word.end)
    return replace(word, start=start, end=end)
