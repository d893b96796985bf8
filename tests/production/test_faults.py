"""An engine that is killed, hangs or raises fails only its own streams, and recovers."""

import numpy as np
import pytest
from websockets.exceptions import ConnectionClosedError, InvalidStatus
from websockets.sync.client import connect

from testing.kyutai import (
    FRAME_SAMPLES,
    extract_text,
    filter_by_type,
    pack_message,
    receive_message,
    receive_until_marker,
    send_audio,
    stream_audio,
)
from tests.metrics import get_metric
from tests.production import faulty_script
from tests.scripts.modules import encode_tokens, encode_words

FAULTY_PATH, READOUT_PATH = "/api/faulty", "/api/readout"


def send_command(websocket, value):
    send_audio(websocket, np.full(FRAME_SAMPLES, value, np.float32))


def receive_fatal_error(websocket, timeout_seconds):
    """Return the text of the Error message, which a Close frame with code 1011 must follow."""
    message = receive_message(websocket, timeout=timeout_seconds)
    with pytest.raises(ConnectionClosedError):
        websocket.recv(2)
    assert websocket.close_code == 1011
    return message["message"]


def is_serving(server):
    with connect(server.get_websocket_url(FAULTY_PATH)) as websocket:
        send_command(websocket, 0)
        return [receive_message(websocket)["type"] for _ in range(2)] == ["Ready", "Step"]


def test_killed_engine_restarts_without_affecting_other_modules(server):
    restart_count = get_metric(server, 'gateway_restarts_total{module="faulty"}')
    with (
        connect(server.get_websocket_url(FAULTY_PATH)) as affected_client,
        connect(server.get_websocket_url(READOUT_PATH), max_queue=None) as other_client,
    ):
        assert receive_message(affected_client) == {"type": "Ready"}
        send_audio(other_client, encode_words("the quick"))
        server.get_engine_process("faulty").kill()
        assert (
            receive_fatal_error(affected_client, timeout_seconds=2)
            == "module faulty failed and is restarting"
        )
        health = server.http.get("/health")
        assert (health.status_code, health.json()["status"]) == (200, "degraded")
        assert health.json()["modules"]["faulty"]["state"] == "restarting"
        with pytest.raises(InvalidStatus, match="503"):
            connect(server.get_websocket_url(FAULTY_PATH))
        send_audio(other_client, encode_words("brown fox"))
        other_client.send(pack_message("Marker", id=1))
        send_audio(other_client, encode_tokens(*[3] * 8))
        assert extract_text(receive_until_marker(other_client)) == "the quick brown fox"
    server.wait_until(lambda: server.get_module_health("faulty")["state"] == "ready")
    assert is_serving(server)
    assert get_metric(server, 'gateway_restarts_total{module="faulty"}') == restart_count + 1


def test_hung_engine_is_replaced_after_the_step_timeout(server):
    hung_engine = server.get_engine_process("faulty")
    with connect(server.get_websocket_url(FAULTY_PATH)) as affected_client:
        receive_message(affected_client)
        send_command(affected_client, faulty_script.HANG)
        assert filter_by_type(
            stream_audio(
                server, encode_tokens(*[3] * 8), path=READOUT_PATH, trailing_pcm=encode_tokens(*[3] * 8)
            ),
            "Step",
        )
        # Keep sending, as a live client does, so that the idle timeout does not apply.
        while server.get_module_health("faulty")["state"] == "ready":
            affected_client.ping().wait(0.2)
            try:
                send_command(affected_client, 0)
            except ConnectionClosedError:
                break
        assert "restarting" in receive_fatal_error(affected_client, timeout_seconds=2)
    server.wait_until(lambda: server.get_module_health("faulty")["state"] == "ready")
    assert "faulty: a step took over 4 s" in server.output
    assert not hung_engine.is_running()
    assert is_serving(server)


def test_engine_exception_fails_the_stream_without_a_restart(server):
    engine = server.get_engine_process("faulty")
    with connect(server.get_websocket_url(FAULTY_PATH)) as affected_client:
        receive_message(affected_client)
        send_command(affected_client, faulty_script.RAISE)
        assert (
            receive_fatal_error(affected_client, timeout_seconds=2)
            == "the model failed; the server's log has the cause"
        )
    assert is_serving(server)
    assert engine.is_running()
