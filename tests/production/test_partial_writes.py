"""An interrupted download or a full disk leaves no partial file that looks complete."""

import hashlib
import os
import resource
import subprocess
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import numpy as np
import pytest

from gateway.services.voices.store import VoiceStore
from gateway.services.voices.voice import Voice
from gateway.streams import VoiceClip
from testing import tiny_kyutai
from testing.worker import GATEWAY_COMMAND

WEIGHTS = bytes(range(256)) * 4000


class TruncatingHubHandler(BaseHTTPRequestHandler):
    """Sends `server.max_body_bytes` of the file once, and then 403. If that is None, sends all of it."""

    def do_HEAD(self):
        self.send_response(200)
        self.send_header("X-Repo-Commit", "1" * 40)
        self.send_header("ETag", hashlib.sha256(WEIGHTS).hexdigest())
        self.send_header("Content-Length", str(len(WEIGHTS)))
        self.end_headers()

    def do_GET(self):
        if self.server.max_body_bytes == 0:
            self.send_error(403)
            return
        self.do_HEAD()
        self.wfile.write(WEIGHTS[: self.server.max_body_bytes])
        self.server.max_body_bytes = self.server.max_body_bytes and 0

    def log_message(self, *_):
        pass


def test_interrupted_download_leaves_no_file_and_can_be_retried(tmp_path):
    def run_download():
        command = [*GATEWAY_COMMAND, "validate", "--download", "x.toml"]
        return subprocess.run(command, cwd=tmp_path, env=env, capture_output=True, text=True, timeout=60)

    rooms_config = tiny_kyutai.build_rooms_config(audio_tokenizer_file="hf://some/codec/model.safetensors")
    (tmp_path / "x.toml").write_text(f"authorized_ids = []\n{rooms_config}")
    with ThreadingHTTPServer(("127.0.0.1", 0), TruncatingHubHandler) as hub:
        threading.Thread(target=hub.serve_forever, daemon=True).start()
        env = {name: value for name, value in os.environ.items() if not name.startswith("HF_")}
        env |= {"HF_ENDPOINT": f"http://127.0.0.1:{hub.server_port}", "HF_HOME": str(tmp_path / "cache")}
        hub.max_body_bytes = len(WEIGHTS) // 2
        failed_result = run_download()
        assert (failed_result.returncode, "Traceback" in failed_result.stderr) == (1, False)
        assert "hf://some/codec/model.safetensors: cannot be fetched" in failed_result.stderr
        assert not list(tmp_path.rglob("model.safetensors"))
        hub.max_body_bytes = None
        assert run_download().returncode == 0
        hub.shutdown()
    assert [file.read_bytes() for file in tmp_path.rglob("model.safetensors")] == [WEIGHTS]


def test_failed_voice_write_keeps_the_previous_voice(tmp_path):
    store, voice = VoiceStore(tmp_path, "tts"), Voice("ann", "upload", "spk", "en")
    store.write(voice, VoiceClip("ann", np.ones(100, np.float32), 8000, "old", "en"), may_replace=False)
    original_limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (10_000, original_limits[1]))
    try:
        with pytest.raises(OSError, match="too large"):
            store.write(voice, VoiceClip("ann", np.ones(8000, np.float32), 8000, "new", "en"), True)
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, original_limits)
    assert list(store.directory.iterdir()) == [store.get_path("ann")]
    assert store.read(store.get_path("ann"))[1].text == "old"
