"""Each limit gives a specific error, without allocating memory in proportion to the input."""

import resource
import socket
from contextlib import ExitStack
from urllib.parse import urlsplit

import httpx
import psutil
import pytest
from websockets.exceptions import ConnectionClosedError
from websockets.sync.client import connect

from testing.kyutai import encode_audio, make_silence, receive_all, receive_message
from testing.worker import API_KEY
from tests.metrics import get_metric
from tests.production.conftest import LIMITED_KEY, count_used_slots

READOUT_PATH = "/api/readout"


@pytest.fixture(autouse=True)
def memory_limit(server):
    process = psutil.Process(server.process.pid)
    process.rlimit(resource.RLIMIT_DATA, (process.memory_info().data + 200_000_000, resource.RLIM_INFINITY))
    yield
    process.rlimit(resource.RLIMIT_DATA, (resource.RLIM_INFINITY,) * 2)


def send_raw_request(server, head):
    client = socket.create_connection(("127.0.0.1", urlsplit(server.url).port), timeout=10)
    client.sendall(head.replace("\n", "\r\n").encode())
    return client


def format_upload_head(content_length):
    headers = f"Host: x\nkyutai-api-key: {API_KEY}\nContent-Length: {content_length}\n"
    return f"POST {READOUT_PATH} HTTP/1.1\n{headers}\n"


def get_error(response):
    return response.status_code, response.json()["detail"]


def test_oversized_content_length_is_413_before_the_body(server):
    with send_raw_request(server, format_upload_head(10**12)) as client:
        assert client.recv(12) == b"HTTP/1.1 413"


def test_oversized_chunked_upload_is_413(server):
    response = server.http.post(READOUT_PATH, content=(bytes(100_000) for _ in range(40)))
    assert get_error(response) == (413, "the request body is over the limit of 3000000 bytes")


def test_audio_over_upload_seconds_is_413(server):
    response = server.http.post(READOUT_PATH, content=encode_audio(make_silence(600), "flac", "flac", 8000))
    assert get_error(response) == (413, "the audio is longer than the limit of 60 s")


def test_full_spool_is_503(server):
    with send_raw_request(server, format_upload_head(2_900_000)) as first_upload:
        first_upload.sendall(bytes(2_800_000))
        server.wait_until(lambda: get_metric(server, "gateway_spool_bytes") == 2_800_000)
        response = server.http.post(READOUT_PATH, content=bytes(2_000_000))
    assert get_error(response) == (503, "too many uploads are in progress")
    assert response.headers["retry-after"] == "1"


def test_full_disk_is_503(server):
    process = psutil.Process(server.process.pid)
    process.rlimit(resource.RLIMIT_FSIZE, (1_500_000 + len(server.output), resource.RLIM_INFINITY))
    try:
        response = server.http.post(READOUT_PATH, content=bytes(2_999_999))
    finally:
        process.rlimit(resource.RLIMIT_FSIZE, (resource.RLIM_INFINITY,) * 2)
    assert get_error(response) == (503, "the upload cannot be stored: File too large")


def test_oversized_websocket_message_closes_with_1009(server):
    with connect(server.get_websocket_url(READOUT_PATH)) as client:
        receive_message(client)
        with pytest.raises(ConnectionClosedError, match="1009"):
            client.send(bytes(1_000_001))
            client.recv(10)


@pytest.mark.parametrize(
    ("path", "field", "expected_status"), [("/api/tones", "text", 413), ("/v1/audio/speech", "input", 400)]
)
def test_text_over_speech_characters_is_rejected(server, path, field, expected_status):
    status, message = get_error(server.http.post(path, json={field: "a" * 4097}))
    assert status == expected_status
    assert "4096" in message


def test_oversized_headers_are_400(server):
    with send_raw_request(server, "GET /health HTTP/1.1\nHost: x\nA: " + "a" * 70_000) as client:
        assert client.recv(12) == b"HTTP/1.1 400"


def test_http_request_to_a_full_module_is_503_after_queueing(server):
    with ExitStack() as stack:
        for _ in range(4):
            receive_message(stack.enter_context(connect(server.get_websocket_url("/api/faulty"))))
        response = server.http.post("/api/faulty", content=encode_audio(make_silence(1)))
    assert (*get_error(response), response.headers["retry-after"]) == (503, "no free channels", "1")


def test_named_key_has_its_own_stream_limit_and_metrics(server):
    server.wait_until(lambda: count_used_slots(server) == 0)
    with ExitStack() as stack:
        limited_clients = [
            stack.enter_context(connect(server.get_websocket_url(READOUT_PATH, auth_id=LIMITED_KEY)))
            for _ in range(3)
        ]
        assert [receive_message(client) for client in limited_clients[:2]] == [{"type": "Ready"}] * 2
        assert receive_all(limited_clients[2]) == [
            {"type": "Error", "message": "API key 'small' reached max_streams=2"}
        ]
        response = httpx.post(
            f"{server.url}{READOUT_PATH}?auth_id={LIMITED_KEY}", content=encode_audio(make_silence(1))
        )
        assert (response.status_code, response.headers["retry-after"]) == (429, "1")
        assert receive_message(stack.enter_context(connect(server.get_websocket_url(READOUT_PATH)))) == {
            "type": "Ready"
        }
        assert get_metric(server, 'gateway_key_streams{key="small"}') == 2
    server.wait_until(lambda: count_used_slots(server) == 0)
    assert (
        httpx.post(
            f"{server.url}{READOUT_PATH}?auth_id={LIMITED_KEY}", content=encode_audio(make_silence(2))
        ).status_code
        == 200
    )
    assert get_metric(server, 'gateway_key_audio_seconds_total{key="small"}') == 2
    assert get_metric(server, 'gateway_key_refused_total{key="small"}') == 2
    assert f" small POST {READOUT_PATH} 429 " in server.output
    assert LIMITED_KEY not in server.output + server.http.get("/metrics").text
