"""Runs a real `gateway worker` for tests and benchmarks."""

import os
import re
import signal
import subprocess
import sys
import time
from pathlib import Path

import httpx
import psutil

from gateway.bundled import CONFIGS_DIRECTORY

API_KEY = "test-key-7f3a9c"
GATEWAY_COMMAND = [sys.executable, "-m", "gateway"]
# The high max_load lets a busy machine admit every stream that has a slot.
CONFIG_HEADER = 'authorized_ids = ["$GATEWAY_API_KEY"]\ndata_dir = "data"\n[limits]\nmax_load = 1000\n'
DEFAULT_CONFIG = (CONFIGS_DIRECTORY / "default.toml").read_text()
# The default config with every module loaded at startup.
PRELOADED_CONFIG = re.sub(r"(?m)^(preload|idle_unload_s) .*\n", "", DEFAULT_CONFIG)
PARAKEET_CONFIG = """
authorized_ids = ["$GATEWAY_API_KEY"]
[modules.parakeet]
type = "Parakeet"
path = "/api/asr-streaming"
model = "nvidia/parakeet-tdt-0.6b-v3"
fallback = "whisper"
[modules.whisper]
type = "Whisper"
path = "/api/whisper"
model = "openai/whisper-base"
"""
WHISPER_CONFIG = """
authorized_ids = ["$GATEWAY_API_KEY"]
[modules.whisper]
type = "Whisper"
path = "/api/asr-streaming"
model = "openai/whisper-base"
"""


class Worker:
    """A context manager that starts a worker and waits until it is ready. `toml=None`: default config."""

    def __init__(self, directory, toml=None, *, args=(), env=None, wait_for_ready=True, ssl_context=None):
        self.directory = Path(directory)
        self.directory.mkdir(parents=True, exist_ok=True)
        self._command = [*GATEWAY_COMMAND, "worker", "--addr", "127.0.0.1", "--port", "0", *args]
        if toml is not None:
            (self.directory / "config.toml").write_text(toml)
            self._command += ["--config", "config.toml"]
        self._env = {
            **os.environ,
            "GATEWAY_API_KEY": API_KEY,
            "XDG_DATA_HOME": str(self.directory),
            **(env or {}),
        }
        self._wait = wait_for_ready
        self.ssl_context = ssl_context  # an SSLContext, for a worker that serves TLS

    def __enter__(self):
        self._start_process(self._command)
        try:
            self._create_client(self.wait_until(lambda: re.search(r'listening on ([^\s"]+)', self.output))[1])
            if self._wait:
                self.wait_until(lambda: self.http.get("/health").status_code == 200, timeout=280)
        except BaseException:
            self.process.kill()
            raise
        return self

    def __exit__(self, *_):
        self.http.close()
        for _ in range(2):  # the second signal skips the drain
            self.process.send_signal(signal.SIGTERM)
            time.sleep(0.1)
        try:
            self.process.wait(10)
        finally:
            self.process.kill()

    def _start_process(self, command):
        with (self.directory / "output.txt").open("w") as output:
            self.process = subprocess.Popen(
                command, cwd=self.directory, env=self._env, stdout=output, stderr=subprocess.STDOUT
            )

    def _create_client(self, url):
        self.url = url
        self.http = httpx.Client(
            base_url=url, headers={"kyutai-api-key": API_KEY}, timeout=120, verify=self.ssl_context or True
        )

    @property
    def output(self):
        return (self.directory / "output.txt").read_text()

    def get_websocket_url(self, path, **query):
        """Return the URL for `path`, with the API key in its query unless `auth_id=None`."""
        params = {name: value for name, value in {"auth_id": API_KEY, **query}.items() if value is not None}
        return str(httpx.URL(self.url.replace("http", "ws", 1) + path, params=params))

    def get_module_health(self, name):
        return self.http.get("/health").json()["modules"][name]

    def get_engine_process(self, name):
        """Return the current engine process of module `name`."""
        return psutil.Process(int(re.findall(rf" {name}: ready in process (\d+)", self.output)[-1]))

    def wait_until(self, condition, timeout=60):
        """Poll `condition` and return its first truthy result. Fail if the worker exits first."""
        deadline = time.monotonic() + timeout
        while True:
            try:
                if result := condition():
                    return result
            except httpx.TransportError:
                pass
            assert self.process.poll() is None, f"the worker exited:\n{self.output}"
            assert time.monotonic() < deadline, f"timed out:\n{self.output}"
            time.sleep(0.05)
