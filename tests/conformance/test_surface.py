"""Rooms, HTTP statuses, info routes and metrics against moshi-server."""

import re
import struct
from contextlib import ExitStack

import httpx
import numpy as np
import pytest
from websockets.exceptions import InvalidStatus
from websockets.sync.client import connect

from testing import kyutai
from testing.worker import API_KEY
from tests.conformance.compare import describe_wire_types
from tests.conformance.summaries import compute_frame_levels, summarize_tagged_message

WEBSOCKET_PATHS = ["/api/asr", "/api/single", "/api/tts_streaming", "/api/rooms/send", "/api/rooms/recv"]
TTS_REQUEST = {"text": ["a"], "seed": 1, "temperature": 0, "top_k": 1, "voice": "ready"}


def test_room_messages_match(servers):
    frames = np.random.default_rng(0).integers(0, 2048, (12, 8))

    def run_scenario(server):
        with ExitStack() as stack:
            listener = stack.enter_context(connect(server.get_websocket_url("/api/rooms/recv")))
            received = [listener.recv(60), listener.recv(60)]
            producer = stack.enter_context(
                connect(server.get_websocket_url("/api/rooms/send", room_id="lobby"))
            )
            messages = [b"\x09" + struct.pack("<8I", *frame) for frame in frames]
            for message in [*messages[:5], "\x02héllo".encode(), *messages[5:]]:
                producer.send(message)
                received.append(next(data for data in listener if data != b"\x06"))
        return {
            "messages": [summarize_tagged_message(data) for data in received],
            "loudness": compute_frame_levels(received),
        }

    actual, expected = servers.collect_results("room", run_scenario)
    assert actual["messages"] == expected["messages"]
    assert actual["loudness"] == pytest.approx(expected["loudness"], rel=0.15, abs=2e-3)


def get_upgrade_status(url, headers=None):
    try:
        with connect(url, additional_headers=headers):
            return 101
    except InvalidStatus as error:
        return error.response.status_code


def test_http_statuses_match(servers):
    def run_scenario(server):
        statuses, wav = {}, kyutai.encode_audio(kyutai.make_silence(0.08))
        for path in WEBSOCKET_PATHS:
            url_without_key = server.get_websocket_url(path, auth_id=None, voice="ready", room_id="hall")
            statuses[f"WS {path}"] = [
                get_upgrade_status(url_without_key),
                get_upgrade_status(f"{url_without_key}&auth_id=wrong"),
                get_upgrade_status(f"{url_without_key}&auth_id={API_KEY}", {"kyutai-api-key": "wrong"}),
                get_upgrade_status(url_without_key, {"kyutai-api-key": API_KEY}),
            ]
        for query in ({"format": "Mp3"}, {"seed": "x"}):
            statuses[f"WS {query}"] = get_upgrade_status(
                server.get_websocket_url("/api/tts_streaming", voice="ready", **query)
            )
        for path, body in {"/api/asr": {"content": wav}, "/api/tts": {"json": TTS_REQUEST}}.items():
            response = server.http.post(path, **body)
            unauthenticated = httpx.post(server.url + path, **body)
            statuses[f"POST {path}"] = [
                response.status_code,
                response.headers["content-type"],
                unauthenticated.status_code,
            ]
        for path in ("/api/build_info", "/api/modules_info", "/metrics", "/nothing", "/"):
            statuses[f"GET {path}"] = httpx.get(server.url + path).status_code
        return statuses

    actual, expected = servers.collect_results("statuses", run_scenario)
    assert actual == expected


def test_full_module_rejection_and_info_routes_match(servers):
    def run_scenario(server):
        server.wait_until(lambda: server.http.get("/api/modules_info").json()[0]["used_slots"] == "0")
        with ExitStack() as stack:
            sockets = [stack.enter_context(connect(server.get_websocket_url("/api/asr"))) for _ in range(9)]
            first_messages = [socket.recv(60) for socket in sockets]
            modules = server.http.get("/api/modules_info").json()
            remaining_messages = list(sockets[-1])
        for module in modules:
            for key in ("lm", "audio_tokenizer"):  # the gateway omits the directory
                module[key] = module[key].rpartition("/")[2]
        build_info_types = {
            key: type(value).__name__ for key, value in server.http.get("/api/build_info").json().items()
        }
        return [
            [data.hex() for data in first_messages],
            describe_wire_types(first_messages[-1]),
            remaining_messages,
            modules,
            build_info_types,
        ]

    actual, expected = servers.collect_results("full", run_scenario)
    assert actual == expected


def test_metrics_include_every_moshi_server_series(servers):
    def run_scenario(server):
        with connect(server.get_websocket_url("/api/asr")) as socket:
            kyutai.send_audio(socket, kyutai.make_silence(0.08))
            assert [kyutai.receive_message(socket)["type"] for _ in range(2)] == ["Ready", "Step"]
        server.wait_until(lambda: "asr_connection_num_steps" in server.http.get("/metrics").text)
        text = server.http.get("/metrics").text
        # Prometheus 3 reads le="2" and le="2.0" as one label value.
        text = re.sub(r'\ble="([^"]+)"', lambda bound: f'le="{float(bound[1])}"', text)
        return sorted(re.findall(r"^(# TYPE .+|\w\S+)", text, re.MULTILINE))

    actual, expected = servers.collect_results("metrics", run_scenario)
    assert 'asr_connect{handler="all"}' in expected
    assert set(expected) <= set(actual)
