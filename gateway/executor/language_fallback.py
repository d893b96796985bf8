"""Passes speech in a language that a recognizer lacks to a second recognizer, in the same process."""

from gateway.engines.base import OfflineSttEngine, Utterance
from gateway.engines.speech_region import SHORT_SPEECH_SECONDS, SpeechRegion
from gateway.streams import TranscriptSegment, Word, get_mean_confidence
from gateway.text.language import match_language

# Language detection runs only on speech whose words are less confident than this, so that the primary
# engine's own languages rarely pay for it. The second applies to short speech, and in a known stream:
# one that has had such a language.
_MAX_CONFIDENCE, _MAX_CONFIDENCE_IN_KNOWN_STREAM = 0.9, 0.75
_MIN_CHARACTERS_PER_SECOND = 6  # of speech; fewer mean that the primary engine skipped most of it
_MIN_SPEECH_SECONDS, _MIN_SPEECH_SECONDS_IN_KNOWN_STREAM = 0.3, 0.6
_MAX_PART_SECONDS, _MIN_PART_SECONDS = 8.0, 2.0
# The total probability of the missing languages that selects the fallback, on long and on short speech.
_MIN_PROBABILITY, _MIN_SHORT_PROBABILITY = 0.6, 0.8
_COPIED_ATTRIBUTES = (
    *("capabilities", "worker_count", "expected_cost", "max_utterance_seconds", "max_batch_size"),
    *("max_batch_seconds", "min_silence_seconds", "supports_prefix", "supports_partials", "max_pack_seconds"),
    *("context_seconds", "extra_worker_count", "turn_model"),
)


class LanguageFallbackEngine(OfflineSttEngine):
    """The engines share `Utterance.stream_state`. Its "language_source" names the engine that fits."""

    def __init__(self, primary: OfflineSttEngine, fallback: OfflineSttEngine) -> None:
        self._primary, self._fallback = primary, fallback
        self._languages = primary.capabilities.languages or ()
        for name in _COPIED_ATTRIBUTES:
            setattr(self, name, getattr(primary, name))

    def transcribe(self, utterances: list[Utterance]) -> list[list[TranscriptSegment]]:
        results = [self._try_fallback_first(utterance) for utterance in utterances]
        indices = [index for index, result in enumerate(results) if result is None]
        for index, segments in zip(
            indices, self._primary.transcribe([utterances[index] for index in indices]), strict=True
        ):
            results[index] = self._review_result(utterances[index], segments)
        return [result or [] for result in results]

    def _try_fallback_first(self, utterance: Utterance) -> list[TranscriptSegment] | None:
        """Return None unless the stream is in a missing language, and this utterance still is."""
        committed, state = utterance.committed_words, utterance.stream_state
        if committed:  # an utterance stays with the engine whose words were sent
            return self._run_fallback(utterance) if committed[0].tokens else None
        if state.get("language_source") != "fallback" or _has_given_language(utterance):
            return None
        segments = self._run_fallback(utterance)
        is_primary_language = segments and all(self._has_language(segment.language) for segment in segments)
        return None if is_primary_language else segments

    def _review_result(
        self, utterance: Utterance, segments: list[TranscriptSegment]
    ) -> list[TranscriptSegment]:
        words = [word for segment in segments for word in segment.words]
        if not (utterance.committed_words or _has_given_language(utterance) or utterance.is_cancelled()):
            speech = SpeechRegion.from_utterance(utterance)
            for turn in speech.split_at_joins():
                for part in turn.split_at_pauses(_MAX_PART_SECONDS, _MIN_PART_SECONDS):
                    if self._is_missing_language(utterance, part, words):
                        return self._run_fallback(utterance)
        if utterance.options.live:
            for word in words:  # marks them as the primary engine's, if they are committed
                word.tokens = []
        return segments

    def _is_missing_language(self, utterance: Utterance, part: SpeechRegion, words: list[Word]) -> bool:
        state, is_short = utterance.stream_state, part.speech_seconds < SHORT_SPEECH_SECONDS
        is_known = state.get("language_source") == "primary"
        min_seconds = _MIN_SPEECH_SECONDS_IN_KNOWN_STREAM if is_known else _MIN_SPEECH_SECONDS
        if part.speech_seconds < min_seconds or (is_short and utterance.is_partial):
            return False
        words = [word for word in words if part.start <= (word.start + word.end) / 2 < part.end]
        is_sparse = (
            sum(len(word.text) + 1 for word in words) < _MIN_CHARACTERS_PER_SECOND * part.speech_seconds
        )
        max_confidence = _MAX_CONFIDENCE_IN_KNOWN_STREAM if is_known or is_short else _MAX_CONFIDENCE
        if is_sparse or get_mean_confidence(words) < max_confidence:
            probabilities = self._fallback.detect_languages(part.pcm)
            probability = sum(value for code, value in probabilities.items() if not self._has_language(code))
            if probability >= (_MIN_SHORT_PROBABILITY if is_short else _MIN_PROBABILITY):
                return True
        if not is_short:
            state["language_source"] = "primary"
        return False

    def _run_fallback(self, utterance: Utterance) -> list[TranscriptSegment]:
        (segments,) = self._fallback.transcribe([utterance])
        if segments:
            is_missing = not self._has_language(segments[-1].language)
            utterance.stream_state["language_source"] = "fallback" if is_missing else None
        return segments

    def _has_language(self, code: str | None) -> bool:
        return bool(code and match_language(code, self._languages))


def _has_given_language(utterance: Utterance) -> bool:
    return bool(utterance.options.language or utterance.options.languages)
