"""The console's subtitles must equal the server's for the same words."""

import itertools
import json
import random
import re
import sys
from dataclasses import replace

from gateway.streams import TranscriptSegment, Word
from gateway.text import boundaries, subtitles
from gateway.text.transcript import add_leading_space
from tests.text.test_subtitles import build_result, iter_word_transcripts
from tests.text.test_wrapping import CASES, JAPANESE

VOCABULARIES = [
    [
        "the",
        "a",
        "market",
        "internationalization",
        "well,",
        "Dr.",
        "Mr.",
        "3.5",
        "<b>&{x}",
        "(aside)",
        "café",
    ],
    [*JAPANESE, "「", "本」", "iPhone", "𠮷"],
    ["วันนี้", "อากาศ", "ดี", "เรา", "ไป", "ๆ"],
    ["यह", "घर", "नहीं", "किताब", "안녕하세요", "🎉"],
]
SENTENCE_ENDS = [
    f"x{mark}{closer}" for mark in boundaries.SENTENCE_MARKS for closer in ("", *boundaries.CLOSING_MARKS)
]


def generate_words(seed):
    """Include pauses, overlaps, zero durations, missing ends and times beyond 24 hours."""
    generator = random.Random(seed)
    vocabulary, words = VOCABULARIES[seed % len(VOCABULARIES)], []
    start = generator.choice([0, 90_000])
    for _ in range(generator.randint(1, 120)):
        text = generator.choice(SENTENCE_ENDS if generator.random() < 0.03 else vocabulary)
        end = round(start + generator.choice([0, 0.08, 0.24, 0.56]), 2)
        words.append(Word(text, start, end, has_end=generator.random() < 0.9))
        start = round(start + generator.choices([0.08, 0.4, 1.2, 3], [30, 60, 2, 1])[0], 2)
    return words


def create_segment(words):
    text = ""
    for word in words:
        text += add_leading_space(text, word.text)
    return TranscriptSegment(text, words[0].start, words[-1].end, words)


def serialize_word(word):
    return {"text": word.text, "start": word.start} | ({"end": word.end} if word.has_end else {})


def format_subtitles(segments):
    return [subtitles.format_srt(segments), subtitles.format_vtt(segments)]


def test_console_wraps_text_like_the_server(open_console, worker):
    wrapped = open_console(worker).page.evaluate(
        """async (cases) => {
            const { wrapText } = await import("/console/lib/wrapping.js");
            return cases.map(([text, maxWidth]) => wrapText(text, maxWidth));
        }""",
        [list(case) for case in CASES],
    )
    assert wrapped == [expected for *_, expected in CASES]


def test_console_boundaries_equal_the_servers(open_console, worker):
    actual = open_console(worker).page.evaluate(
        """async (codePointCount) => {
            const boundaries = await import("/console/lib/boundaries.js");
            const codePoints = [...Array(codePointCount).keys()];
            const findMatches = (pattern) =>
                codePoints.filter((code) => pattern.test(String.fromCodePoint(code)));
            const classes = [boundaries.CJK_CHARACTER, boundaries.UNSPACED_CHARACTER].map(findMatches);
            return [boundaries.SENTENCE_MARKS, boundaries.CLOSING_MARKS, ...classes.map(String)];
        }""",
        sys.maxunicode + 1,
    )
    characters = "".join(map(chr, range(sys.maxunicode + 1)))
    classes = [
        ",".join(str(match.start()) for match in re.finditer(f"[{ranges}]", characters))
        for ranges in (boundaries.CJK_RANGES, boundaries.UNSPACED_RANGES)
    ]
    assert actual == ["".join(boundaries.SENTENCE_MARKS), boundaries.CLOSING_MARKS, *classes]


def test_live_subtitles_equal_the_servers(open_console, worker):
    cases = [generate_words(seed) for seed in range(100)]
    cases.append([Word(text, index / 10, 0, has_end=False) for index, text in enumerate(JAPANESE)])
    actual = open_console(worker).page.evaluate(
        """async (cases) => {
            const { groupIntoSegments } = await import("/console/lib/transcript.js");
            const { formatSrt, formatVtt } = await import("/console/lib/subtitles.js");
            return JSON.parse(cases)
                .map(groupIntoSegments)
                .map((segments) => [formatSrt(segments), formatVtt(segments)]);
        }""",
        json.dumps([list(map(serialize_word, words)) for words in cases]),
    )
    assert actual == [
        format_subtitles(build_result(iter_word_transcripts(words)).segments) for words in cases
    ]


def test_upload_subtitles_equal_the_servers(open_console, worker):
    cases, responses = [], []
    for seed in range(100):
        words = [replace(word, has_end=True) for word in generate_words(seed)]
        segments = [create_segment(list(batch)) for batch in itertools.batched(words, 40, strict=False)]
        cases.append(segments)
        serialized = [
            {"text": f" {segment.text}", "start": segment.start, "end": segment.end} for segment in segments
        ]
        responses.append([serialized, list(map(serialize_word, words))])
    actual = open_console(worker).page.evaluate(
        """async (responses) => {
            const { assignWordsToSegments } = await import("/console/lib/transcript.js");
            const { formatSrt, formatVtt } = await import("/console/lib/subtitles.js");
            const cases = JSON.parse(responses).map((response) => assignWordsToSegments(...response));
            return cases.map((segments) => [formatSrt(segments), formatVtt(segments)]);
        }""",
        json.dumps(responses),
    )
    assert actual == list(map(format_subtitles, cases))
