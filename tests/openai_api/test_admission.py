"""Admission limits and engine faults, on a dedicated worker whose engines are suspended and killed."""

import json
import socket
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

import httpx
import pytest
from websockets.sync.client import connect

from testing.worker import Worker
from tests.conftest import SENTENCE
from tests.openai_api.conftest import parse_error
from tests.openai_api.multiplexed import collect_contexts, receive_message, send_message

SPEECH_PATH = "/v1/audio/speech"
# Speed 0.25 quadruples the output of the engine, so socket buffers fill quickly.
LONG_REQUEST = {"input": f"{SENTENCE} " * 55, "speed": 0.25, "response_format": "pcm"}
PIPER_KEYS = """
type = "Piper"
threads = 1
voices.ljspeech = "hf://rhasspy/piper-voices/en/en_US/ljspeech/medium/en_US-ljspeech-medium.onnx"
"""
CONFIG = f"""
authorized_ids = ["$GATEWAY_API_KEY"]
limits = {{ http_lag_s = 0.3, socket_lag_s = 0.3, max_load = 1000, upload_bytes = 5000, spool_bytes = 4000 }}

[openai]
default_format = "wav"
stream = false
normalize = false
public_lists = true
model_aliases = {{ kokoro = "deadline" }}

[modules.limited]{PIPER_KEYS}path = "/limited"
max_pending = 2

[modules.deadline]{PIPER_KEYS}path = "/deadline"
first_audio_s = 0.5
"""


@pytest.fixture(scope="module")
def worker(tmp_path_factory):
    with Worker(tmp_path_factory.mktemp("admission"), CONFIG) as worker:
        yield worker
    assert "Traceback" not in worker.output, worker.output


def get_server_stats(worker):
    return worker.http.get("/health").json()["server"]


@contextmanager
def suspend_process(process):
    process.suspend()
    try:
        yield
    finally:
        process.resume()


def test_openai_settings_emulate_maya3_and_s2_pro(worker):
    response = worker.http.post(SPEECH_PATH, json={"input": "Hi.", "model": "s2pro-egy"})
    assert (response.headers["content-type"], response.headers["x-maya3-normalized"]) == ("audio/wav", "0")
    assert int(response.headers["content-length"]) == int.from_bytes(response.content[4:8], "little") + 8
    health = httpx.get(f"{worker.url}/health").json()
    expected = {"status": "ok", "ready": True, "loading": False, "model": "limited", "voices": ["ljspeech"]}
    assert health.items() >= expected.items()
    expected = {"max_pending": 2, "queue_deadline_ms": 60_000, "normalise": False, "waiting": 0, "jobs": 0}
    assert health["server"].items() >= expected.items()


def test_public_lists_opens_only_the_list_routes(worker):
    assert httpx.get(f"{worker.url}/v1/audio/voices").status_code == 200
    assert httpx.post(f"{worker.url}/v1/audio/voices").status_code == 401
    assert httpx.post(worker.url + SPEECH_PATH, json={"input": "Hi."}).status_code == 401


def test_request_over_max_pending_is_rejected_immediately(worker):
    def request_speech():
        return worker.http.post(SPEECH_PATH, json={"input": "Hi."})

    with ThreadPoolExecutor() as pool:
        with suspend_process(worker.get_engine_process("limited")):
            futures = [pool.submit(request_speech) for _ in range(2)]
            worker.wait_until(lambda: get_server_stats(worker)["waiting"] == 2)
            rejected = request_speech()
        assert [future.result().status_code for future in futures] == [200, 200]
    assert (parse_error(rejected), rejected.headers["retry-after"]) == ((503, "overloaded", None), "1")
    assert get_server_stats(worker)["rejected_pending"] == 1


def test_kyutai_post_queues_beyond_max_pending_and_is_not_counted(worker):
    baseline = get_server_stats(worker)
    with ThreadPoolExecutor() as pool:
        with suspend_process(worker.get_engine_process("limited")):
            futures = [pool.submit(worker.http.post, "/limited", json={"text": "Hi."}) for _ in range(3)]
            worker.wait_until(lambda: get_server_stats(worker)["jobs"] == 3)
        assert [future.result().status_code for future in futures] == [200] * 3
    assert get_server_stats(worker) == baseline


@pytest.mark.parametrize(
    ("path", "param", "status", "code"),
    [("/limited", "text", 413, "too_large"), (SPEECH_PATH, "input", 400, "invalid_request")],
)
def test_text_over_speech_characters_has_the_status_of_its_protocol(worker, path, param, status, code):
    assert parse_error(worker.http.post(path, json={param: "a" * 4097})) == (status, code, param)


@pytest.mark.parametrize("delivery", [{"stream": True}, {"stream": False}, {"stream_format": "sse"}])
def test_first_audio_timeout_is_503(worker, delivery):
    with suspend_process(worker.get_engine_process("deadline")):
        response = worker.http.post(SPEECH_PATH, json={"input": "Hi.", "model": "kokoro", **delivery})
        assert worker.get_module_health("deadline")["used_slots"] == 0
    assert (parse_error(response), response.headers["retry-after"]) == ((503, "overloaded", None), "1")


def test_first_audio_timeout_ends_a_context_with_one_error(worker):
    with (
        suspend_process(worker.get_engine_process("deadline")),
        connect(worker.get_websocket_url("/v1/tts/stream", model="deadline")) as client,
    ):
        receive_message(client)
        send_message(client, "speak", "a", text="Hi.")
        assert [message["code"] for message in collect_contexts(client, 1)["a"]] == ["overloaded"]


@pytest.mark.parametrize("stream", [True, False])
def test_disconnect_before_first_audio_releases_the_slot(worker, stream):
    with suspend_process(worker.get_engine_process("limited")):
        with pytest.raises(httpx.ReadTimeout):
            worker.http.post(
                SPEECH_PATH, json=LONG_REQUEST | {"stream": stream}, timeout=httpx.Timeout(60, read=0.3)
            )
        worker.wait_until(
            lambda: get_server_stats(worker)["jobs"] == get_server_stats(worker)["waiting"] == 0, timeout=20
        )


def test_disconnect_during_audio_cancels_synthesis(worker):
    baseline = get_server_stats(worker)
    with worker.http.stream("POST", SPEECH_PATH, json=LONG_REQUEST | {"speed": 4, "stream": True}):
        pass
    worker.wait_until(lambda: get_server_stats(worker)["jobs"] == 0)
    assert get_server_stats(worker)["client_gone"] == baseline.get("client_gone", 0) + 1


def test_slow_http_consumer_loses_its_slot_and_gets_a_truncated_body(worker):
    baseline = get_server_stats(worker).get("slow_consumer", 0)
    with worker.http.stream(
        "POST", SPEECH_PATH, json=LONG_REQUEST | {"stream": True, "sample_rate": 48_000}
    ) as response:
        worker.wait_until(lambda: get_server_stats(worker)["jobs"] == 0, timeout=200)
        with pytest.raises(httpx.RemoteProtocolError):
            response.read()
    assert get_server_stats(worker)["slow_consumer"] == baseline + 1


def test_slow_websocket_consumer_loses_its_context_but_not_its_connection(worker):
    url = httpx.URL(worker.url)
    small_buffer_socket = socket.socket()
    small_buffer_socket.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, 1 << 16)
    small_buffer_socket.connect((url.host, url.port))
    with connect(
        worker.get_websocket_url("/v1/tts/stream"), sock=small_buffer_socket, max_queue=1, ping_interval=None
    ) as client:
        receive_message(client)
        send_message(client, "speak", "a", text=LONG_REQUEST["input"], speed=0.25)
        receive_message(client)
        worker.wait_until(lambda: get_server_stats(worker)["jobs"] == 0, timeout=200)
        assert collect_contexts(client, 1)["a"][-1]["code"] == "slow_consumer"


@pytest.mark.parametrize(("size", "status"), [(4500, 503), (5001, 413), (3000, 404)])
def test_form_upload_is_subject_to_size_and_spool_limits(worker, size, status):
    """The last size fits only if the others released their quota. It is 404 since there is no STT module."""
    chunks = [b'--b\r\nContent-Disposition: form-data; name="file"\r\n\r\n' + bytes(size) + b"\r\n--b--\r\n"]
    headers = {"content-type": "multipart/form-data; boundary=b"}
    response = worker.http.post("/v1/audio/transcriptions", content=iter(chunks), headers=headers)
    assert response.status_code == status


def test_engine_crash_after_first_audio_aborts_the_connection(worker):
    events = []
    with worker.http.stream(
        "POST", SPEECH_PATH, json=LONG_REQUEST | {"speed": 4, "stream_format": "sse"}
    ) as response:
        worker.get_engine_process("limited").kill()
        with pytest.raises(httpx.RemoteProtocolError):
            events.extend(json.loads(line[6:]) for line in response.iter_lines() if line)
    assert (events[0]["type"], events[-1]["error"]["code"]) == ("speech.audio.delta", "internal")
    assert get_server_stats(worker)["aborted_midstream"] == 1
