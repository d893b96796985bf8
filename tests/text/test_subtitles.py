import re

from gateway.streams import Capabilities, Transcript, TranscriptSegment, Word, WordSequencer
from gateway.text import subtitles
from gateway.text.transcript import TranscriptBuilder


def build_result(transcripts, duration=1e5, **capabilities):
    builder = TranscriptBuilder(Capabilities(**capabilities))
    deltas = [delta.text for transcript in transcripts for delta in builder.add_transcript(transcript)]
    builder.finish(duration)
    assert "".join(deltas) == builder.text
    return builder


def create_words(text, start=0.0):
    return [
        Word(word, start + index / 2, start + index / 2 + 0.25) for index, word in enumerate(text.split())
    ]


def iter_word_transcripts(words):
    sequencer = WordSequencer()
    for word in words:
        yield sequencer.begin_word(word.text, word.start)
        if word.has_end:
            yield sequencer.end_word(word.end)


def build_from_segments(*segments):
    words = [word for segment in segments for word in segment.words]
    return build_result([Transcript(0, words, True, len(words), list(segments))], segments=True)


def get_spans(builder):
    return [(segment.text, segment.start, segment.end) for segment in builder.segments]


def test_words_are_segmented_at_sentence_ends_and_pauses():
    words = [
        *create_words("Hello Dr. Who. So well"),
        *create_words("then", 9),
        Word("bye", 9.5, 9.5, has_end=False),
    ]
    transcript = build_result(iter_word_transcripts(words), 9.6)
    assert get_spans(transcript) == [
        ("Hello Dr. Who.", 0, 1.25),
        ("So well", 1.5, 2.25),
        ("then bye", 9, 9.6),
    ]


def test_word_delay_is_subtracted():
    assert get_spans(build_result(iter_word_transcripts(create_words("a b", 2)), word_delay_seconds=0.5)) == [
        ("a b", 1.5, 2.25)
    ]


def test_chinese_segments_are_joined_without_spaces():
    segments = [TranscriptSegment("你好。", 0, 1), TranscriptSegment("再见。", 1, 2)]
    assert build_from_segments(*segments).text == "你好。再见。"


def test_long_segment_is_split_into_cues_without_loss():
    text = " ".join(f"word{number}" for number in range(50))
    srt = subtitles.format_srt(
        build_from_segments(TranscriptSegment(text, 3600, 3625, create_words(text, 3600))).segments
    )
    cues = re.findall(r"(\d+)\n(\S+) --> (\S+)\n((?:.+\n)+)\n", srt)
    assert " ".join(" ".join(lines.split()) for *_, lines in cues) == text
    assert [int(number) for number, *_ in cues] == [1, 2, 3, 4, 5]
    assert all(len(lines.splitlines()) <= 2 for *_, lines in cues)
    times = [time for _, start, end, _ in cues for time in (start, end)]
    assert (times[0], times[-1]) == ("01:00:00,000", "01:00:25,000")
    assert times == sorted(set(times))


def test_srt_numbering_continues_across_calls():
    text = " ".join(f"word{number}" for number in range(50))
    first, second = [TranscriptSegment(text, 0, 25, create_words(text))], [TranscriptSegment("end", 30, 31)]
    assert subtitles.count_cues(first) == 5
    assert subtitles.format_srt(first) + subtitles.format_srt(second, first_number=6) == subtitles.format_srt(
        first + second
    )


def test_cue_text_is_escaped():
    segments = build_from_segments(TranscriptSegment("<b>A&B\n\n1 --> {\\an8}", 59.9996, 59.9996)).segments
    assert (
        subtitles.format_vtt(segments)
        == "WEBVTT\n\n00:01:00.000 --> 00:01:00.001\n&lt;b&gt;A&amp;B 1 --&gt; {\\an8}\n\n"
    )
    assert subtitles.format_srt(segments) == "1\n00:01:00,000 --> 00:01:00,001\n‹b›A&B 1 --› (\\an8)\n\n"
