"""Runs the real moshi-server 0.6.4. The environment variable MOSHI_SERVER is the path of its binary."""

import os
import socket

from testing.worker import API_KEY, Worker

MOSHI_SERVER_BINARY = os.environ.get("MOSHI_SERVER")

# A config header for both servers. moshi-server requires all these keys, and does not expand $VAR.
COMMON_CONFIG_HEADER = f"""
static_dir = "static"
log_dir = "logs"
instance_name = "test"
authorized_ids = ["{API_KEY}"]
"""


class MoshiServer(Worker):
    """A context manager with the interface of `Worker`."""

    def __init__(self, directory, toml, *, env=None, binary=MOSHI_SERVER_BINARY):
        super().__init__(directory, toml, env=env)
        self._binary = binary

    def __enter__(self):
        # With --port 0, moshi-server does not log the port that it binds.
        with socket.create_server(("127.0.0.1", 0)) as probe:
            port = probe.getsockname()[1]
        address = ["--addr", "127.0.0.1", "--port", str(port)]
        self._start_process([self._binary, "worker", "--cpu", "--config", "config.toml", *address])
        self._create_client(f"http://127.0.0.1:{port}")
        try:
            self.wait_until(lambda: self.http.get("/api/build_info").status_code == 200, timeout=280)
        except BaseException:
            self.__exit__()
            raise
        return self

    def __exit__(self, *_):
        self.http.close()
        self.process.kill()  # it has no graceful shutdown
        self.process.wait()
