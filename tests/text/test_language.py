import pytest

from gateway.text.language import get_language_name, guess_language
from gateway.text.normalise import normalise


@pytest.mark.parametrize(
    ("text", "language"),
    [
        ("Hello there", "en"),
        ("", "en"),
        ("12 + 30 🙂", "en"),
        ("Où ça ? 5 µm", "en"),
        ("नमस्ते", "hi"),
        ("নমস্কার", "bn"),
        ("ਸਤ ਸ੍ਰੀ ਅਕਾਲ", "pa"),
        ("નમસ્તે", "gu"),
        ("ନମସ୍କାର", "or"),
        ("வணக்கம்", "ta"),
        ("నమస్కారం", "te"),
        ("ನಮಸ್ಕಾರ", "kn"),
        ("നമസ്കാരം", "ml"),
        ("१२३", "hi"),
        ("आपका OTP 1234 है", "hi"),
        ("The word नमस्ते means hello", "en"),
        ("ও।।।", "bn"),
        ('[laughs] हाँ <break time="1s"/> https://example.com/help', "hi"),
    ],
)
def test_guess_language_selects_the_dominant_script(text, language):
    assert guess_language(text) == language


@pytest.mark.parametrize(
    "text",
    [
        "عندي 3 كتب",
        "١٢٣",
        "У меня 3 книги",
        "iPhone 15 的价格是 799",
        "3개 있어요",
        "りんごが 3 つ",
        "Έχω 3",
        "มี 3",
    ],
)
def test_unsupported_scripts_are_not_normalized(text):
    assert guess_language(text) == "und"
    assert normalise(text, guess_language(text)) == text


def test_language_names_match_whisper():
    from transformers.models.whisper.tokenization_whisper import LANGUAGES

    assert {code: get_language_name(code) for code in LANGUAGES} == LANGUAGES
    assert [get_language_name(code) for code in ("zu", "fil", "qqq")] == ["zulu", "filipino", "qqq"]
