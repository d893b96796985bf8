"""The heuristics that validate a hypothesis, on values recorded from real models."""

import numpy as np
import pytest

from gateway.engines.language_prior import LanguagePrior, find_language_switch
from gateway.engines.speech_region import SpeechRegion
from gateway.engines.whisper import checks
from gateway.engines.whisper.backend import SAMPLE_RATE, Hypothesis
from gateway.engines.whisper.context import DecodingContext
from gateway.engines.whisper.words import apply_respellings
from gateway.streams import Word


def create_speech(speech_seconds, peak=0.3):
    probabilities = np.repeat([0.0, 0.9, 0.0], [20, round(50 * speech_seconds), 10])
    return SpeechRegion(np.full(320 * len(probabilities), peak, np.float32), probabilities, 0.0, ())


def create_words(text, durations=None):
    """Each word's one token is the word itself."""
    durations = durations or [0.3] * len(text.split())
    ends = np.cumsum(durations).tolist()
    return [
        Word(f" {word}", end - duration, end, [word])
        for word, duration, end in zip(text.split(), durations, ends, strict=True)
    ]


@pytest.mark.parametrize(
    ("text", "token_count", "logprob", "no_speech_prob", "speech_seconds", "peak", "expected"),
    [
        ("Shhh!", 2, -1.76, 0.65, 0.06, 0.66, True),
        ("Three.", 2, -1.23, 0.21, 0.36, 0.33, False),
        ("That's your fair play.", 6, -0.69, 0.13, 0.86, 0.013, True),
        ("Seven.", 2, -1.26, 0.27, 0.4, 0.012, False),
        ("A confident sentence over music.", 7, -0.3, 0.8, 3, 0.5, False),
        # large-v3-turbo
        ("Thank you.", 3, -0.18, 1e-10, 0.1, 0.04, True),
        ("Thank you.", 3, -0.01, 1e-10, 0.16, 0.09, False),
        ("Bye.", 2, -1.08, 1e-10, 0.06, 0.66, True),
        ("4.", 2, -0.7, 1e-10, 0.22, 0.43, False),
    ],
)
def test_non_speech_is_detected_from_scores_and_level(
    text, token_count, logprob, no_speech_prob, speech_seconds, peak, expected
):
    hypothesis = Hypothesis([0] * token_count, logprob, no_speech_prob)
    assert checks.is_non_speech(hypothesis, text, create_speech(speech_seconds, peak)) == expected


@pytest.mark.parametrize(
    ("text", "durations", "expected"),
    [
        ("4 4", [0.4, 0.02], "4"),
        ("9 9 9", [0.0, 0.5, 0.0], "9"),
        ("4 4", [0.4, 0.3], "4 4"),
        ("marketing expert, marketing expert. Okay", [0.5, 0.4, 0.0, 0.0, 0.3], "marketing expert, Okay"),
    ],
)
def test_only_repeats_without_audio_are_removed(text, durations, expected):
    kept = checks.remove_hallucinated_repeats(create_words(text, durations))
    assert "".join(word.text for word in kept).strip() == expected


@pytest.mark.parametrize(
    ("text", "end", "expected"),
    [("And", 1.88, True), ("and,", 1.92, True), ("and", 2.04, False), ("an", 1.88, False)],
)
def test_a_word_on_both_sides_of_a_restart_differs_from_a_spoken_repetition(text, end, expected):
    assert checks.is_same_spoken_word(Word(" and", 1.54, 1.88), Word(text, 1.72, end)) == expected


def test_a_long_number_is_not_detected_as_skipped_speech():
    speech = create_speech(3.4)
    assert checks.find_skipped_speech(create_words("call 5550142", [0.8, 3.0]), speech, 0) is None
    assert checks.find_skipped_speech(create_words("call me", [0.8, 3.0]), speech, 0) == 1


@pytest.mark.parametrize(
    ("prompted", "expected"),
    [
        ("Ask Kathryn, then go home.", "Ask Kathryn, then go home."),
        ("then go home.", "ask Catherine then go home."),
        ("Ask Kathryn then go home. Thanks for watching!", "Ask Kathryn then go home."),
        ("", "ask Catherine then go home"),
    ],
)
def test_only_respellings_come_from_the_prompted_text(prompted, expected):
    merged = apply_respellings(create_words("ask Catherine then go home"), create_words(prompted))
    assert " ".join(merged) == expected


def test_the_language_changes_only_on_strong_evidence():
    english = LanguagePrior().add_evidence({"en": 0.98, "ar": 0.001}, 4)
    assert english.add_evidence({"en": 0.1, "ar": 0.8}, 0.9).language == "en"
    assert english.add_evidence({"en": 0.005, "ar": 0.95}, 3).language == "ar"
    weak_prior = LanguagePrior().add_evidence({"en": 0.2, "ar": 0.4}, 0.4)
    assert weak_prior.add_evidence({"en": 0.9, "ar": 0.02}, 1).language == "en"


def test_a_language_switch_is_located_at_its_boundary():
    french, english, ambiguous = ({"fr": fr, "en": en} for fr, en in ((0.9, 0.02), (0.01, 0.97), (0.2, 0.7)))
    assert find_language_switch([french, french, ambiguous, english], "fr") == 2
    assert find_language_switch([english, french, french], "fr") == 1
    assert find_language_switch([french, ambiguous, french], "fr") is None


def test_context_is_bounded_and_its_words_stay_aligned():
    context = DecodingContext()
    for index in range(1, 30):
        pcm = np.full(round(0.9 * SAMPLE_RATE), index, np.float32)
        context = context.append_speech(pcm, create_words(f"{index} {index} {index}"), "en")
        assert 0 < context.duration <= 8
        for word in context.words:
            assert context.pcm[round((word.start + word.end) / 2 * SAMPLE_RATE)] == int(word.text)
    assert len(context.append_speech(pcm, create_words("oui"), "fr").words) == 1
