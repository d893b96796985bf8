"""The `[cluster]` section without a Redis server. The tests that need one are in tests/cluster."""

import socket
import subprocess
import sys

import pytest

from gateway.config.load import read_config
from testing import tiny_kyutai
from testing.worker import Worker
from tests.scripts import modules

PASSWORD = "hunter-2e7b"


def build_config(url):
    return f'authorized_ids = ["$GATEWAY_API_KEY"]\n[cluster]\nredis_url = "{url}"\n'


def validate_url(tmp_path, url):
    (tmp_path / "config.toml").write_text(build_config(url) + modules.build_seconds_config())
    return read_config(tmp_path / "config.toml", require_variables=False)[1]


@pytest.mark.parametrize(
    "url", ["$URL", "${URL}", "redis://valkey", "rediss://me:a%24b@[::1]:6380/2", "unix:///run/redis.sock"]
)
def test_valid_redis_url_is_accepted(tmp_path, url):
    assert not validate_url(tmp_path, url).errors


@pytest.mark.parametrize(
    "url",
    ["http://:{}@host", "redis://:{}/x@host", "redis://:{}#x@host", "redis://:{}@host/one", "redis://:${}@h"],
)
def test_invalid_redis_url_is_reported_without_its_password(tmp_path, url):
    (error,) = validate_url(tmp_path, url.format(PASSWORD)).errors
    assert "redis_url" in error and PASSWORD not in error


@pytest.mark.parametrize(
    ("hidden_package", "url", "message"),
    [
        ("redis", "redis://127.0.0.1", "install it with: pip install redis"),
        ("nothing", f"redis://:{PASSWORD}/x@127.0.0.1", "cluster.redis_url must be redis://"),
        ("nothing", f"redis://:{PASSWORD}@127.0.0.1?tls=yes", "cluster.redis_url has an option"),
    ],
    ids=["no extra", "bad variable", "bad option"],
)
def test_worker_exits_with_the_cause_of_a_permanent_redis_error(
    tmp_path, monkeypatch, hidden_package, url, message
):
    monkeypatch.setenv("GATEWAY_API_KEY", "key-of-the-test")
    monkeypatch.setenv("URL", url)
    (tmp_path / "config.toml").write_text(build_config("$URL") + tiny_kyutai.build_rooms_config())
    script = f"import sys; sys.modules[{hidden_package!r}] = None; from gateway.cli import app; app()"
    args = ["worker", "--addr", "127.0.0.1", "--port", "0", "--config", tmp_path / "config.toml"]
    result = subprocess.run(
        [sys.executable, "-c", script, *args], capture_output=True, text=True, timeout=120
    )
    assert result.returncode == 1 and message in result.stderr
    assert PASSWORD not in result.stderr and "Traceback" not in result.stderr


def test_worker_starts_while_redis_is_unreachable(tmp_path):
    with socket.socket() as unlistening_socket:
        unlistening_socket.bind(("127.0.0.1", 0))
        env = {"URL": f"redis://:{PASSWORD}@127.0.0.1:{unlistening_socket.getsockname()[1]}"}
        with Worker(tmp_path, build_config("$URL") + tiny_kyutai.build_rooms_config(), env=env) as worker:
            assert worker.http.get("/health").json()["status"] == "ok"
    assert worker.output.count("until Redis is back") == 1
    assert PASSWORD not in worker.output and "Traceback" not in worker.output
