"""Cloning and the /v1 routes on tiny Kyutai models. The weights are random, so quality is not tested."""

import base64
import json
import re
import shutil

import numpy as np
import openai
import pytest

from gateway.services.voices.store import VoiceStore
from gateway.services.voices.voice import Voice
from testing import tiny_kyutai
from testing.kyutai import encode_audio, make_silence
from testing.tiny_kyutai import generate_test_audio
from testing.worker import Worker
from tests.openai_api.conftest import connect_client, parse_error
from tests.openai_api.realtime import (
    TRANSCRIPTION_COMPLETED,
    append_audio,
    encode_s16,
    open_transcription_session,
    receive_until,
)
from tests.openai_api.snippets import extract_snippet, run_command
from tests.openai_api.test_voice_files import FORMAT_1_PATH

FIRST_CLIP, SECOND_CLIP = (encode_audio(generate_test_audio(1, seed)) for seed in (1, 2))


@pytest.fixture(scope="module")
def directory(tmp_path_factory):
    directory = tmp_path_factory.mktemp("cloning")
    store_directory = directory / "data/voices/tts"
    store_directory.mkdir(parents=True)
    shutil.copy(FORMAT_1_PATH, store_directory / "old.voice")
    (store_directory / "truncated.voice").write_bytes(FORMAT_1_PATH.read_bytes()[:999])
    (store_directory / "later.voice").write_bytes(
        FORMAT_1_PATH.read_bytes().replace(b'"format":"1"', b'"format":"9"')
    )
    (directory / "narrator.wav").write_bytes(FIRST_CLIP)
    entries = [
        {"voice_id": "listed", "ref_audio": "narrator.wav"},
        {"id": "ready", "mode": "named", "lang": "ta"},
    ]
    (directory / "voices.json").write_text(json.dumps(entries))
    return directory


@pytest.fixture(scope="module")
def worker(directory):
    header = f'authorized_ids = ["$GATEWAY_API_KEY"]\ndata_dir = "data"\n{tiny_kyutai.UNLIMITED_LOAD_CONFIG}'
    header = f'keys.ann.key = "key-of-ann"\nkeys.ben.key = "key-of-ben"\n{header}'
    modules = tiny_kyutai.build_asr_config(directory, threads=1) + tiny_kyutai.build_tts_config(
        directory, threads=1, voices_file="voices.json"
    )
    with Worker(directory, header + modules) as worker:
        yield worker
    assert "Traceback" not in worker.output, worker.output


def request_speech(worker, voice):
    fields = {"input": "hello", "voice": voice, "response_format": "pcm", "seed": 1, "max_frames": 4}
    return worker.http.post("/v1/audio/speech", json=fields)


def synthesize_pcm(worker, voice):
    return request_speech(worker, voice).raise_for_status().content


def upload_voice(worker, name, clip, **fields):
    body = {"voice_id": name, "ref_audio_b64": clip and base64.b64encode(clip).decode(), **fields}
    return worker.http.post("/v1/voices", json=body)


def list_voices(worker):
    return {voice["id"]: voice for voice in worker.http.get("/v1/voices").json()["voices"]}


def test_a_named_key_replaces_and_deletes_only_its_own_voices(worker, directory):
    def replace_voice(key_name, name):
        body = {"voice_id": name, "mode": "plain", "replace": True}
        return worker.http.post("/v1/voices", json=body, headers={"kyutai-api-key": f"key-of-{key_name}"})

    def delete_voice(key_name, name):
        return worker.http.delete(f"/v1/voices/{name}", headers={"kyutai-api-key": f"key-of-{key_name}"})

    assert [replace_voice("ann", "mine").status_code for _ in range(2)] == [201, 201]
    store = VoiceStore(directory / "data", "tts")
    store.write(Voice("shared", "upload", "plain", owner="ann"), None, False)  # as another worker would
    files = {path: path.read_bytes() for path in store.directory.iterdir()}
    for response in (
        *(
            request("ben", name)
            for request in (replace_voice, delete_voice)
            for name in ("mine", "shared", "old")
        ),
        replace_voice("ben", "truncated"),
    ):
        assert parse_error(response) == (403, "voice_forbidden", "voice_id")
        assert not re.search(r"\bann\b", response.text)
    assert {path: path.read_bytes() for path in store.directory.iterdir()} == files
    assert store.read(store.get_path("mine"))[0].owner == "ann"
    assert delete_voice("ann", "shared").is_success
    assert worker.http.delete("/v1/voices/mine").is_success  # with a key of authorized_ids


def test_health_shows_local_weights_without_their_path(worker, directory):
    assert {"name": "local", "revision": None} in worker.get_module_health("tts")["weights"]
    assert directory.name not in json.dumps(worker.http.get("/health").json()["modules"])


def test_upload_replace_and_delete(worker):
    with connect_client(worker) as client:
        voice = client.audio.voices.create(name="Ann", audio_sample=("a.wav", FIRST_CLIP), consent="given")
        type(voice).model_validate(voice.model_dump())
        assert (
            synthesize_pcm(worker, "Ann")
            == synthesize_pcm(worker, "listed")
            != synthesize_pcm(worker, "alloy")
        )
        assert "Ann" not in worker.http.get("/health").text
        assert parse_error(upload_voice(worker, "Ann", SECOND_CLIP)) == (409, "voice_exists", "voice_id")
        assert (
            upload_voice(worker, "Ann", SECOND_CLIP, replace="1", ref_text="Hello.", lang="hi").status_code
            == 201
        )
        assert synthesize_pcm(worker, "ann") != synthesize_pcm(worker, "listed")
        assert request_speech(worker, "Ann").headers["x-maya3-language"] == "hi"
        assert upload_voice(worker, "Ann", None, replace=True, mode="joint_null").status_code == 201
        assert synthesize_pcm(worker, "Ann") == synthesize_pcm(worker, "alloy")
        assert client.audio.voices.delete("Ann").deleted
        with pytest.raises(openai.NotFoundError):
            client.audio.voices.delete("Ann")
    assert parse_error(request_speech(worker, "Ann")) == (400, "invalid_request", "voice")


def test_rejected_upload_writes_no_file(worker, directory):
    expected = sorted(directory.glob("data/**"))
    for name, clip, fields, status, param in [
        ("../up", FIRST_CLIP, {}, 400, "voice_id"),
        ("plain", FIRST_CLIP, {}, 400, "voice_id"),
        ("listed", FIRST_CLIP, {"replace": True}, 409, "voice_id"),
        ("later", FIRST_CLIP, {}, 409, "voice_id"),
        ("new", None, {}, 400, "ref_audio"),
        ("new", b"no audio", {}, 400, "ref_audio"),
        ("new", encode_audio(generate_test_audio(0.3)), {}, 400, "ref_audio"),
        ("new", encode_audio(generate_test_audio(31)), {}, 400, "ref_audio"),
        ("new", encode_audio(make_silence(2)), {}, 400, "ref_audio"),
        ("new", FIRST_CLIP, {"mode": "icl"}, 400, "ref_text"),
        ("new", FIRST_CLIP, {"mode": "named"}, 400, "mode"),
    ]:
        assert parse_error(upload_voice(worker, name, clip, **fields))[::2] == (status, param)
    assert sorted(directory.glob("data/**")) == expected


def test_stored_and_configured_voices_load_and_invalid_files_are_skipped(worker):
    voices = list_voices(worker)
    assert [(voices[name]["source"], voices[name]["ref_lang"]) for name in ("old", "listed", "ready")] == [
        ("upload", "fr"),
        ("config", None),
        ("config", "ta"),
    ]
    assert not {"truncated", "later"} & set(voices)
    assert "later.voice is skipped: it is in format 9, from a later release" in worker.output


def test_changes_in_shared_data_dir_apply_to_the_next_request(worker, directory):
    upload_voice(worker, "shared", FIRST_CLIP).raise_for_status()
    path, moved_path = directory / "data/voices/tts/shared.voice", directory / "moved"
    path.rename(moved_path)
    assert request_speech(worker, "shared").status_code == 400
    moved_path.rename(path)
    assert synthesize_pcm(worker, "shared") == synthesize_pcm(worker, "listed")
    path.unlink()
    assert "shared" not in list_voices(worker)


def test_upload_example_in_docs_runs(worker, directory):
    assert run_command(directory, "sh", "-ec", extract_snippet(worker, "voices.md", "Uploading")).endswith(
        '.deleted"}'
    )
    assert (directory / "hello.mp3").stat().st_size > 1000


def test_segments_are_derived_for_a_model_without_them(worker):
    with connect_client(worker) as client:
        fields = {"model": "whisper-1", "file": encode_audio(generate_test_audio(3))}
        result = client.audio.transcriptions.create(
            **fields, response_format="verbose_json", timestamp_granularities=["word"]
        )
        vtt = client.audio.transcriptions.create(**fields, response_format="vtt")
        with pytest.raises(openai.BadRequestError, match="cannot translate"):
            client.post("/audio/translations", cast_to=object, body={"input_audio": {"data": "AAAA"}})
    assert result.words
    assert " ".join(word.word for word in result.words) == result.text
    assert "".join(segment.text for segment in result.segments).strip() == result.text
    assert all(0 <= word.start <= word.end <= result.duration == 3 for word in result.words)
    assert vtt.count(" --> ") >= len(result.segments)


def test_frame_model_transcribes_each_channel_as_a_mono_file(worker):
    def transcribe_words(pcm, **fields):
        data = {"response_format": "verbose_json", "timestamp_granularities[]": "word", **fields}
        response = worker.http.post("/v1/audio/transcriptions", files={"file": encode_audio(pcm)}, data=data)
        return response.json()["words"]

    channels = [generate_test_audio(2, seed) for seed in (1, 2)]
    words = transcribe_words(np.stack(channels), multichannel="true")
    for channel, pcm in enumerate(channels):
        expected = [word | {"channel": channel} for word in transcribe_words(pcm)]
        assert expected
        assert [word for word in words if word["channel"] == channel] == expected


def test_realtime_transcribes_with_a_frame_model(worker):
    # With threshold 0, the VAD classifies all audio as speech.
    with (
        connect_client(worker) as client,
        open_transcription_session(client, turn_detection={"type": "server_vad", "threshold": 0}) as socket,
    ):
        append_audio(socket, encode_s16(np.concatenate([generate_test_audio(2), make_silence(0.1)])))
        socket.input_audio_buffer.commit()
        events = receive_until(socket, TRANSCRIPTION_COMPLETED)
    deltas = [event.delta for event in events if event.type.endswith(".delta")]
    assert deltas
    assert "".join(deltas) == events[-1].transcript


def test_upload_survives_a_worker_kill(worker, directory):
    """Must be the last test, since it kills the worker."""
    upload_voice(worker, "kept", SECOND_CLIP).raise_for_status()
    expected = synthesize_pcm(worker, "kept")
    worker.process.kill()
    config = (directory / "config.toml").read_text()
    config = config.replace(tiny_kyutai.build_asr_config(directory, threads=1), "")
    with Worker(
        directory / "restarted",
        config.replace('"data"', '"../data"').replace('"voices.json"', '"../voices.json"'),
    ) as restarted:
        assert synthesize_pcm(restarted, "kept") == expected
