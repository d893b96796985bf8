"""Clients that disconnect, stall or never read leak no resources."""

import asyncio
import socket
from contextlib import suppress
from urllib.parse import urlsplit

import psutil
import pytest
from websockets.frames import Frame, Opcode
from websockets.sync.client import connect

from gateway.utils.system import raise_open_file_limit
from testing.churn import build_sample_requests, build_websocket_request, run_aborted_connections
from testing.kyutai import extract_text, pack_message, receive_all, receive_message, stream_audio
from tests.metrics import get_metric
from tests.production import faulty_script
from tests.production.conftest import count_used_slots
from tests.scripts.modules import encode_tokens, encode_words


def get_resource_usage(server):
    return {
        "slots": count_used_slots(server),
        "tasks": get_metric(server, "gateway_tasks"),
        "spool_bytes": get_metric(server, "gateway_spool_bytes"),
        "key_streams": get_metric(server, 'gateway_key_streams{key="unnamed"}'),
        "descriptors": psutil.Process(server.process.pid).num_fds(),
        "files": list((server.directory / "spool").iterdir()),
    }


def wait_for_baseline(server, baseline):
    def is_at_baseline():
        usage = get_resource_usage(server)
        return all(usage[name] <= baseline[name] for name in baseline)

    try:
        server.wait_until(is_at_baseline, timeout=15)
    except AssertionError:
        assert get_resource_usage(server) == baseline


@pytest.fixture
def baseline(server):
    server.wait_until(lambda: count_used_slots(server) == 0)
    return get_resource_usage(server)


def test_aborted_connections_leak_no_resources(server, baseline):
    raise_open_file_limit()
    open_connections = asyncio.run(
        run_aborted_connections(server.url, build_sample_requests("/api/readout", "/api/tones"), 10_000)
    )
    try:
        assert len(open_connections) > 500
        wait_for_baseline(server, baseline)  # while the stalled connections are still open on the client side
    finally:
        for connection in open_connections:
            connection.close()
    assert (
        extract_text(
            stream_audio(
                server,
                encode_words("the lazy dog"),
                path="/api/readout",
                trailing_pcm=encode_tokens(*[3] * 8),
            )
        )
        == "the lazy dog"
    )


def test_client_that_never_reads_is_disconnected(server, baseline):
    with socket.socket() as client:
        client.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, 4096)
        client.connect(("127.0.0.1", urlsplit(server.url).port))
        head, text_frame = build_websocket_request(
            "/api/tones?format=PcmMessagePack", pack_message("Text", text="the quick brown fox " * 5000)
        )
        client.sendall(head)
        client.recv(64)
        client.sendall(text_frame)
        server.wait_until(lambda: count_used_slots(server) == 1)
        wait_for_baseline(server, baseline)


def test_pings_do_not_reset_the_idle_timeout(server):
    with connect(server.get_websocket_url("/api/readout"), ping_interval=0.2) as client:
        assert receive_message(client) == {"type": "Ready"}
        assert receive_all(client) == [{"type": "Error", "message": "no audio or text for 3 s"}]


def test_fast_sender_gets_backpressure(server):
    """The engine consumes 20 of these frames per second, so nearly all sent bytes must be buffered."""
    frame = Frame(Opcode.BINARY, pack_message("Audio", pcm=[faulty_script.SLOW] * 19_200)).serialize(
        mask=True
    )
    sent_bytes = 0
    with socket.create_connection(("127.0.0.1", urlsplit(server.url).port), timeout=0.5) as client:
        client.sendall(build_websocket_request("/api/faulty")[0])
        server.wait_until(lambda: count_used_slots(server) == 1)
        with suppress(TimeoutError):
            while sent_bytes < 100_000_000:
                client.sendall(frame)
                sent_bytes += len(frame)
    assert sent_bytes < 100_000_000
    server.wait_until(lambda: count_used_slots(server) == 0)
