"""Phrase boosting and the script constraint, on scripted probabilities."""

import math
from types import SimpleNamespace

import numpy as np
import pytest

from gateway.engines.parakeet.backend import JointOutput
from gateway.engines.parakeet.boosting import build_phrase_set
from gateway.engines.parakeet.decoding import Decoder, DecodeRequest
from gateway.engines.parakeet.words import build_words

TEXTS = [" Call", " Ca", " Ka", "ther", "thr", "ine", "yn", "s", " now", ".", " да", " da", " ¿", "да", ""]
BLANK = len(TEXTS) - 1
VOCABULARY = SimpleNamespace(
    texts=TEXTS, scripts=[*["LATIN"] * 9, None, "CYRILLIC", "LATIN", None, "CYRILLIC", None]
)
CHECKPOINT = SimpleNamespace(blank_token=BLANK, durations=[1], max_symbols_per_frame=10)
NAME = [{" Call": 1}, {" Ca": 0.9, " Ka": 0.1}, {"ther": 0.8, "thr": 0.2}, {"ine": 0.7, "yn": 0.3}]


class ScriptedBackend:
    """Each frame is the probability of each text."""

    zero_state = None

    def advance_predictor(self, states, tokens):
        return states

    def run_joint(self, frames, states, token_bias):
        logprobs = (
            np.array([[math.log(frame.get(text, 1e-12)) for text in TEXTS] for frame in frames]) + token_bias
        )
        tokens = np.argsort(-logprobs, 1)
        return JointOutput(np.take_along_axis(logprobs, tokens, 1), tokens, np.zeros(len(frames), int))


def decode_words(frames, *keywords, script=None):
    request = DecodeRequest(frames, script, build_phrase_set(keywords, None))
    (emissions,) = Decoder(ScriptedBackend(), CHECKPOINT, VOCABULARY).decode_batch([request])
    return build_words(emissions, VOCABULARY)


@pytest.mark.parametrize(
    ("frames", "keywords", "expected"),
    [
        (NAME, [], " Call Catherine"),
        (NAME, ["Kathryn"], " Call Kathryn"),
        ([*NAME, {"": 1}, {" now": 1}], ["KATHRYN", "other"], " Call Kathryn now"),
        (NAME, ["call kathryn"], " Call Kathryn"),
        (NAME, ["Kathryn", "Catherine"], " Call Catherine"),
        (NAME, ["Kathrynson"], " Call Catherine"),  # a prefix earns nothing
        ([*NAME, {"s": 1}], ["Kathryn"], " Call Catherines"),  # nor does a part of a word
        ([{"": 0.6, " now": 0.4}], ["now"], ""),
    ],
)
def test_boosting_changes_only_words_that_become_a_whole_phrase(frames, keywords, expected):
    assert "".join(word.text for word in decode_words(frames, *keywords)) == expected


@pytest.mark.parametrize(("script", "expected"), [(None, " да."), ("LATIN", " da."), ("CYRILLIC", " да.")])
def test_script_constraint_keeps_speech_and_punctuation(script, expected):
    (word,) = decode_words([{" да": 0.7, "": 0.2, " da": 0.1}, {".": 1}], script=script)
    assert word.text == expected


def test_a_word_does_not_mix_scripts():
    (word,) = decode_words([{" Ka": 1}, {"да": 0.9, "s": 0.1}])
    assert word.text == " Kas"


def test_a_word_has_the_times_and_lowest_probability_of_its_spoken_tokens():
    first, second = decode_words([{" ¿": 0.5}, *NAME, {".": 0.4}])
    assert (first.text, second.text) == (" ¿ Call", " Catherine.")
    assert (second.start, second.end, second.confidence) == pytest.approx((0.16, 0.4, 0.7))


def test_a_prompt_gives_its_list_items_names_and_long_words():
    phrases = build_phrase_set((), "Acme Corp, gRPC. The patient saw Dr Okonkwo about her tachycardia again")
    assert all(f" {text}" in phrases for text in ("acme corp", "grpc", "okonkwo", "tachycardia"))
    assert not any(f" {text}" in phrases for text in ("the", "patient", "again"))
    assert build_phrase_set(("", " "), " ") is None
