"""Every route requires an API key unless it is listed in PUBLIC_ROUTES."""

import socket
from urllib.parse import urlsplit

import httpx
import pytest
from fastapi.routing import iter_route_contexts
from websockets.exceptions import InvalidStatus
from websockets.sync.client import connect

from gateway.bundled import CONFIGS_DIRECTORY
from gateway.config.load import RESERVED_ROUTE, read_config
from gateway.protocols import discover_protocols
from gateway.server.app import create_api
from gateway.server.module_set import create_modules
from gateway.server.options import WorkerOptions
from gateway.services.container import Services
from gateway.supervisor.metrics import Metrics
from gateway.utils.log_config import LogSettings
from testing.kyutai import ASR_PATH, receive_message
from testing.worker import API_KEY

PUBLIC_ROUTES = {
    "GET /api/build_info",
    "GET /api/modules_info",
    "GET /docs",
    "GET /health",
    "GET /health/live",
    "GET /metrics",
    "GET /openapi.json",
}
PROTECTED_ROUTES = {
    "WS /api/asr-streaming",
    "POST /api/asr-streaming",
    "WS /api/whisper",
    "POST /api/whisper",
    "WS /api/tts_streaming",
    "POST /api/tts_streaming",
    "WS /api/piper",
    "POST /api/piper",
    "POST /dev/captioned_speech",
    "WS /api/mimi/send",
    "WS /api/mimi/recv",
    "GET /api/mimi/recv",
    "WS /v1/listen",
    "POST /v1/listen",
    "WS /v1/realtime",
    "POST /v1/realtime/client_secrets",
    "WS /v1/tts/stream",
    "POST /v1/audio/speech",
    "POST /v1/audio/transcriptions",
    "POST /v1/audio/translations",
    "GET /v1/models",
    "GET /v1/models/{model:path}",
    "GET /v1/audio/models",
    *(f"{method} {path}" for path in ("/v1/voices", "/v1/audio/voices") for method in ("GET", "POST")),
    *(f"DELETE {path}/{{voice_id:path}}" for path in ("/v1/voices", "/v1/audio/voices")),
}


def request_status(worker, route, *, headers=None, key=None):
    method, path = route.split()
    if method != "WS":
        params = {"auth_id": key} if key else None
        return httpx.request(method, worker.url + path, headers=headers, params=params).status_code
    try:
        with connect(worker.get_websocket_url(path, auth_id=key), additional_headers=headers):
            return 101
    except InvalidStatus as rejection:
        return rejection.response.status_code


def test_route_lists_are_complete(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    config, _ = read_config(CONFIGS_DIRECTORY / "default.toml", require_variables=False)
    metrics = Metrics()
    modules = create_modules(config, WorkerOptions("", 0, False, LogSettings()), metrics)
    api, _ = create_api(Services(config, modules, metrics), discover_protocols())
    routes = [context.original_route for context in iter_route_contexts(api.routes)]
    actual_routes = {
        f"{method} {route.path}" for route in routes for method in getattr(route, "methods", ["WS"])
    }
    assert {
        route for route in actual_routes if not route.startswith("HEAD")
    } == PUBLIC_ROUTES | PROTECTED_ROUTES
    # Config validation must keep a module from taking the path of any other route.
    unreserved_paths = {route.path for route in routes if not RESERVED_ROUTE.fullmatch(route.path)}
    assert unreserved_paths == {path for module in modules for path in module.config.get_routes()}


@pytest.mark.parametrize("route", sorted(PROTECTED_ROUTES))
def test_wrong_or_missing_key_is_401(worker, route):
    assert request_status(worker, route) == 401
    assert request_status(worker, route, key=API_KEY[:-1]) == 401
    assert request_status(worker, route, headers={"kyutai-api-key": API_KEY + "x"}) == 401
    assert request_status(worker, route, headers={"Authorization": "Bearer wrong"}) == 401
    assert request_status(worker, route, key=API_KEY) != 401


@pytest.mark.parametrize("route", sorted(PUBLIC_ROUTES))
def test_public_routes_show_no_key_or_local_path(worker, route):
    response = httpx.get(worker.url + route.split()[1])
    assert response.status_code == 200
    assert not any(
        secret in response.text for secret in (API_KEY, str(worker.directory), ".cache", "site-packages")
    )


@pytest.mark.parametrize(
    "credentials",
    [
        {"headers": {"kyutai-api-key": API_KEY}},
        {"headers": {"Authorization": f"bearer {API_KEY}"}},
        {"query": {"auth_id": API_KEY}},
        {"query": {"worker_auth_id": API_KEY}},
    ],
    ids=range(4),
)
def test_each_key_location_is_accepted(worker, credentials):
    url = worker.get_websocket_url(ASR_PATH, **{"auth_id": None, **credentials.get("query", {})})
    with connect(url, additional_headers=credentials.get("headers")) as client:
        assert receive_message(client) == {"type": "Ready"}


@pytest.mark.parametrize(
    "path", ["/api/mimi/recv/", "//api/mimi/recv", "/api/mimi/./recv", "/../config.toml"]
)
def test_non_canonical_paths_are_404(worker, path):
    with socket.create_connection(("127.0.0.1", urlsplit(worker.url).port)) as client:
        client.sendall(f"GET {path} HTTP/1.1\r\nHost: x\r\n\r\n".encode())
        assert client.recv(12) == b"HTTP/1.1 404"


def test_401_precedes_the_body_and_has_a_usage_hint(worker):
    with socket.create_connection(("127.0.0.1", urlsplit(worker.url).port), timeout=10) as client:
        client.sendall(f"POST {ASR_PATH} HTTP/1.1\r\nHost: x\r\nContent-Length: 99999\r\n\r\n".encode())
        assert client.recv(12) == b"HTTP/1.1 401"
    assert "Authorization: Bearer KEY" in httpx.post(worker.url + ASR_PATH).json()["detail"]


def test_log_contains_no_key_or_injected_line(worker):
    request_status(worker, f"WS {ASR_PATH}", key=API_KEY)
    request_status(worker, f"WS {ASR_PATH}", key="a-wrong-key")
    httpx.get(f"{worker.url}/{API_KEY}/%0Aforged?auth_id={API_KEY}")
    worker.wait_until(lambda: "forged" in worker.output)
    assert "GET /[redacted]/%0Aforged 404" in worker.output
    assert API_KEY not in worker.output
    assert "a-wrong-key" not in worker.output
