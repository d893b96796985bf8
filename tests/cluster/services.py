"""Redis, HAProxy, Prometheus and a DNS server for the replicas, each on its own loopback address."""

import json
import os
import re
import socket
import socketserver
import struct
import subprocess
import threading
import time
from pathlib import Path

import httpx
import redis

from testing.worker import API_KEY, Worker

DOCKER_DIRECTORY = Path(__file__).parents[2] / "docker"
REDIS_PASSWORD = "redis-password-51c0"
REDIS_SERVER = os.environ.get("REDIS_SERVER", "redis-server")


def find_free_port(host):
    with socket.create_server((host, 0)) as probe:
        return probe.getsockname()[1]


def wait_until(condition, timeout_seconds=60):
    deadline = time.monotonic() + timeout_seconds
    while True:
        try:
            if result := condition():
                return result
        except httpx.TransportError, redis.ConnectionError:
            pass
        assert time.monotonic() < deadline, "timed out"
        time.sleep(0.05)


class Subprocess:
    """A context manager that can be entered again after it exits."""

    def __init__(self, log_file, command, env=None):
        self._log_file, self._command, self._env = log_file, command, {**os.environ, **(env or {})}

    def __enter__(self):
        with self._log_file.open("a") as log:
            self.process = subprocess.Popen(
                self._command, cwd=self._log_file.parent, env=self._env, stdout=log, stderr=subprocess.STDOUT
            )
        try:
            wait_until(lambda: self.process.poll() is not None or self.is_ready())
            assert self.process.poll() is None, self.output
        except BaseException:
            self.__exit__()
            raise
        return self

    def __exit__(self, *_):
        self.process.kill()
        self.process.wait()

    @property
    def output(self):
        return self._log_file.read_text()


class RedisServer(Subprocess):
    def __init__(self, directory, host="127.0.0.4"):
        port = find_free_port(host)
        options = ["--bind", host, "--port", str(port), "--save", "", "--requirepass", REDIS_PASSWORD]
        super().__init__(directory / "redis.log", [REDIS_SERVER, *options])
        self.url = f"redis://:{REDIS_PASSWORD}@{host}:{port}"
        self.client = redis.Redis.from_url(self.url)

    def is_ready(self):
        return self.client.ping()


class Prometheus(Subprocess):
    """Scrapes `worker` under the job name of the shipped config."""

    def __init__(self, directory, worker, host="127.0.0.7"):
        job = {"job_name": "gateway", "static_configs": [{"targets": [worker.url.removeprefix("http://")]}]}
        config = {"global": {"scrape_interval": "1s"}, "scrape_configs": [job]}
        (directory / "prometheus.yml").write_text(json.dumps(config))
        address = f"{host}:{find_free_port(host)}"
        options = [
            "--config.file=prometheus.yml",
            "--storage.tsdb.path=series",
            f"--web.listen-address={address}",
        ]
        super().__init__(directory / "prometheus.log", ["prometheus", *options])
        self._client = httpx.Client(base_url=f"http://{address}")

    def is_ready(self):
        return self._client.get("/-/ready").is_success

    def run_query(self, query):
        response = self._client.get("/api/v1/query", params={"query": query})
        assert response.is_success, response.text
        return response.json()["data"]["result"]


class HaProxy(Subprocess):
    """The shipped config, unchanged. Clients use it as they would a `Worker`."""

    get_websocket_url, ssl_context = Worker.get_websocket_url, None

    def __init__(self, directory, dns, replica_port):
        client_address, stats_address = (
            f"{host}:{find_free_port(host)}" for host in ("127.0.0.5", "127.0.0.6")
        )
        env = {
            "GATEWAY_BIND": client_address,
            "GATEWAY_STATS": stats_address,
            "GATEWAY_DNS": "{}:{}".format(*dns.server_address),
            "GATEWAY_REPLICAS": f"gateway:{replica_port}",
        }
        super().__init__(
            directory / "haproxy.log", ["haproxy", "-db", "-f", DOCKER_DIRECTORY / "haproxy.cfg"], env
        )
        self.url = f"http://{client_address}"
        self._stats_client = httpx.Client(base_url=f"http://{stats_address}")
        self.http = httpx.Client(base_url=self.url, headers={"kyutai-api-key": API_KEY}, timeout=120)

    def is_ready(self):
        return self._stats_client.get("/health").is_success

    def get_metrics(self):
        return self._stats_client.get("/metrics?no-maint").text

    def count_healthy_replicas(self):
        """Count the replicas that passed their last health check and receive requests."""
        metrics = self.get_metrics()
        passed, up = (
            set(re.findall(rf'^haproxy_server_{name}.*server="(\w+)",state="{state}"}} 1$', metrics, re.M))
            for name, state in (("check_status", "L7OK"), ("status", "UP"))
        )
        return len(passed & up)


class DnsServer(socketserver.UDPServer):
    """Resolves any name to `addresses`, as Docker's and Kubernetes' name servers do for a service."""

    def __init__(self, addresses):
        super().__init__(("127.0.0.1", 0), socketserver.BaseRequestHandler)
        self.addresses = addresses
        threading.Thread(target=self.serve_forever, daemon=True).start()

    def finish_request(self, request, client):
        query, server = request
        question = query[12 : query.index(0, 12) + 5]
        addresses = self.addresses if question.endswith(b"\0\1\0\1") else []
        header = query[:2] + struct.pack(">5H", 0x8180, 1, len(addresses), 0, 0)
        records = [struct.pack(">3HIH4s", 0xC00C, 1, 1, 0, 4, socket.inet_aton(host)) for host in addresses]
        server.sendto(b"".join([header, question, *records]), client)

    def __exit__(self, *_):
        self.shutdown()
        self.server_close()
