"""Remote against a fake backend, for dialects and faults. test_contract.py uses a second gateway."""

import base64
import subprocess

import httpx
import numpy as np
import pytest
from websockets.exceptions import ConnectionClosed, InvalidStatus
from websockets.sync.client import connect

from gateway.config.modules.remote import RemoteConfig
from gateway.engines.remote.stt import RemoteStt
from gateway.engines.remote.tts import RemoteTts
from testing import kyutai
from testing.tiny_kyutai import format_module_config
from testing.worker import CONFIG_HEADER, GATEWAY_COMMAND, Worker
from tests.engines.conftest import ENGINE_CONTEXT
from tests.engines.fake_backend import RESPONSE_SAMPLES, SAMPLE_RATE, FakeBackend, generate_tone

BACKEND_API_KEY = "backend-secret-41"
CLIP = kyutai.encode_audio(generate_tone(0, 24_000, 24_000))


@pytest.fixture(scope="module")
def shared_backend():
    backend = FakeBackend().start()
    yield backend
    backend.stop()


@pytest.fixture(scope="module")
def frontend(shared_backend, tmp_path_factory):
    directory = tmp_path_factory.mktemp("frontend")
    (directory / "anna.wav").write_bytes(CLIP)
    common_keys = {"task": "tts", "url": shared_backend.url, "api_key": "$BACKEND_KEY"}
    maya = {
        "url": f"{shared_backend.url}/v1/",
        "cloning": True,
        "languages": ["en", "hi"],
        "parameters": {"top_k": 9},
    }
    fish = {"dialect": "fish", "voices": {"anna": "anna.wav"}, "transcripts": {"anna": "A tone."}}
    toml = (
        CONFIG_HEADER
        + format_module_config("maya", "Remote", common_keys | maya)
        + format_module_config("fish", "Remote", common_keys | fish | {"timeout_s": 3})
        + format_module_config("stt", "Remote", common_keys | {"task": "stt", "model": "big"})
    )
    with Worker(directory, toml, env={"BACKEND_KEY": BACKEND_API_KEY}, args=["--log", "trace"]) as worker:
        yield worker
    assert "Traceback" not in worker.output, worker.output
    assert BACKEND_API_KEY not in worker.output


@pytest.fixture
def backend(shared_backend, frontend):
    shared_backend.reset()
    return shared_backend


def post_speech(worker, text="Hello there.", model="maya", **fields):
    body = {"model": model, "input": text, "response_format": "pcm", "normalize": False, **fields}
    return worker.http.post("/v1/audio/speech", json=body)


def post_transcription(worker, speech, route="transcriptions", **fields):
    files = {"file": kyutai.encode_audio(speech)}
    return worker.http.post(f"/v1/audio/{route}", data={"model": "stt", **fields}, files=files)


def post_voice(worker, name, model="maya", clip=CLIP, **fields):
    data = {"voice_id": name, "model": model, **fields}
    return worker.http.post("/v1/voices", data=data, files={"ref_audio": clip})


@pytest.mark.parametrize("model", ["maya", "fish"])
def test_first_chunk_ends_at_a_clause_and_audio_is_continuous(frontend, backend, model):
    sentences = ["When the market opened,", "at 3.5 past, Dr. Rao came.", "यह सच है।", "你好，世界。"]
    response = post_speech(frontend, " ".join(sentences) + " ...", model)
    assert [request.get("input") or request["text"] for request in backend.requests] == sentences
    pcm = np.frombuffer(response.content, "<i2") / 32767
    assert abs(len(pcm) - 4 * RESPONSE_SAMPLES * 24_000 / SAMPLE_RATE) <= 1
    assert np.abs(pcm - generate_tone(0, len(pcm), 24_000))[200:-200].max() < 1e-3


def test_a_different_sample_rate_is_resampled(frontend, backend):
    backend.faults = ["other rate"]
    pcm = np.frombuffer(post_speech(frontend).content, "<i2") / 32767
    assert abs(len(pcm) - RESPONSE_SAMPLES * 24_000 / SAMPLE_RATE) < 5
    assert np.abs(pcm - generate_tone(0, len(pcm), 24_000))[400:-400].max() < 1e-2


def test_language_sampling_and_voice_are_forwarded(frontend, backend):
    post_speech(
        frontend, voice="asha", language="hi-IN", seed=7, temperature=0.5, url="ignored", api_key="ignored"
    )
    assert backend.requests == [
        {
            "path": "/v1/audio/speech",
            "key": f"Bearer {BACKEND_API_KEY}",
            "input": "Hello there.",
            "stream": True,
        }
        | {
            "response_format": "wav",
            "voice": "Asha",
            "language": "hi",
            "seed": 7,
            "temperature": 0.5,
            "top_k": 9,
        }
    ]
    assert "close matches: Asha" in post_speech(frontend, voice="Ashaa").text
    assert "'fr' is not supported" in post_speech(frontend, language="fr").text
    assert len(backend.requests) == 1


def test_fish_dialect_sends_the_clip_with_each_request(frontend, backend):
    assert "transcript" in post_voice(frontend, "bare", "fish").json()["error"]["message"]
    assert post_voice(frontend, "ben", "fish", ref_text="Ben's tone.").status_code == 201
    post_speech(frontend, model="fish", top_p=0.7)
    post_speech(frontend, model="fish", voice="ben")
    first, second = backend.requests
    assert (first["path"], first["key"], first["top_p"]) == ("/v1/tts", f"Bearer {BACKEND_API_KEY}", 0.7)
    assert (first["format"], first["use_memory_cache"], first["normalize"]) == ("wav", "on", False)
    assert [request["references"][0]["text"] for request in (first, second)] == ["A tone.", "Ben's tone."]
    np.testing.assert_allclose(
        kyutai.decode_audio(first["references"][0]["audio"]), kyutai.decode_audio(CLIP), atol=1e-4
    )


def test_fish_dialect_reads_headerless_audio_and_limits_sampling(frontend, backend):
    backend.faults = ["no header", "fish error"]
    response = post_speech(frontend, model="fish", temperature=0, repetition_penalty=5)
    pcm = np.frombuffer(response.content, "<i2") / 32767
    assert np.abs(pcm - generate_tone(0, len(pcm), 24_000))[200:-200].max() < 1e-3
    assert "Text is too long" in post_speech(frontend, model="fish").text


def test_speaches_gets_a_model_and_one_of_its_voices():
    backend = FakeBackend(is_speaches=True).start()
    try:
        config = RemoteConfig(type="Remote", path="/", task="tts", url=backend.url, model="owner/kokoro")
        capabilities = RemoteTts(config, ENGINE_CONTEXT).capabilities
    finally:
        backend.stop()
    assert (list(capabilities.voices), capabilities.default_voice) == (["plain", "Asha"], "plain")
    assert backend.requests[-1].items() >= {"model": "owner/kokoro", "voice": "plain"}.items()


def test_a_cloned_voice_is_uploaded_replaced_and_deleted_on_the_backend(frontend, backend):
    builtin_voices = list(backend.voices)
    assert post_voice(frontend, "ravi", ref_text="नमस्ते").status_code == 201
    post_speech(frontend, voice="ravi")
    upload_request, speech_request = backend.requests
    assert (upload_request["mode"], upload_request["lang"], upload_request["voice_id"]) == (
        "icl_spk",
        "hi",
        speech_request["voice"],
    )
    assert len(kyutai.decode_audio(base64.b64decode(upload_request["ref_audio_b64"]))) == 24_000
    assert post_voice(frontend, "ravi", replace="true").status_code == 201
    assert backend.voices == [*builtin_voices, {"id": backend.requests[-1]["voice_id"]}]
    assert frontend.http.delete("/v1/voices/ravi").status_code == 200
    assert backend.voices == builtin_voices


@pytest.mark.parametrize("fault", [500, 503, "abort after header", "empty"])
def test_a_failure_before_audio_is_retried(frontend, backend, fault):
    backend.faults = [fault, fault]
    response = post_speech(frontend)
    assert (response.status_code, len(backend.requests)) == (200, 3)
    assert abs(len(response.content) / 2 - RESPONSE_SAMPLES * 24_000 / SAMPLE_RATE) <= 1


@pytest.mark.parametrize(
    ("fault", "status", "attempt_count", "message"),
    [
        (500, 502, 3, "failed with status 500"),
        (429, 503, 3, "busy"),
        ("empty", 502, 3, "sent no audio"),
        ("html", 502, 3, "other than WAV"),
        (400, 400, 1, "refused the request: no, Bearer [redacted]"),
        (401, 502, 1, "refused this gateway's api_key"),
        (307, 502, 1, "redirects"),
        ("no response", 504, 1, "sent nothing for 3 s"),
    ],
)
def test_a_persistent_failure_maps_to_a_status(frontend, backend, fault, status, attempt_count, message):
    backend.faults = [fault] * 5
    response = post_speech(frontend, model="fish")
    assert (response.status_code, len(backend.requests)) == (status, attempt_count)
    assert message in response.json()["error"]["message"]
    assert backend.url not in response.text


@pytest.mark.parametrize("fault", ["abort", "truncated"])
def test_truncated_audio_is_an_error_and_is_not_retried(frontend, backend, fault):
    backend.faults = [fault] * 2
    with pytest.raises((httpx.RemoteProtocolError, httpx.HTTPStatusError)):
        post_speech(frontend).raise_for_status()
    received = []
    with (
        connect(frontend.get_websocket_url("/api/maya", format="PcmMessagePack")) as websocket,
        pytest.raises(ConnectionClosed),
    ):
        websocket.send("Hello there.")
        while True:
            received.append(kyutai.receive_message(websocket))
    assert received[-1]["type"] == "Error"
    assert "truncated" in received[-1]["message"]
    assert len(backend.requests) == 2


def test_a_failed_sentence_fails_the_request(frontend, backend):
    backend.faults = [None, 500, 500, 500]
    assert post_speech(frontend, "One. Two. Three.", stream=False).status_code == 502
    assert [request["input"] for request in backend.requests] == ["One.", "Two.", "Two.", "Two."]


@pytest.mark.parametrize("fault", ["no response", "stall"])
def test_cancelling_synthesis_closes_the_backend_connection(frontend, backend, fault):
    backend.faults = [fault]
    with connect(frontend.get_websocket_url("/api/maya", format="Pcm")) as websocket:
        websocket.send("Hello there.")
        assert backend.stalled.wait(30)
        if fault == "stall":  # audio is forwarded before the response is complete
            assert len(websocket.recv(30)) == 4 * kyutai.FRAME_SAMPLES
        assert not backend.disconnected.is_set()
    assert backend.disconnected.wait(30)
    assert len(backend.requests) == 1


def test_cancelling_transcription_closes_the_backend_connection(frontend, backend, speech):
    backend.faults = ["no response"]
    with connect(frontend.get_websocket_url("/api/stt"), max_queue=None) as websocket:
        kyutai.send_audio(websocket, np.concatenate([speech, kyutai.make_silence(1)]), chunk_samples=1 << 20)
        assert backend.stalled.wait(30)
    assert backend.disconnected.wait(30)


def test_word_timestamps_are_estimated_if_the_backend_has_none(frontend, backend, speech):
    fields = {"response_format": "verbose_json", "timestamp_granularities[]": "word"}
    padded = np.concatenate([kyutai.make_silence(2), speech])
    transcript = post_transcription(frontend, padded, language="en", prompt="Bakery", **fields).json()
    assert [word["word"] for word in transcript["words"]] == ["Fresh", "bread,", "please."]
    assert 1.9 < transcript["words"][0]["start"] < 2.4
    assert transcript["words"][-1]["end"] == pytest.approx(len(padded) / 24_000, abs=0.7)
    (request,) = backend.requests
    assert (request["model"], request["language"], request["prompt"]) == ("big", "en", "Bakery")


def test_translation_is_rejected_without_a_request_to_the_backend(frontend, backend, speech):
    response = post_transcription(frontend, speech, "translations")
    assert (response.status_code, backend.requests) == (400, [])
    assert "cannot translate" in response.text


@pytest.mark.parametrize(
    ("keys", "expected"),
    [
        ({}, False),
        ({"model": "Qwen/Qwen3-ASR-1.7B"}, False),
        ({"model": "openai/whisper-large-v3-turbo"}, False),
        ({"model": "Systran/faster-distil-whisper-large-v3"}, False),
        ({"model": "Systran/faster-whisper-small.en"}, False),
        ({"model": "Systran/faster-whisper-large-v3"}, True),
        ({"model": "whisper-1"}, True),
        ({"model": "whisper-1", "translation": False}, False),
        ({"model": "canary", "translation": True}, True),
    ],
)
def test_translation_needs_a_known_model_or_the_config_key(shared_backend, keys, expected):
    shared_backend.reset()
    config = RemoteConfig(type="Remote", task="stt", path="/asr", url=shared_backend.url, **keys)
    assert RemoteStt(config, ENGINE_CONTEXT).capabilities.translation is expected


@pytest.mark.parametrize("fault", [500, "html", "empty"])
def test_a_failed_transcription_returns_502(frontend, backend, speech, fault):
    backend.faults = [fault] * 3
    assert post_transcription(frontend, speech).status_code == 502


def test_a_backend_outage_affects_only_its_module(backend, tmp_path):
    delayed = FakeBackend()
    toml = (
        CONFIG_HEADER
        + format_module_config("delayed", "Remote", {"task": "tts", "url": delayed.url, "cloning": True})
        + format_module_config("maya", "Remote", {"task": "tts", "url": backend.url})
    )

    def assert_module_unavailable():
        worker.wait_until(lambda: worker.get_module_health("delayed")["state"] == "waiting")
        health = worker.http.get("/health")
        assert (health.status_code, health.json()["status"]) == (200, "degraded")
        assert delayed.url not in health.text
        response = post_speech(worker, model="delayed")
        assert (response.status_code, response.headers["Retry-After"]) == (503, "5")
        with pytest.raises(InvalidStatus, match="503"):
            connect(worker.get_websocket_url("/api/delayed")).close()
        assert post_speech(worker).status_code == 200

    with Worker(tmp_path, toml) as worker:
        assert_module_unavailable()
        delayed.start()
        worker.wait_until(lambda: post_speech(worker, model="delayed").status_code == 200)
        assert post_voice(worker, "ravi", "delayed").status_code == 201
        delayed.stop()
        assert_module_unavailable()
        delayed.start()  # this resets its voices
        worker.wait_until(lambda: post_speech(worker, model="delayed", voice="ravi").status_code == 200)
        assert delayed.requests[-1]["voice"] == delayed.voices[-1]["id"]
        delayed.stop()
    assert "Traceback" not in worker.output


def test_a_rejected_api_key_fails_startup_with_the_cause(backend, tmp_path):
    backend.faults = [401]
    toml = 'authorized_ids = ["key-for-test"]' + format_module_config(
        "stt", "Remote", {"task": "stt", "url": backend.url}
    )
    (tmp_path / "config.toml").write_text(toml)
    command = [*GATEWAY_COMMAND, "worker", "--addr", "127.0.0.1", "--port", "0", "--config", "config.toml"]
    result = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, timeout=120)
    assert result.returncode == 1
    assert "modules.stt: the backend refused this gateway's api_key" in result.stderr
