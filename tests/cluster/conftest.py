"""Two replicas of docker/gateway.toml behind docker/haproxy.cfg. `make test-cluster` runs these."""

from contextlib import ExitStack
from pathlib import Path

import pytest

from testing import tiny_kyutai
from testing.kyutai import extract_audio, stream_text
from testing.worker import API_KEY, Worker
from tests.agent.conftest import chat_server  # noqa: F401
from tests.cluster.services import (
    DOCKER_DIRECTORY,
    REDIS_PASSWORD,
    DnsServer,
    HaProxy,
    RedisServer,
    find_free_port,
    wait_until,
)
from tests.conftest import SENTENCE
from tests.rooms import encode_frames

REPLICA_HOSTS = ["127.0.0.2", "127.0.0.3"]


def pytest_ignore_collect(config):
    """These tests need system packages, so they are collected only when their path is given."""
    test_directory = Path(__file__).resolve().parent
    return None if any(Path(arg).resolve().is_relative_to(test_directory) for arg in config.args) else True


class Replica(Worker):
    def __exit__(self, *_):
        super().__exit__()
        assert not any(text in self.output for text in ("Traceback", REDIS_PASSWORD, API_KEY)), self.output

    def wait_until_ready(self):
        self.wait_until(lambda: self.http.get("/health").status_code == 200, timeout=280)

    def restart(self):
        self.__exit__()
        self.__enter__().wait_until_ready()


@pytest.fixture(scope="session")
def directory(tmp_path_factory):
    return tmp_path_factory.mktemp("cluster")


@pytest.fixture(scope="session")
def redis(directory):
    with RedisServer(directory) as redis:
        yield redis


@pytest.fixture(scope="session")
def replica_port():
    return find_free_port(REPLICA_HOSTS[0])


@pytest.fixture(scope="session")
def replicas(directory, redis, replica_port, chat_server):  # noqa: F811
    toml = (DOCKER_DIRECTORY / "gateway.toml").read_text() + tiny_kyutai.build_tts_config(
        directory, path="/api/tts_tiny", dtype_override="f32"
    )
    toml += '[modules.agent]\ntype = "Agent"\npath = "/api/chat"\n'
    toml += f'llm = {{ url = "{chat_server.url}", model = "scripted" }}\n'
    # Admit by slots only, so that a busy test machine does not cause rejections.
    toml = toml.replace("[limits]\n", "[limits]\nmax_load = 1000\n")
    # Each engine gets one thread, since both replicas share the cores.
    env = {"GATEWAY_REDIS_URL": redis.url, "XDG_DATA_HOME": str(directory / "data"), "PYTHON_CPU_COUNT": "1"}
    with ExitStack() as stack:
        replicas = []
        for host in REPLICA_HOSTS:
            args = ["--addr", host, "--port", str(replica_port), "--log", "trace"]
            replicas.append(
                stack.enter_context(Replica(directory / host, toml, args=args, env=env, wait_for_ready=False))
            )
        for replica in replicas:
            replica.wait_until_ready()
        yield replicas


@pytest.fixture(scope="session")
def dns():
    with DnsServer(REPLICA_HOSTS) as dns:
        yield dns


@pytest.fixture(scope="session")
def haproxy(directory, dns, replica_port):
    with HaProxy(directory, dns, replica_port) as haproxy:
        yield haproxy
    assert API_KEY not in haproxy.output


@pytest.fixture
def proxy(haproxy, replicas):
    wait_until(lambda: haproxy.count_healthy_replicas() == len(replicas))
    return haproxy


@pytest.fixture(scope="session")
def replica_speech(replicas):
    return extract_audio(stream_text(replicas[0], SENTENCE))


@pytest.fixture(scope="session")
def frames(replica_speech):
    return encode_frames(replica_speech)
