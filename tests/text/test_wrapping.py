import pytest

from gateway.streams import TranscriptSegment, Word
from gateway.text import subtitles
from gateway.text.wrapping import get_display_width, wrap_text

JAPANESE = "今日は朝から雨が降っていましたが、午後には晴れたので、公園まで散歩に行きました。"
CASES = [
    (JAPANESE, 42, ["今日は朝から雨が降っていましたが、午後には", "晴れたので、公園まで散歩に行きました。"]),
    ("你好世界。再见", 8, ["你好世", "界。再见"]),
    ("これは「本」です", 8, ["これは", "「本」で", "す"]),
    ("新しいiPhoneを買う", 10, ["新しい", "iPhoneを買", "う"]),
    ("안녕하세요 여러분 반갑습니다", 18, ["안녕하세요 여러분", "반갑습니다"]),
    ("วันนี้อากาศดี", 6, ["วันนี้อา", "กาศดี"]),
    ("cafe\u0301 noir a_very_long_word", 9, ["cafe\u0301 noir", "a_very_long_word"]),
]


@pytest.mark.parametrize(("text", "max_width", "expected"), CASES)
def test_text_is_wrapped_by_display_width(text, max_width, expected):
    assert wrap_text(text, max_width) == expected


def test_japanese_cues_have_two_lines_of_42_columns():
    text = 2 * JAPANESE
    words = [Word(character, index / 20, (index + 1) / 20) for index, character in enumerate(text)]
    cues = subtitles.format_srt([TranscriptSegment(text, 0, 4, words)]).strip().split("\n\n")
    cue_lines = [cue.splitlines()[2:] for cue in cues]
    lines = [line for group in cue_lines for line in group]
    assert "".join(lines) == text
    assert max(map(len, cue_lines)) == 2
    assert all(get_display_width(line) <= 42 and line[0] not in "、。" for line in lines)


def test_cue_does_not_span_a_long_pause():
    words = [Word(text, start, start + 1) for text, start in zip("abcd", (0, 1, 3600, 3601), strict=True)]
    assert subtitles.format_vtt([TranscriptSegment("a b c d", 0, 3602, words)]) == (
        "WEBVTT\n\n00:00:00.000 --> 00:00:02.000\na b\n\n01:00:00.000 --> 01:00:02.000\nc d\n\n"
    )
