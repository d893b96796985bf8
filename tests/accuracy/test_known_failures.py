"""Regression tests on real speech."""

import numpy as np
import pytest
from openai import OpenAI

from testing.kyutai import (
    SAMPLE_RATE,
    count_word_errors,
    decode_audio,
    encode_audio,
    extract_text,
    make_silence,
    normalize_transcript,
    stream_audio,
)
from testing.worker import API_KEY
from tests.accuracy.conftest import CORPUS
from tests.openai_api import realtime


def load_audio(name):
    return decode_audio((CORPUS / name).read_bytes())


def load_trimmed_audio(name):
    pcm = load_audio(name)
    loud_indices = np.flatnonzero(np.abs(pcm) > 0.03 * np.abs(pcm).max())
    return pcm[loud_indices[0] : loud_indices[-1]] * (0.5 / np.abs(pcm).max())


def upload_audio(worker, pcm, **fields):
    data = {"response_format": "verbose_json", "timestamp_granularities[]": "word", **fields}
    return worker.http.post("/v1/audio/transcriptions", files={"file": encode_audio(pcm)}, data=data).json()


def transcribe_turns(worker, turns, *, commit=False, **settings):
    """Return the transcript of each turn from /v1/realtime."""
    texts = []
    with realtime.open_transcription_session(
        OpenAI(base_url=f"{worker.url}/v1", api_key=API_KEY), **settings
    ) as socket:
        for turn in turns:
            realtime.append_audio(socket, realtime.encode_s16(turn))
            if commit:
                socket.input_audio_buffer.commit()
            texts.append(realtime.receive_until(socket, realtime.TRANSCRIPTION_COMPLETED)[-1].transcript)
    return texts


def load_chat_turns():
    pcm = load_audio("conversation/chat.wav")
    rows = [line.split() for line in (CORPUS / "conversation/chat.stm").read_text().splitlines()]
    return [pcm[round(float(row[3]) * SAMPLE_RATE) : round(float(row[4]) * SAMPLE_RATE)] for row in rows]


def test_short_turns_keep_the_language_of_the_stream(worker):
    turns = load_chat_turns()[:6]
    texts = transcribe_turns(worker, turns, commit=True, turn_detection=None)
    live_text = extract_text(
        stream_audio(worker, np.concatenate([part for turn in turns for part in (turn, make_silence(1))]))
    )
    for text in (" ".join(texts), live_text):
        assert text.isascii()
        assert "you were there" in normalize_transcript(text)
        assert "i heard a beep" in normalize_transcript(text)


def test_stream_detects_a_language_change(worker):
    english, french = (
        load_trimmed_audio("librispeech-clean/1088-134315-0023.flac"),
        load_trimmed_audio("fleurs/fr-005.ogg"),
    )
    texts = transcribe_turns(worker, [english, french, english], commit=True, turn_detection=None)
    for text, pcm, language in zip(texts, [english, french, english], ["en", "fr", "en"], strict=True):
        assert count_word_errors(upload_audio(worker, pcm, language=language)["text"], text) <= 2


def test_languages_field_restricts_detection(worker):
    pcm = load_audio("fleurs/pt-001.ogg")
    assert upload_audio(worker, pcm)["language"] == "portuguese"
    assert upload_audio(worker, pcm, **{"languages[]": ["es", "de"]})["language"] == "spanish"


@pytest.mark.parametrize("order", [("fr", "en"), ("en", "fr")])
def test_two_languages_in_one_utterance_are_each_transcribed(worker, order):
    audio = {
        "fr": load_trimmed_audio("fleurs/fr-005.ogg"),
        "en": load_trimmed_audio("librispeech-clean/1088-134315-0023.flac"),
    }
    segments = upload_audio(worker, np.concatenate([audio[order[0]], make_silence(0.2), audio[order[1]]]))[
        "segments"
    ]
    texts = {}
    for segment in segments:
        texts[segment["language"]] = texts.get(segment["language"], "") + segment["text"]
    assert list(texts) == [{"fr": "french", "en": "english"}[code] for code in order]
    for code, text in zip(order, texts.values(), strict=True):
        assert count_word_errors(upload_audio(worker, audio[code], language=code)["text"], text) <= 2


def test_no_duplicate_phrases_or_zero_length_segments(worker):
    result = upload_audio(worker, load_audio("conversation/meeting.wav"))
    # One speaker says it, and the other repeats it.
    assert normalize_transcript(result["text"]).count("marketing expert") in (1, 2)
    assert min(segment["end"] - segment["start"] for segment in result["segments"]) >= 0.1


@pytest.mark.parametrize("name", ["robin", "trumpet"])
def test_non_speech_has_no_words(worker, name):
    pcm = load_audio(f"non-speech/{name}.ogg")
    assert upload_audio(worker, pcm)["text"] == extract_text(stream_audio(worker, pcm)) == ""


@pytest.mark.parametrize("seconds", [0.5, 1, 2])
def test_single_digit_starts_a_realtime_turn(worker, seconds):
    pcm = np.concatenate([make_silence(seconds), load_audio("digits/4_jackson_0.wav"), make_silence(2)])
    (text,) = transcribe_turns(worker, [pcm], transcription={"language": "en"})
    assert normalize_transcript(text) in ("4", "four", "for")


def test_speech_after_long_room_noise_is_transcribed(worker):
    noise = np.resize(load_audio("conversation/chat.wav")[: 6 * SAMPLE_RATE], 29 * SAMPLE_RATE)
    pcm = np.concatenate([noise, load_audio("digits/9_jackson_0.wav"), noise[:SAMPLE_RATE]])
    for text in (
        upload_audio(worker, pcm, language="en")["text"],
        extract_text(stream_audio(worker, pcm, language="en")),
    ):
        assert normalize_transcript(text) in ("9", "nine")


def test_a_prompt_that_repeats_the_audio_removes_no_words(worker):
    pcm = load_audio("librispeech-clean/32-21631-0019.flac")
    expected = upload_audio(worker, pcm)["text"]
    for prompt in (expected.partition(".")[0] + ".", expected):
        assert normalize_transcript(upload_audio(worker, pcm, prompt=prompt)["text"]) == normalize_transcript(
            expected
        )
