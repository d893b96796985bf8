"""The Py host, in cases that moshi-server mishandles or does not support."""

import json

import msgpack
import numpy as np
import pytest
from websockets.exceptions import ConnectionClosedError
from websockets.sync.client import connect

from testing.kyutai import (
    FRAME_SAMPLES,
    extract_audio,
    filter_by_type,
    pack_message,
    receive_message,
    stream_text,
)
from tests.scripts.modules import get_token_id

PATH = "/api/tones"


def extract_tokens(messages):
    return np.rint(100 * extract_audio(messages)[::FRAME_SAMPLES]).astype(int).tolist()


def open_socket(worker, path=PATH, **query):
    return connect(worker.get_websocket_url(path, format="PcmMessagePack", **query), max_queue=None)


def receive_final_message(socket):
    received = []
    with pytest.raises(ConnectionClosedError):
        while True:
            received.append(receive_message(socket))
    return received[-1]


def get_metric(worker, name):
    lines = worker.http.get("/metrics").text.splitlines()
    return next(float(line.split()[-1]) for line in lines if line.split("{")[0].split()[0] == name)


@pytest.mark.parametrize(
    ("query", "initial_messages"),
    [({"voice": "unknown"}, []), ({}, [pack_message("Voice", embeddings=[0.0], shape=[1])])],
    ids=["name", "shape"],
)
def test_rejected_voice_fails_only_its_stream(worker, query, initial_messages):
    with open_socket(worker) as other_socket:
        other_socket.send("the")
        messages = [receive_message(other_socket) for _ in range(3)]
        for _ in range(6):  # more than the consecutive failures that restart an engine
            with open_socket(worker, **query) as socket:
                for message in (*initial_messages, "dog"):
                    socket.send(message)
                assert receive_final_message(socket)["type"] == "Error"
        other_socket.send("fox")
        other_socket.send(pack_message("Eos"))
        messages += map(msgpack.unpackb, other_socket)
    assert extract_tokens(messages) == [1, get_token_id("▁the"), get_token_id("▁fox")]


def test_script_error_does_not_fail_idle_streams(worker):
    with open_socket(worker) as idle_socket, open_socket(worker) as socket:
        socket.send("dog?")
        assert "fatal" not in receive_final_message(socket)["message"]
        idle_socket.send("dog")
        idle_socket.send(pack_message("Eos"))
        assert extract_tokens([msgpack.unpackb(data) for data in idle_socket]) == [1, get_token_id("▁dog")]
    assert "RuntimeError: the fatal token" in worker.output


def test_script_with_background_work_is_polled(worker):
    assert extract_tokens(stream_text(worker, "the lazy dog", path="/api/slow")) == [
        1,
        *map(get_token_id, ["▁the", "▁lazy", "▁dog"]),
    ]


def test_long_text_keeps_every_word(worker):
    words = ["zigzag", "the"] * 150
    assert [
        word["text"] for word in filter_by_type(stream_text(worker, " ".join(words), path=PATH), "Text")
    ] == words


def test_slot_is_reset_after_disconnect_during_synthesis(worker):
    with open_socket(worker, voice="high") as socket:
        socket.send("zigzag " * 500)
        assert [receive_message(socket)["type"] for _ in range(2)] == ["Ready", "Audio"]
    worker.wait_until(lambda: worker.get_module_health("tones")["used_slots"] == 0)
    frames = extract_audio(stream_text(worker, "dog", path=PATH)).reshape(-1, FRAME_SAMPLES)
    np.testing.assert_allclose(frames[:, :3], [[0.01, 0, 0], [get_token_id("▁dog") / 100, 0, 0.001]])


def test_metrics_count_calls_and_slots(worker):
    names = ["py_connect", "py_active_steps", "py_model_step_duration_count", "py_could_have_run_steps"]
    names += ["py_model_connection_num_steps_sum", "py_total_steps", "py_missing_words_steps"]
    worker.wait_until(lambda: get_metric(worker, "py_open_channels") == 0)
    before = [get_metric(worker, name) for name in names]
    with open_socket(worker) as socket:
        socket.send("the")
        assert [receive_message(socket)["type"] for _ in range(3)] == ["Ready", "Audio", "Audio"]
        assert get_metric(worker, "py_open_channels") == 1
        socket.send(pack_message("Eos"))
        list(socket)
    worker.wait_until(lambda: get_metric(worker, "py_open_channels") == 0)
    *exact_deltas, total, missing = (
        get_metric(worker, name) - value for name, value in zip(names, before, strict=True)
    )
    assert exact_deltas == [1, 3, 3, 3, 2]
    assert total == 3 + missing


def test_openai_speech_route_uses_script(worker):
    body = {"model": "tones", "input": "the dog", "voice": "high", "response_format": "pcm"}
    response = worker.http.post("/v1/audio/speech", content=json.dumps(body))
    frames = np.frombuffer(response.content, "<i2").reshape(-1, FRAME_SAMPLES) / 32767
    np.testing.assert_allclose(frames[:, 1], [0.75] * 3, atol=1e-4)
