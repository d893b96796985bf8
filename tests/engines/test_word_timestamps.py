"""Word splitting and estimated word timestamps."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from gateway.engines.base import Utterance
from gateway.engines.word_timestamps import attach_word_timestamps, estimate_word_timestamps, split_words
from gateway.streams import StreamOptions, WordTimestamp


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("It's $3.50, “really”.", ["It's", " $3.50,", " “really”."]),
        ("Quoi ? Non !", ["Quoi ?", " Non !"]),
        ("你好，OK世界。", ["你", "好，", "OK", "世", "界。"]),
        ("यह सही है। हाँ", ["यह", " सही", " है।", " हाँ"]),
        ("...", []),
    ],
)
def test_text_splits_into_words(text, words):
    assert split_words(text) == words


@settings(derandomize=True, database=None, deadline=None)
@given(st.text("ab1 .,?«-_'\n好。・है", max_size=30))
def test_splitting_loses_no_text(text):
    assert "".join(split_words(text)) == (text.rstrip() if any(map(str.isalnum, text)) else "")


def test_estimated_timestamps_cover_speech_and_skip_pauses():
    pcm = np.repeat(np.float32([0, 0.3, 0, 0, 0.3, 0]), 16_000)
    words = estimate_word_timestamps(["one", " two"], Utterance(pcm, 5.0, StreamOptions(), {}), 16_000)
    assert [(word.start, word.end) for word in words] == [(1, 2), (4, 5)]


@pytest.mark.parametrize("seconds", [0.2, 1, 6])
def test_attached_timestamps_span_the_audio(seconds):
    words = ["The", "children", "walked", "to", "the", "market."]

    def synthesize(_):
        yield from np.zeros((round(10 * seconds), 100), np.float32)

    timestamps = [
        event for event in attach_word_timestamps(words, synthesize, 1000) if isinstance(event, WordTimestamp)
    ]
    assert [word.text for word in timestamps] == words
    times = [time for word in timestamps for time in (word.start, word.end)]
    assert times == sorted(times)
    assert (times[0], times[-1]) == pytest.approx((0, seconds))
