"""punctuate, smart_format, numerals, filler_words and paragraphs, on given words."""

import time
from itertools import pairwise

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from gateway.protocols.deepgram.formatting import build_alternative, format_words
from gateway.protocols.deepgram.options import ListenOptions
from gateway.protocols.deepgram.prerecorded_response import build_paragraphs
from gateway.streams import TranscriptSegment, Word


def format_text(text, language="en", **options):
    words = [Word(word, index, index + 1, confidence=0.5) for index, word in enumerate(text.split())]
    options = ListenOptions(**options)
    return build_alternative(
        format_words([TranscriptSegment(text, 0, 0, words, language)], options, None), options
    )


@pytest.mark.parametrize(
    ("spoken", "expected"),
    [
        ("Call four one five five five five oh one two three.", "Call 415-555-0123."),
        ("It's four one five, five five five, twelve thirty-four.", "It's 415-555-1234."),
        ("one eight hundred five five five one two one two", "1-800-555-1212"),
        ("five five five double two one three", "555-2213"),
        ("oh seven seven zero zero nine zero zero one two three", "07700900123"),
        ("My PIN is four seven O nine, thanks.", "My PIN is 4709, thanks."),
        ("four two four two, four two four two", "4242, 4242"),
        ("It costs twenty-five dollars and five cents, okay?", "It costs $25.05, okay?"),
        ("a thousand two hundred euros", "€1,200"),
        ("two million dollars or one point five billion dollars", "$2 million or $1.5 billion"),
        ("We paid 25 dollars, or 5 million dollars.", "We paid $25, or $5 million."),
        ("three pounds and ten pence for twelve pounds of rice", "£3.10 for 12 pounds of rice"),
        ("nineteen ninety-nine dollars", "19 99 dollars"),
        ("(three point five percent)", "(3.5%)"),
        ("On January fifth, twenty twenty-four we met.", "On January 5, 2024 we met."),
        ("march third nineteen oh five", "march third 1905"),
        ("May the twenty-first, or the second of June", "May 21st, or the 2nd of June"),
        ("July fourth two thousand and five", "July 4, 2005"),
        ("in January twenty twenty", "in January 2020"),
        ("at three thirty p.m. or at nine oh five", "at 3:30 p.m. or at 9:05"),
        ("seven o'clock", "7 o'clock"),
        ("a hundred and five of twelve thousand", "105 of 12,000"),
        ("the nineteenth century", "the 19th century"),
        ("ten twenty thirty forty", "10 20 30 40"),
    ],
)
def test_smart_format_writes_entities(spoken, expected):
    assert format_text(spoken, smart_format=True)["transcript"] == expected


@pytest.mark.parametrize(
    "text",
    [
        "No one wants the first one, so wait a second.",
        "Oh, two or three hundreds, several thousand, half a million.",
        "one, two, three, four, five, six, seven",
        "You may first ask which one am I.",
        "oh oh oh",
        "It was $5.30, 12% of #4; call 555-0199.",
    ],
)
def test_smart_format_keeps_prose(text):
    assert format_text(text, smart_format=True)["transcript"] == text


@pytest.mark.parametrize(
    ("spoken", "language", "options", "expected"),
    [
        ("No one has two, or nine hundred.", "en", {"numerals": True}, "no one has 2 or 900"),
        (
            "Wait a second, the second is one oh five",
            "en",
            {"numerals": True},
            "wait a second the 2nd is 1 0 5",
        ),
        (
            "five five oh one, January fifth twenty twenty four",
            "en",
            {"numerals": True},
            "5 5 0 1 january 5th 20 24",
        ),
        ("two at five dollars", "en", {"numerals": True, "smart_format": True}, "2 at $5"),
        ("Un chat a vingt-deux ans ?", "fr", {"numerals": True, "punctuate": True}, "Un chat a 22 ans ?"),
        ("Um drei, nicht einundzwanzig.", "de", {"smart_format": True}, "Um drei, nicht 21."),
        ("“Don't,” he said — it's -5.5% or $3.", "en", {}, "don't he said it's -5.5% or $3"),
        ("你好， 世界。", "zh", {"smart_format": True}, "你好，世界。"),
        ("你好， 世界。", "zh", {}, "你好世界"),
        ("Um, well, uh, I think, um.", "en", {"punctuate": True}, "Well, I think."),
        ("Um, well, uh-huh.", "en", {"filler_words": True}, "um well uh-huh"),
    ],
)
def test_other_options(spoken, language, options, expected):
    assert format_text(spoken, language, **options)["transcript"] == expected


def test_entity_spans_its_spoken_words():
    words = format_text("Pay twenty five dollars.", smart_format=True)["words"]
    assert words[1] == {"word": "$25", "punctuated_word": "$25.", "start": 1, "end": 4, "confidence": 0.5}


_VOCABULARY = (
    "a oh zero one five nine twelve twenty twenty-one hundred thousand million and point second first double "
    "dollars cents percent May january of the at pm 5 1,000 # #5 | ; ( . um x ٣"
)


@settings(max_examples=300, derandomize=True, deadline=None)
@given(
    st.lists(
        st.tuples(st.sampled_from(_VOCABULARY.split()), st.sampled_from(["", "", "", ",", "."])), max_size=12
    ),
    st.booleans(),
)
def test_any_words_keep_their_order_and_other_text(parts, numerals):
    text = " ".join(map("".join, parts))
    words = format_text(text, smart_format=True, numerals=numerals)["words"]
    assert all(previous["end"] <= following["start"] for previous, following in pairwise(words))
    assert all(word["word"] for word in words)
    assert [word["word"] for word in words].count("x") == text.count("x")


@pytest.mark.parametrize(
    "phrase", ["one, ", "five ", "twenty ", "point nine nine ", "oh ", "million ", "zero "]
)
def test_time_is_linear(phrase):
    start_time = time.process_time()
    assert format_text(phrase * 3000, smart_format=True, numerals=True)["words"]
    assert time.process_time() - start_time < 2


def test_paragraphs_break_at_long_pauses_between_sentences():
    starts = {"Dr.": 0, "Lee": 1, "came.": 4, "Why?": 5, "Nobody": 8, "knows.": 9}
    result = build_paragraphs([(Word(text, start, start + 1), "en") for text, start in starts.items()])
    assert result["transcript"] == "\nDr. Lee came. Why?\n\nNobody knows."
    assert [len(paragraph["sentences"]) for paragraph in result["paragraphs"]] == [2, 1]
    assert [(item["start"], item["end"], item["num_words"]) for item in result["paragraphs"]] == [
        (0, 6, 4),
        (8, 10, 2),
    ]
