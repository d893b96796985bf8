"""Language names and codes through /v1."""

import pytest

from testing.kyutai import encode_audio, make_silence


@pytest.mark.parametrize("language", ["English", "eng"])
def test_speech_is_transcribed_in_the_named_language(client, wav, language):
    result = client.audio.transcriptions.create(
        model="whisper", file=wav, language=language, response_format="verbose_json"
    )
    assert (result.language, "market" in result.text) == ("english", True)


@pytest.mark.parametrize(
    ("language", "expected"),
    [("bn", "bengali"), ("Bangla", "bengali"), ("nb", "norwegian"), ("iw", "hebrew"), ("fil", "tagalog")],
)
def test_response_uses_whisper_language_names(client, language, expected):
    result = client.audio.transcriptions.create(
        model="whisper",
        file=encode_audio(make_silence(0.5)),
        language=language,
        response_format="verbose_json",
    )
    assert result.language == expected
