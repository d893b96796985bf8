import base64
import io
import json
import wave

import numpy as np
import openai
import pytest

from testing.kyutai import SAMPLE_RATE, decode_audio, normalize_transcript
from tests.conftest import SENTENCE
from tests.openai_api.conftest import parse_error

SPEECH_PATH = "/v1/audio/speech"


def create_speech(client, text=SENTENCE, *, response_format="pcm", speed=openai.omit, **extra):
    return client.audio.speech.create(
        model="tts-1",
        voice="alloy",
        input=text,
        response_format=response_format,
        speed=speed,
        extra_body=extra,
    )


def test_default_response_is_chunked_mp3_of_the_text(client):
    response = client.audio.speech.create(model="gpt-4o-mini-tts", voice="marin", input=SENTENCE)
    headers = response.response.headers
    assert (headers["content-type"], headers["transfer-encoding"]) == ("audio/mpeg", "chunked")
    assert (headers["x-maya3-voice"], headers["x-maya3-language"]) == ("heart", "en")
    transcript = client.audio.transcriptions.create(model="whisper-1", file=("a.mp3", response.content)).text
    assert (
        len(set(normalize_transcript(transcript).split()) & set(normalize_transcript(SENTENCE).split())) >= 8
    )


@pytest.mark.parametrize("format_name", ["wav", "pcm", "mp3", "opus", "aac", "flac"])
def test_all_formats_have_the_same_duration(client, format_name):
    data = create_speech(client, response_format=format_name, max_frames=15).content
    pcm = np.frombuffer(data, "<i2") / 32768 if format_name == "pcm" else decode_audio(data)
    assert 0 <= len(pcm) / SAMPLE_RATE - 1.2 < 0.1
    assert np.abs(pcm).max() > 0.1


def test_only_buffered_wav_has_exact_sizes(client):
    buffered = create_speech(client, response_format="WAV", stream=False, sample_rate=16_000, max_frames=10)
    assert buffered.response.headers["content-length"] == str(44 + 2 * 12_800)
    with wave.open(io.BytesIO(buffered.content)) as file:
        assert (file.getframerate(), file.getnframes()) == (16_000, 12_800)
    chunked = create_speech(client, response_format="wav", max_frames=10).content
    assert chunked[4:8] == chunked[40:44] == b"\xff" * 4
    assert chunked.count(b"RIFF") == 1


def test_speed_scales_the_duration(client):
    assert len(create_speech(client, speed=2, max_frames=10).content) == 2 * 1920 * 5


def test_sse_events_contain_one_file_and_the_usage(client):
    with client.audio.speech.with_streaming_response.create(
        model="piper", voice={"id": "LJSpeech"}, input=SENTENCE, response_format="opus", stream_format="sse"
    ) as response:
        assert response.headers["content-type"].startswith("text/event-stream")
        *deltas, done = [json.loads(line.removeprefix("data: ")) for line in response.iter_lines() if line]
    assert {delta["type"] for delta in deltas} == {"speech.audio.delta"}
    pcm = decode_audio(b"".join(base64.b64decode(delta["audio"]) for delta in deltas))
    assert (done["type"], done["usage"]["reason"]) == ("speech.audio.done", "aeos")
    assert done["usage"]["audio_s"] == pytest.approx(len(pcm) / SAMPLE_RATE, abs=0.02)


def test_text_without_words_gives_an_empty_file(client):
    assert len(create_speech(client, "...", response_format="wav").content) == 44


@pytest.mark.parametrize(
    "fields",
    [
        {"input": " \n"},
        {"input": "a" * 4097},
        {"input": 7},
        {"response_format": "ogg"},
        {"stream_format": "xml"},
        {"speed": 4.5},
        {"speed": True},
        {"seed": -1},
        {"top_k": 1.5},
        {"top_p": 0},
        {"max_frames": 0},
        {"normalize": "no"},
        {"sample_rate": 100},
        {"sample_rate": 23_000},
        {"voice": "ljspeach"},
        {"voice": {"name": "ljspeech"}},
    ],
    ids=lambda fields: str(fields)[:30],
)
def test_invalid_field_is_400_with_its_param(worker, fields):
    response = worker.http.post(SPEECH_PATH, json={"input": "Hello.", **fields})
    assert parse_error(response) == (400, "invalid_request", next(iter(fields)))


def test_null_is_the_same_as_absent(worker):
    nulls = dict.fromkeys(
        ["model", "voice", "speed", "response_format", "stream", "seed", "lang", "normalise"]
    )
    assert (
        worker.http.post(SPEECH_PATH, json={"input": "Hi.", "instructions": "Calm.", **nulls}).status_code
        == 200
    )


def test_sdk_raises_its_own_error_types(client):
    with pytest.raises(openai.BadRequestError, match="close matches: ljspeech"):
        client.audio.speech.create(model="tts-1", voice="ljspeach", input="Hi.")
    with pytest.raises(openai.NotFoundError, match="for text to speech there is: hibari, piper"):
        client.audio.speech.create(model="whisper", voice="alloy", input="Hi.")
    with pytest.raises(openai.AuthenticationError):
        client.with_options(api_key="wrong").models.list()


def test_models_are_listed_and_stock_names_resolve(client, worker):
    assert [(model.id, model.task) for model in client.models.list()] == [
        ("whisper", "stt"),
        ("hibari", "tts"),
        ("piper", "tts"),
    ]
    names = ["piper", "tts-1", "gpt-4o-mini-tts", "gpt-4o-transcribe", "gpt-realtime-whisper"]
    assert [client.models.retrieve(name).id for name in names] == ["piper"] + ["hibari"] * 2 + ["whisper"] * 2
    assert parse_error(worker.http.get("/v1/models/rooms")) == (404, "model_not_found", "model")
    assert [model["id"] for model in worker.http.get("/v1/audio/models").json()["models"]] == [
        "hibari",
        "piper",
    ]


def test_model_without_cloning_lists_voices_and_rejects_changes(client, worker, wav):
    (voice,) = worker.http.get("/v1/audio/voices?model=piper").json()["voices"]
    assert (voice["id"], voice["name"], voice["ref_lang"], voice["default"]) == (
        "ljspeech",
        "ljspeech",
        "en",
        True,
    )
    with pytest.raises(openai.BadRequestError, match="cannot clone"):
        client.audio.voices.create(name="ann", audio_sample=wav, consent="none")
    with pytest.raises(openai.BadRequestError, match="cannot be deleted"):
        client.audio.voices.delete("ljspeech")
