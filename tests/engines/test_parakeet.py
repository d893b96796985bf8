"""The default config, with Parakeet's published weights."""

import unicodedata

import numpy as np
import pytest

from testing import kyutai
from testing.kyutai import SAMPLE_RATE, encode_audio, make_silence, normalize_transcript
from tests.conftest import SENTENCE, synthesize_speech


def transcribe(worker, pcm, **fields):
    fields = {"response_format": "verbose_json", "timestamp_granularities[]": "word", **fields}
    response = worker.http.post("/v1/audio/transcriptions", data=fields, files={"file": encode_audio(pcm)})
    assert response.status_code == 200, response.text
    return response.json()


def trim_silence(pcm):
    loud_indices = np.flatnonzero(np.abs(pcm) > 0.02)
    return pcm[loud_indices[0] : loud_indices[-1]]


def test_words_have_times_and_confidence_and_segments_a_language(default_worker, speech):
    result = transcribe(default_worker, np.concatenate([make_silence(2), speech]))
    assert (result["text"][:-1], result["segments"][0]["language"]) == (SENTENCE[:-1], "english")
    assert result["words"][0]["start"] == pytest.approx(2, abs=0.2)
    assert result["words"][-1]["end"] == pytest.approx(2 + len(trim_silence(speech)) / SAMPLE_RATE, abs=0.3)
    assert all(0.5 < word["confidence"] <= 1 for word in result["words"])


@pytest.mark.parametrize(("leading", "trailing"), [(0, 0), (0, 0.4), (0.5, 0)])
def test_digital_silence_and_an_abrupt_end_lose_no_word(default_worker, leading, trailing):
    pcm = trim_silence(synthesize_speech("Please close the window."))
    result = transcribe(default_worker, np.concatenate([make_silence(leading), pcm, make_silence(trailing)]))
    assert normalize_transcript(result["text"]) == "please close the window"


def test_continuous_speech_of_over_30_seconds_loses_no_span(default_worker):
    subjects = ("The children", "My brother", "Our neighbor", "The old teacher")
    predicates = (
        "walked to the market today",
        "bought fresh bread for dinner",
        "painted the kitchen yellow",
        "found a letter in the garden",
    )
    sentences = [f"{subject} {predicate}." for predicate in predicates for subject in subjects]
    pcm = np.concatenate(
        [np.pad(trim_silence(synthesize_speech(text)), (0, SAMPLE_RATE // 5)) for text in sentences]
    )
    assert len(pcm) > 31 * SAMPLE_RATE
    assert normalize_transcript(" ".join(sentences)) in normalize_transcript(
        transcribe(default_worker, pcm)["text"]
    )


def test_a_language_constrains_the_script(default_worker):
    pcm = synthesize_speech("Dobry vecher.")
    for language, script in (("pl", "LATIN"), ("ru", "CYRILLIC")):
        text = transcribe(default_worker, pcm, language=language)["text"]
        assert {unicodedata.name(letter).split()[0] for letter in text if letter.isalpha()} == {script}


def test_a_keyword_corrects_a_name_and_is_not_inserted_elsewhere(default_worker):
    pcm = synthesize_speech("Please ask Catherine to call me.")
    assert "Catherine" in transcribe(default_worker, pcm)["text"]
    boosted = transcribe(default_worker, pcm, **{"keywords[]": ["Katharine", "Kubernetes", "policy"]})
    assert boosted["text"] == "Please ask Katharine to call me."


def test_a_missing_language_goes_to_whisper_unless_parakeet_is_named(default_worker):
    pcm = synthesize_speech("Hello.")
    assert transcribe(default_worker, pcm, language="ja")["language"] == "japanese"
    assert kyutai.stream_audio(default_worker, pcm, language="ja")[-1]["type"] == "Marker"
    fields = {"model": "parakeet", "language": "ja"}
    response = default_worker.http.post(
        "/v1/audio/transcriptions", data=fields, files={"file": encode_audio(pcm)}
    )
    assert (response.status_code, response.json()["error"]["param"]) == (400, "language")


def test_whisper_keeps_a_route_of_its_own_behind_the_key(default_worker, speech):
    data = encode_audio(speech)
    assert default_worker.http.post("/api/whisper", content=data).json()[0]["text"] == "The"
    assert (
        default_worker.http.post("/api/whisper", content=data, headers={"kyutai-api-key": "x"}).status_code
        == 401
    )
