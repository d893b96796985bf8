"""Each assumption that gateway.server makes about uvicorn's internals, on a fake transport and clock."""

import asyncio
import signal
import socket
from unittest.mock import Mock

import pytest
from websockets.frames import Frame, Opcode

from gateway.config.worker import LimitsConfig
from gateway.protocols.common.websocket import DIRECT_CONNECTION_EXTENSION
from gateway.server.worker import create_server
from testing.churn import build_websocket_request

STALL_SECONDS = 40  # over uvicorn's default close timeout, and under the keep-alive timeout
REQUEST = b"GET / HTTP/1.1\r\nHost: x\r\n\r\n"
PROBE_PING = Frame(Opcode.PING, b"lag").serialize(mask=False)


class FakeClockLoop(asyncio.SelectorEventLoop):
    now = 1000.0

    def time(self):
        return self.now


class Connection:
    """One server connection. The test plays both the client and the ASGI application."""

    def __init__(self, runner):
        self._runner = runner
        self.output = b""
        self.transport = Mock(asyncio.Transport)
        self.transport.get_extra_info.return_value = None
        self.transport.is_closing = lambda: self.transport.close.called or self.transport.abort.called
        self.transport.write = lambda data: setattr(self, "output", self.output + data)
        self.transport.set_protocol = lambda protocol: setattr(self, "protocol", protocol)

        async def app(scope, receive, send):
            self.scope, self._send = scope, send
            await asyncio.Future()

        server = create_server(app, LimitsConfig(idle_s=STALL_SECONDS), None)
        self.protocol = server.config.http_protocol_class(
            server.config, server.server_state, {}, runner.get_loop()
        )
        self.protocol.connection_made(self.transport)

    def send_from_client(self, data):
        self._runner.get_loop().call_soon(self.protocol.data_received, data)
        self._runner.run(asyncio.sleep(0))

    def send_from_app(self, message_type, **fields):
        self._runner.run(self._send({"type": message_type, **fields}))

    def advance_clock(self, seconds):
        for _ in range(seconds):
            self._runner.get_loop().now += 1
            self._runner.run(asyncio.sleep(0))

    def is_aborted_after_stall(self):
        self.advance_clock(STALL_SECONDS * 3 // 2)
        return self.transport.abort.called

    def try_broadcast(self, frame, is_droppable=True):
        """Return the bytes that were written."""
        self.output = b""
        self.scope["extensions"][DIRECT_CONNECTION_EXTENSION].try_send(frame, is_droppable=is_droppable)
        return self.output


@pytest.fixture
def connection():
    with asyncio.Runner(loop_factory=FakeClockLoop) as runner:
        yield (connection := Connection(runner))
        connection.protocol.connection_lost(None)


@pytest.fixture
def websocket(connection):
    connection.send_from_client(build_websocket_request("/")[0])
    connection.send_from_app("websocket.accept")
    return connection


def test_stall_timeout_is_suspended_until_the_response_is_complete(connection):
    connection.send_from_client(REQUEST)
    assert not connection.is_aborted_after_stall()
    connection.send_from_app("http.response.start", status=200)
    connection.send_from_app("http.response.body")
    assert connection.is_aborted_after_stall()


@pytest.mark.parametrize(("body_bytes", "is_aborted"), [(10, True), (1_000_000, False)])
def test_incomplete_body_is_a_stall_unless_reading_is_paused(connection, body_bytes, is_aborted):
    connection.send_from_client(b"POST / HTTP/1.1\r\nHost: x\r\nContent-Length: 2000000\r\n\r\n")
    connection.send_from_client(bytes(body_bytes))
    assert not connection.transport.is_closing()
    assert connection.is_aborted_after_stall() == is_aborted


def test_paused_writing_is_a_stall(connection):
    connection.send_from_client(REQUEST)
    connection.protocol.pause_writing()
    assert connection.is_aborted_after_stall()


def test_oversized_head_gets_400(connection):
    connection.send_from_client(b"GET / HTTP/1.1\r\nA: " + b"a" * 70_000)
    assert connection.output.startswith(b"HTTP/1.1 400") and connection.transport.is_closing()


def test_websocket_stall_timeout_replaces_the_http_one(websocket):
    for _ in range(4):
        websocket.advance_clock(STALL_SECONDS // 2)
        websocket.send_from_client(Frame(Opcode.PONG, b"").serialize(mask=True))
    assert not websocket.transport.is_closing()
    assert websocket.is_aborted_after_stall()


def test_websocket_under_backpressure_is_not_stalled(websocket):
    websocket.send_from_client(Frame(Opcode.BINARY, b"unread").serialize(mask=True))
    assert websocket.transport.pause_reading.called
    assert not websocket.is_aborted_after_stall()


def test_close_handshake_waits_for_the_stall_timeout(websocket):
    websocket.send_from_app("websocket.close")
    assert websocket.scope["extensions"][DIRECT_CONNECTION_EXTENSION].is_closed
    websocket.advance_clock(STALL_SECONDS - 1)
    assert not websocket.transport.is_closing()
    websocket.advance_clock(2)
    assert websocket.transport.close.called


def test_paused_writing_skips_only_droppable_frames(websocket):
    websocket.transport.get_write_buffer_size.return_value = 100
    websocket.protocol.pause_writing()
    assert websocket.try_broadcast(b"audio") == b""
    assert websocket.try_broadcast(b"text", is_droppable=False) == b"text" + PROBE_PING


def test_connection_is_writable_unless_paused_or_closed(websocket):
    connection = websocket.scope["extensions"][DIRECT_CONNECTION_EXTENSION]
    websocket.protocol.pause_writing()
    assert not connection.is_writable
    websocket.protocol.resume_writing()
    assert connection.is_writable
    websocket.send_from_app("websocket.close")
    assert not connection.is_writable


def test_overdue_pong_skips_frames_until_it_arrives(websocket):
    pong = Frame(Opcode.PONG, b"lag").serialize(mask=True)
    for _ in range(2):
        assert websocket.try_broadcast(b"audio") == b"audio" + PROBE_PING
        websocket.send_from_client(pong)
        websocket.advance_clock(1)
    websocket.try_broadcast(b"audio")
    websocket.advance_clock(1)
    assert websocket.try_broadcast(b"audio") == b""
    websocket.send_from_client(pong)
    assert websocket.try_broadcast(b"audio") == b"audio" + PROBE_PING


def test_server_installs_no_signal_handlers():
    async def get_handler_while_serving(server_socket):
        server = create_server(Mock(), LimitsConfig(), None)
        server_task = asyncio.create_task(server.serve([server_socket]))
        while not (server.started or server_task.done()):  # noqa: ASYNC110
            await asyncio.sleep(0.01)
        handler = signal.getsignal(signal.SIGTERM)
        server.should_exit = True
        await server_task
        return handler

    original_handler = signal.getsignal(signal.SIGTERM)
    with socket.create_server(("127.0.0.1", 0)) as server_socket:
        assert asyncio.run(get_handler_while_serving(server_socket)) == original_handler
