"""The `voices` table of a Remote module whose backend is down at startup."""

import subprocess

import pytest

from testing.kyutai import encode_audio
from testing.tiny_kyutai import format_module_config
from testing.worker import CONFIG_HEADER, GATEWAY_COMMAND, Worker
from tests.engines.fake_backend import FakeBackend, generate_tone


@pytest.fixture
def backend():
    return FakeBackend()  # its port is reserved, but refuses connections until `start`


@pytest.fixture
def module_config(backend):
    keys = {"task": "tts", "url": backend.url, "cloning": True, "voices": {"anna": "anna.wav"}}
    return format_module_config("remote", "Remote", keys)


def test_clips_are_added_once_the_backend_accepts_them(backend, module_config, tmp_path):
    (tmp_path / "anna.wav").write_bytes(encode_audio(generate_tone(0, 24_000, 24_000)))
    with Worker(tmp_path, CONFIG_HEADER + module_config, wait_for_ready=False) as worker:
        worker.wait_until(lambda: worker.get_module_health("remote")["state"] == "waiting")
        backend.faults = [None, 500, 500, 500]  # the probe succeeds, and each attempt of the upload fails
        backend.start()
        try:
            worker.wait_until(lambda: worker.get_module_health("remote")["state"] == "ready")
            voices = worker.http.get("/v1/voices").json()["voices"]
            worker.http.post("/v1/audio/speech", json={"input": "Hi."}).raise_for_status()
        finally:
            backend.stop()
    assert [(voice["id"], voice["source"], voice["default"]) for voice in voices] == [
        ("anna", "model", True),
        ("plain", "model", False),
        ("Asha", "model", False),
    ]
    assert backend.requests[-1]["voice"] == backend.voices[-1]["id"]
    assert "voices.anna: the backend failed with status 500" in worker.output
    assert "Traceback" not in worker.output


def test_invalid_clip_stops_the_worker_while_the_backend_is_down(module_config, tmp_path):
    (tmp_path / "anna.wav").write_text("not audio")
    (tmp_path / "config.toml").write_text(f'authorized_ids = ["key-for-test"]\n{module_config}')
    command = [*GATEWAY_COMMAND, "worker", "--addr", "127.0.0.1", "--port", "0", "--config", "config.toml"]
    result = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, timeout=120)
    assert result.returncode == 1
    assert "modules.remote: voices.anna: the file is not audio" in result.stderr
