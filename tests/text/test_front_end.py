"""The text front end: phrases, pauses, tags, pronunciations, languages and chunking."""

import time
import timeit
from itertools import pairwise

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from gateway.errors import BadInput
from gateway.streams import Pause, Phrase
from gateway.text.breaks import Break, split_breaks
from gateway.text.frontend import FrontEndOptions, Pronunciations, TextFrontEnd

ENGLISH_VOICE = {"voice_language": "en-US", "uses_phonemes": True}
FRAGMENTS = [
    *[
        "Hello",
        "there",
        "and",
        "because",
        "It",
        "The",
        "A",
        "I",
        "no",
        "etc",
        "Dr.",
        "St.",
        "J.",
        "No.",
        "Jr.",
        "IV",
        "Henry",
        "5",
        "1,250",
        ".50",
        "$",
        "5:30",
        "pm",
        "kg",
        "January",
    ],
    *[
        "**",
        "*",
        "_",
        "`",
        "==",
        "[",
        "](a.b)",
        "]",
        "# ",
        "- ",
        "| ",
        "$x^2$",
        "\\(",
        "\\)",
        "$$",
        "&amp;",
        "🎉",
    ],
    *[
        '<break time="',
        '1s"/>',
        "<speak>",
        "</speak>",
        "<p>",
        '<sub alias="b c">',
        "</sub>",
        "[laughs]",
        "你好。",
    ],
    *[". ", ", ", "! ", " ", " ", " ", " ", "\n", "\n\n", "\r\n", "long words " * 13, "x" * 260, "e\u0301"],
]
TEXTS = st.lists(st.sampled_from(FRAGMENTS), max_size=40).map("".join)
SEEDED = settings(derandomize=True, database=None, deadline=None, max_examples=300)


def process_pieces(*pieces, **options):
    front_end = TextFrontEnd(FrontEndOptions(**options))
    return [item for piece in pieces for item in front_end.add_text(piece)] + front_end.flush()


def list_spoken_items(text, **options):
    """Return each phrase's spoken text, with phonemes between slashes, and each pause's seconds."""
    items = process_pieces(text, **(options or ENGLISH_VOICE))
    spoken = [
        item.seconds
        if isinstance(item, Pause)
        else " ".join(f"/{word.phonemes}/" if type(word) is not str else word for word in item.spoken_words)
        for item in items
    ]
    return list(filter(None, spoken))


@pytest.mark.parametrize(
    "expected",
    [
        ["Dr. Smith paid 3.5 dollars.", "it was late!", "Was it?"],
        ['She said "stop."', "He did."],
        ["J. K. Rowling lives in the U.S. now."],
        ["He met Sam Reed Jr.", "They said no.", "No. 5 is on Elm St. in St. Louis."],
        ["Martin Luther King, Jr. met Mr. and Mrs. Lee."],
        ["We ask Dr. Who for 5 lbs. of it.", "Add 2 lbs.", "Stir."],
        ["1. Open the door.", "2. Leave."],
        ["Wir kommen am 3. Oktober.", "Es sind 3.", "Gut."],
        ["यह घर है।", "वह नहीं।"],
        ["كيف حالك؟", "بخير."],
        [
            "Well, as far as I can tell,",
            "this works, more or less, on most days.",
            "Later, a comma, like this, stays.",
        ],
        ["On January 5, 2024, we met,", "and left."],
        ["See [the guide, page one. Then](a.b) now.", "**Bold. Still bold.**", "Done."],
    ],
)
def test_text_is_split_at_sentences_and_early_clauses(expected):
    assert list_spoken_items(" ".join(expected), normalize=False) == expected


def test_unspaced_and_long_texts_are_split():
    assert list_spoken_items("你好。「再见！」好", normalize=False) == ["你好。", "「再见！」", "好"]
    assert max(map(len, list_spoken_items("x" * 5000, normalize=False))) <= 501
    assert "*" not in "".join(list_spoken_items("*" + "word " * 120 + "end*"))


@pytest.mark.parametrize(
    ("text", "word_count"),
    [
        ("When the light stops blinking, unplug the router and wait", 5),
        ("Hello there. More", 2),
        ("The parcel that you ordered is still in our warehouse because the road is closed", 11),
    ],
)
def test_first_phrase_is_emitted_at_the_first_clause(text, word_count):
    front_end = TextFrontEnd(FrontEndOptions(**ENGLISH_VOICE))
    assert (
        next(count for count, word in enumerate(text.split(), 1) if front_end.add_text(f"{word} "))
        == word_count
    )


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("Chapter One\n\nRain fell.\n\n", ["Chapter One.", 0.75, "Rain fell."]),
        ("Apples\r\nBread\r\nMilk", ["Apples.", 0.3, "Bread.", 0.3, "Milk"]),
        (
            "It was the best of times and it was the worst of times in\nLondon that year.",
            ["It was the best of times and it was the worst of times in London that year."],
        ),
        (
            "# Plan\n- Mix **5 kg, then rest**\n---\n| a | b |",
            ["Plan.", 0.3, "Mix five kilograms, then rest.", 0.3, "a, b"],
        ),
        ("One <break time='500ms'/> two<break strength=\"strong\"/>three", ["One", 0.5, "two", 0.8, "three"]),
        ('One\n<break time="99s"/>\ntwo [pause:1.5s] three', ["One.", 10, "two", 1.5, "three"]),
        (
            '<speak>\n<p>One\nmore.</p><p><prosody rate="slow">Two &amp; three</prosody></p></speak>',
            ["One more.", 0.75, "Two and three"],
        ),
        ('<say-as interpret-as="characters">ab1</say-as>', ["/ˈeɪ/ B one"]),
        ('<say-as interpret-as="digits">120</say-as>', ["one two zero"]),
        ('the <say-as interpret-as="ordinal">3</say-as>', ["the third"]),
        (
            '<say-as interpret-as="date" format="dmy">01/02/2024</say-as>',
            ["the first of February, twenty twenty-four"],
        ),
        ('The <sub alias="World Wide Web">WWW</sub>.', ["The World Wide Web."]),
        ('<phoneme ph="təˈmɑtoʊ">tomato</phoneme> [Leeds](/lˈidz/).', ["/təˈmɑtoʊ/ /lˈidz./"]),
        ("[excited] Hi [laughs] there <sigh> <|speaker:0|>", ["Hi there"]),
        ("He [the president] typed a[i] in List<String>", ["He [the president] typed a[i] in List<String>"]),
        ("Your OTP, which is new, is 4829", ["Your OTP, which is new,", "is four eight two nine"]),
        ("🎉 ...", []),
    ],
)
def test_layout_and_tags_shape_the_speech(text, expected):
    assert list_spoken_items(text) == expected


def test_an_engine_with_sound_tags_gets_them():
    assert list_spoken_items("Hi [laughs] there", language="en", keeps_sound_tags=True) == [
        "Hi [laughs] there"
    ]


def test_lexicon_matches_whole_words_and_the_longest_entry():
    entries = {
        "SQL": "sequel",
        "SQL Server": "the database",
        "nguyen": "/ŋwiən/",
        "C++": "see plus plus",
        "1984": "Orwell",
    }
    options = ENGLISH_VOICE | {"pronunciations": Pronunciations(entries)}
    assert list_spoken_items("NGUYEN's **SQL** sql MySQL non-SQL SQL Server C++ 1984", **options) == [
        "/ŋwiənz/ sequel sql MySQL non-sequel the database see plus plus Orwell"
    ]


@pytest.mark.parametrize(
    ("text", "options", "expected"),
    [
        ("Das kostet 25 Euro.", {}, "Das kostet fünfundzwanzig Euro."),
        ("Das kostet 25 Euro.", ENGLISH_VOICE, "Das kostet fünfundzwanzig Euro."),
        ("Het kost 25 euro.", {}, "Het kost 25 euro."),
        ("Costa 25 euro.", {}, "Costa 25 euro."),
        ("Это стоит 25 евро.", {}, "Это стоит 25 евро."),
        ("It costs $5.", {}, "It costs five dollars."),
        ("Los Angeles 25", ENGLISH_VOICE, "Los Angeles twenty-five"),
        ("Hello 25", {"language": "it"}, "Hello venticinque"),
        ("Hello 你好 my friend", ENGLISH_VOICE, "Hello my friend"),
    ],
)
def test_numbers_are_in_the_language_of_the_text_or_left_as_digits(text, options, expected):
    assert list_spoken_items(text, normalize=True, **options) == [expected]


def test_a_script_that_the_voice_lacks_is_refused():
    with pytest.raises(BadInput, match=r"Chinese.*English"):
        list_spoken_items("你好，世界")


def test_groups_pair_typed_and_spoken_words():
    (phrase,) = process_pieces("- **$5** for 2 kg 🎉", **ENGLISH_VOICE)
    assert [(" ".join(group.typed), " ".join(group.spoken)) for group in phrase.groups] == [
        ("-", ""),
        ("**$5**", "five dollars"),
        ("for", "for"),
        ("2 kg", "two kilograms"),
        ("🎉", ""),
    ]


@SEEDED
@given(TEXTS, st.lists(st.integers(0, 600), max_size=20), st.booleans())
def test_any_chunking_gives_the_same_output(text, cuts, normalize):
    cuts = [0, *sorted(cuts), len(text) + 600]
    options = {"language": "en", "normalize": normalize}
    expected = process_pieces(text, **options)
    assert process_pieces(*(text[start:end] for start, end in pairwise(cuts)), **options) == expected
    assert process_pieces(*text, **options) == expected


@SEEDED
@given(
    TEXTS.filter(lambda text: "<" not in text and "[laughs]" not in text)
    | st.text(st.characters(categories="LNPSZ", exclude_characters="<["))
)
def test_typed_words_are_the_whole_text(text):
    phrases = [item for item in process_pieces(text, language="en") if isinstance(item, Phrase)]
    assert "".join(word for phrase in phrases for group in phrase.groups for word in group.typed) == "".join(
        text.split()
    )


@pytest.mark.parametrize(
    "fragment", ["a", "a ", "a, ", "\n", "*a, ", "<a ", '<a b="', "[", "$x, ", "\\(, ", "A. ", "<!--", "。"]
)
def test_pathological_input_takes_linear_time(fragment):
    def measure_cpu_seconds(length):
        text = fragment * (length // len(fragment))
        return timeit.timeit(lambda: process_pieces(text, language="en"), timer=time.process_time, number=1)

    measure_cpu_seconds(100)
    assert measure_cpu_seconds(12_000) < 18 * measure_cpu_seconds(2000) + 0.01


def test_break_tags_of_frame_models_are_parsed_and_clamped():
    text = 'a<break time="0.5s"/>b<break time="0s" />c<break time="99s"/><break time="1.2.3s"/>'
    assert list(split_breaks(text)) == ["a", Break(0.5), "b", "c", Break(10), '<break time="1.2.3s"/>']
