"""TLS, CORS, JSON logs and request ids."""

import json
import ssl
import subprocess

import httpx
import pytest
import trustme
from websockets.sync.client import connect

from testing.kyutai import extract_text, receive_message, stream_audio
from testing.worker import API_KEY, GATEWAY_COMMAND, Worker
from tests.scripts import modules

PREFLIGHT_HEADERS = {
    "Access-Control-Request-Method": "POST",
    "Access-Control-Request-Headers": "authorization",
}
ALLOW_ORIGIN_HEADER = "access-control-allow-origin"


def test_cors_allows_only_listed_origins(server):
    url, origin_header = f"{server.url}/v1/audio/speech", {"Origin": "https://app.example"}
    assert (
        httpx.options(url, headers=origin_header | PREFLIGHT_HEADERS).headers[ALLOW_ORIGIN_HEADER]
        == "https://app.example"
    )
    unauthorized = httpx.post(url, headers=origin_header)
    assert (unauthorized.status_code, unauthorized.headers[ALLOW_ORIGIN_HEADER]) == (
        401,
        "https://app.example",
    )
    assert (
        ALLOW_ORIGIN_HEADER
        not in httpx.options(url, headers={"Origin": "https://other.example"} | PREFLIGHT_HEADERS).headers
    )


def test_request_id_is_echoed_or_generated(server):
    assert (
        server.http.get("/v1/models", headers={"X-Request-Id": "call-7"}).headers["x-request-id"] == "call-7"
    )
    response = server.http.post("/v1/audio/speech", json={"input": "the"}, headers={"X-Request-Id": "a b]"})
    (request_id,) = response.headers.get_list("x-request-id")
    assert request_id.isalnum()
    server.wait_until(lambda: f"[{request_id}] 127.0.0.1 unnamed POST /v1/audio/speech 200" in server.output)
    with connect(server.get_websocket_url("/api/readout")) as client:
        assert receive_message(client) == {"type": "Ready"}
        assert client.response.headers["x-request-id"] != request_id


def test_tls_with_json_logs_and_cors_off_by_default(tmp_path):
    authority, ssl_context = trustme.CA(), ssl.create_default_context()
    authority.configure_trust(ssl_context)
    certificate = authority.issue_cert("127.0.0.1")
    certificate.cert_chain_pems[0].write_to_path(tmp_path / "cert.pem")
    certificate.private_key_pem.write_to_path(tmp_path / "key.pem")
    toml = 'authorized_ids = ["$GATEWAY_API_KEY"]' + modules.build_readout_config(tmp_path)
    args = ["--tls-cert", "cert.pem", "--tls-key", "key.pem", "--log-json"]
    with Worker(tmp_path, toml, args=args, ssl_context=ssl_context) as server:
        assert server.url.startswith("https://")
        pcm, padding = modules.encode_words("the lazy dog"), modules.encode_tokens(*[3] * 8)
        assert (
            extract_text(stream_audio(server, pcm, path="/api/readout", trailing_pcm=padding))
            == "the lazy dog"
        )
        response = server.http.get(f"/{API_KEY}", headers={"Origin": "https://app.example"})
        assert ALLOW_ORIGIN_HEADER not in response.headers
        with pytest.raises(httpx.TransportError):
            httpx.get(server.url.replace("https", "http"))
    lines = [json.loads(line) for line in server.output.splitlines()]
    (line,) = [line for line in lines if line.get("request_id") == response.headers["x-request-id"]]
    assert line.items() >= {"level": "info", "key": "unnamed", "path": "/[redacted]", "status": 404}.items()
    assert API_KEY not in server.output


def test_invalid_certificate_error_names_the_flags(tmp_path):
    (tmp_path / "x.toml").write_text("authorized_ids = []" + modules.build_seconds_config())
    command = [
        *GATEWAY_COMMAND,
        "worker",
        "--config",
        "x.toml",
        "-a",
        "127.0.0.1",
        "-p",
        "0",
        "--tls-cert",
        "x.toml",
    ]
    result = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, timeout=60)
    assert result.returncode == 1
    assert result.stderr.startswith("Error: --tls-cert and --tls-key must name a PEM certificate and its")
