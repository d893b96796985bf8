"""The text front end, voice selection and speed, on every route of a real worker."""

import base64
import json
import os
import subprocess
from contextlib import suppress

import msgpack
import numpy as np
import pytest
from websockets.exceptions import ConnectionClosed
from websockets.sync.client import connect

from testing.kyutai import SAMPLE_RATE, TTS_PATH, extract_audio, filter_by_type, receive_message, stream_text
from testing.worker import CONFIG_HEADER, GATEWAY_COMMAND, Worker
from tests.conftest import SENTENCE

TYPED = "Your order of $1,250.50 ships at 5:30pm. **Done**."
SPOKEN = "Your order of one thousand two hundred fifty dollars and fifty cents ships at five thirty PM. Done."


def post_speech(worker, text, **fields):
    return worker.http.post("/v1/audio/speech", json={"input": text, "response_format": "pcm", **fields})


def send_pieces(worker, pieces, **query):
    with connect(
        worker.get_websocket_url(TTS_PATH, format="PcmMessagePack", **query), max_queue=None
    ) as socket:
        for piece in (*pieces, b"\0"):
            socket.send(piece)
        return list(map(msgpack.unpackb, socket))


def test_every_route_and_chunking_gives_the_same_speech(worker):
    expected = post_speech(worker, SPOKEN, normalize=False).content
    assert post_speech(worker, TYPED).content == expected
    assert worker.http.post(TTS_PATH, json={"text": TYPED}).content[44:] == expected
    assert worker.http.post(TTS_PATH, json={"text": TYPED, "normalize": False}).content[44:] != expected
    samples = np.frombuffer(expected, "<i2") / 32767
    for messages in (stream_text(worker, TYPED), send_pieces(worker, TYPED, deltas="true")):
        np.testing.assert_allclose(extract_audio(messages)[: len(samples)], samples, atol=1e-4)
        assert [word["text"] for word in filter_by_type(messages, "Text")] == TYPED.split()


def test_a_stalled_stream_speaks_its_complete_words_only(worker):
    with connect(
        worker.get_websocket_url(TTS_PATH, format="PcmMessagePack", deltas="true"), max_queue=None
    ) as socket:
        socket.send("It costs $1,")
        while receive_message(socket)["type"] != "Audio":
            pass
        socket.send("250")
        socket.send(b"\0")
        assert [word["text"] for word in filter_by_type(list(map(msgpack.unpackb, socket)), "Text")] == [
            "$1,250"
        ]


@pytest.mark.parametrize(("voice", "speed"), [("heart", 0.7), ("heart", 3), ("ljspeech", 2)])
def test_speed_scales_the_audio_and_the_word_times(worker, voice, speed):
    normal, scaled = (stream_text(worker, SENTENCE, voice=voice, speed=value) for value in (1, speed))
    seconds = len(extract_audio(scaled)) / SAMPLE_RATE
    assert seconds == pytest.approx(len(extract_audio(normal)) / SAMPLE_RATE / speed, rel=0.25)
    assert 0 <= seconds - filter_by_type(scaled, "Text")[-1]["stop_s"] < 0.5


@pytest.mark.parametrize(
    ("text", "fields", "message"),
    [
        ("Bonjour", {"language": "fr"}, "language 'fr' is not supported"),
        ("你好，世界", {}, "Chinese"),
        ("Привет, мир", {"voice": "ljspeech"}, "Cyrillic"),
    ],
)
def test_a_language_without_a_voice_is_refused(worker, text, fields, message):
    for response in (
        post_speech(worker, text, **fields),
        worker.http.post(TTS_PATH, json={"text": text, **fields}),
    ):
        assert (response.status_code, message in response.text) == (400, True)
    with connect(worker.get_websocket_url(TTS_PATH, format="PcmMessagePack", **fields)) as socket:
        with suppress(ConnectionClosed):
            socket.send(f"{text}!")
        while (event := receive_message(socket))["type"] != "Error":
            pass
    assert message in event["message"]


@pytest.mark.parametrize(
    ("fields", "expected"),
    [
        ({"normalization_options": {}}, "1"),
        ({"normalization_options": {"normalize": False}}, "0"),
        ({"normalization_options": {"normalize": False}, "normalize": True}, "1"),
    ],
)
def test_normalization_options_apply_unless_normalize_is_set(worker, fields, expected):
    assert post_speech(worker, "2", **fields).headers["x-maya3-normalized"] == expected


def test_allow_voice_tags_is_refused_without_ssml(worker):
    assert post_speech(worker, "Hi.", allow_voice_tags=True).json()["error"]["param"] == "allow_voice_tags"
    for fields in ({"allow_voice_tags": False}, {"allow_voice_tags": True, "ssml": True}):
        assert post_speech(worker, "Hi.", **fields).status_code == 200


def test_a_piper_voice_has_its_catalog_name(worker):
    assert post_speech(worker, "Hi.", voice="en_US-ljspeech-medium").headers["x-maya3-voice"] == "ljspeech"


def test_captioned_speech_streams_audio_and_word_times(worker):
    body = {"input": TYPED, "response_format": "pcm"}
    chunks = list(map(json.loads, worker.http.post("/dev/captioned_speech", json=body).iter_lines()))
    whole = worker.http.post("/dev/captioned_speech", json=body | {"stream": False}).json()
    assert b"".join(base64.b64decode(chunk["audio"]) for chunk in chunks) == base64.b64decode(whole["audio"])
    assert [word for chunk in chunks for word in chunk["timestamps"]] == whole["timestamps"]
    assert [word["word"] for word in whole["timestamps"]] == TYPED.split()


def test_realtime_does_not_speak_a_system_item(worker):
    items = [
        {"role": role, "content": [{"text": text}]}
        for role, text in (("system", "Be calm."), ("user", "Hi."))
    ]
    with connect(worker.get_websocket_url("/v1/realtime", model="hibari"), max_queue=None) as socket:
        socket.send(json.dumps({"type": "response.create", "response": {"input": items}}))
        events = map(json.loads, socket)
        assert next(event["transcript"] for event in events if "transcript" in event) == "Hi."


def test_a_module_sets_respellings_phonemes_and_normalization(tmp_path, worker):
    (tmp_path / "words.toml").write_text(
        '\ufeffSQL = "sequel"\r\nzork = "/ˈwɔtɚ/"\r\n"Acme Inc." = "the firm"'
    )
    toml = f"""{CONFIG_HEADER}
        [modules.hibari]
        type = "Hibari"
        path = "/api/hibari"
        lexicon = "words.toml"
        [modules.piper]
        type = "Piper"
        path = "/api/piper"
        voices = ["en_US-ljspeech-medium"]
        lexicon = {{ zork = "/ˈwɔːtɚ/" }}
        normalize = false
    """
    with Worker(tmp_path, toml) as server:
        assert (
            post_speech(server, "SQL at Acme Inc.").content
            == post_speech(worker, "sequel at the firm").content
        )
        for fields, expected in (({}, "0"), ({"normalize": True}, "1")):
            assert post_speech(server, "2", model="piper", **fields).headers["x-maya3-normalized"] == expected
        for model in ("hibari", "piper"):
            audio = post_speech(
                server, "Please drink a glass of zork today.", model=model, response_format="wav"
            )
            assert "water" in worker.http.post("/v1/audio/transcriptions", files={"file": audio.content}).text
    (tmp_path / "words.toml").write_text('Node.js = "node"')
    command = [*GATEWAY_COMMAND, "validate", "config.toml"]
    result = subprocess.run(
        command, cwd=tmp_path, env=os.environ | {"GATEWAY_API_KEY": "a"}, capture_output=True, text=True
    )
    assert (result.returncode, "quote a key that has a dot" in result.stderr) == (1, True)
