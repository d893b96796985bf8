import numpy as np
import pytest

from gateway.engines.base import OfflineSttEngine, Utterance
from gateway.executor.language_fallback import LanguageFallbackEngine
from gateway.streams import Capabilities, StreamOptions, TranscriptSegment, Word

ENGLISH, UNCLEAR_ENGLISH, JAPANESE = 0.1, 0.2, 0.3  # the value of every sample


class FakeEngine(OfflineSttEngine):
    def __init__(self, name, languages):
        self.name, self.capabilities = name, Capabilities(16_000, languages)
        self.detection_count = 0

    def transcribe(self, utterances):
        return [[self._create_segment(utterance.pcm)] for utterance in utterances]

    def _create_segment(self, pcm):
        confidence = 0.99 if pcm[0] == ENGLISH else 0.5
        word = Word(self.name * 10, 0, len(pcm) / 16_000, [1], confidence)
        language = "ja" if pcm[0] == JAPANESE and "ja" in self.capabilities.languages else "en"
        return TranscriptSegment(self.name, word.start, word.end, [word], language)

    def detect_languages(self, pcm):
        self.detection_count += 1
        return {"ja": 0.95, "en": 0.05} if pcm[0] == JAPANESE else {"ja": 0.05, "en": 0.95}


def transcribe_turns(turns, committed_words=(), **options):
    """Each turn is its samples' value and its seconds. Return their engines, and the number of detections."""
    fallback, state = FakeEngine("fallback", ("en", "ja")), {}
    engine = LanguageFallbackEngine(FakeEngine("primary", ("en",)), fallback)
    names = []
    for value, seconds in turns:
        pcm = np.full(round(16_000 * seconds), value, np.float32)
        utterance = Utterance(pcm, seconds, StreamOptions(**options), state, list(committed_words))
        names.append(engine.transcribe([utterance])[0][0].text)
    return names, fallback.detection_count


@pytest.mark.parametrize(
    ("turns", "expected"),
    [
        ([(ENGLISH, 3), (UNCLEAR_ENGLISH, 0.5), (ENGLISH, 1)], (["primary"] * 3, 0)),
        ([(UNCLEAR_ENGLISH, 3)], (["primary"], 1)),
        ([(JAPANESE, 1), (JAPANESE, 3), (ENGLISH, 3)], (["fallback", "fallback", "primary"], 1)),
        ([(ENGLISH, 3), (JAPANESE, 1)], (["primary", "fallback"], 1)),
        ([(ENGLISH, 3), (JAPANESE, 3)], (["primary", "fallback"], 1)),
    ],
)
def test_only_doubtful_speech_is_checked_and_a_missing_language_goes_to_the_fallback(turns, expected):
    assert transcribe_turns(turns) == expected


def test_a_given_language_is_never_checked():
    assert transcribe_turns([(JAPANESE, 3)], language="en") == (["primary"], 0)


@pytest.mark.parametrize(
    ("tokens", "value", "expected"), [([], JAPANESE, "primary"), ([1], ENGLISH, "fallback")]
)
def test_an_utterance_stays_with_the_engine_that_committed_words(tokens, value, expected):
    assert transcribe_turns([(value, 3)], [Word("first", 0, 1, tokens)]) == ([expected], 0)
