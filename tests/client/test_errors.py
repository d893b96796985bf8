"""Error classification, against a scripted WebSocket server that uses the gateway's encodings."""

import asyncio
import json
from contextlib import asynccontextmanager

import msgpack
import pytest
from websockets.asyncio.server import serve

from gateway import errors
from gateway.client import Busy, Client, ClientError, Lost, Rejected, WrongKey
from gateway.client.errors import build_http_error
from gateway.wire import messages as wire
from gateway.wire import tags
from gateway.wire.error_codes import format_close_reason

SERVER_ERRORS = [
    (errors.OverloadedError("no free channels"), Busy),
    (errors.OverloadedError("any text"), Busy),
    (errors.TooManyStreamsError("any text"), Busy),
    (errors.UnavailableError("any text"), Lost),
    (errors.GatewayError("any text"), Lost),
    (errors.IdleTimeoutError("any text"), Rejected),
    (errors.UnknownVoiceError("any text"), Rejected),
    (errors.BadInput("[voice] is restarting"), Rejected),
]


@asynccontextmanager
async def connect_to_failing_server(message, close_code, close_reason):
    """Yield a client of a server that sends `message`, if any, and then closes each connection."""

    async def fail_connection(connection):
        if message:
            await connection.send(message)
        await connection.close(close_code, close_reason)

    async with serve(fail_connection, "127.0.0.1", 0) as server:
        yield Client(f"127.0.0.1:{server.sockets[0].getsockname()[1]}", key="")


def receive_error(session_name, message, close_code, close_reason):
    async def iterate_session():
        async with (
            connect_to_failing_server(message, close_code, close_reason) as client,
            getattr(client, session_name)(path="/") as session,
        ):
            await anext(aiter(session))

    with pytest.raises(ClientError) as raised:
        asyncio.run(iterate_session())
    return summarize_error(raised.value)


def summarize_error(error):
    return type(error), error.code, str(error)


@pytest.mark.parametrize(("error", "expected_type"), SERVER_ERRORS)
@pytest.mark.parametrize(
    ("session_name", "pack_error"),
    [("transcription", wire.pack_error), ("speech", wire.pack_error), ("conversation", tags.pack_error)],
)
def test_error_message_is_classified_by_code(session_name, pack_error, error, expected_type):
    actual = receive_error(session_name, pack_error(error), 1000, format_close_reason(error))
    assert actual == (expected_type, error.code, error.message)


@pytest.mark.parametrize(("error", "expected_type"), SERVER_ERRORS)
def test_send_after_close_is_classified_by_the_close_reason(error, expected_type):
    async def send_after_close():
        async with (
            connect_to_failing_server(wire.pack_error(error), 1000, format_close_reason(error)) as client,
            client.speech(path="/") as session,
        ):
            await session.connection.wait_closed()
            await session.send("Hello")

    with pytest.raises(ClientError) as raised:
        asyncio.run(send_after_close())
    assert summarize_error(raised.value) == (expected_type, error.code, error.message)


@pytest.mark.parametrize(
    ("message", "close_code", "close_reason", "expected"),
    [
        (None, 1013, "[unavailable] draining", (Busy, "unavailable", "draining")),
        (None, 1008, "[invalid_request] voice: unknown", (Rejected, "invalid_request", "voice: unknown")),
        (None, 1008, "voice: unknown", (Rejected, None, "voice: unknown")),
        (None, 1011, "crashed", (Lost, None, "crashed")),
        (None, 1011, "", (Lost, None, "the server closed the connection")),
        (wire.pack_message("Error", message="bad text"), 1000, "", (Rejected, None, "bad text")),
    ],
)
def test_close_codes_and_errors_without_a_code(message, close_code, close_reason, expected):
    assert receive_error("speech", message, close_code, close_reason) == expected


def test_no_free_channels_is_encoded_exactly_as_by_moshi_server():
    error = errors.OverloadedError("no free channels")
    assert wire.pack_error(error) == msgpack.packb({"type": "Error", "message": "no free channels"})


@pytest.mark.parametrize(
    ("status", "code", "expected_type"),
    [
        (400, "invalid_request", Rejected),
        (401, "invalid_api_key", WrongKey),
        (429, "too_many_streams", Busy),
        (502, "backend_error", Lost),
        (503, "unavailable", Busy),
    ],
)
def test_http_error_has_the_code_of_its_body(status, code, expected_type):
    body = json.dumps({"error": {"message": "any text", "code": code}}).encode()
    assert summarize_error(build_http_error(status, body)) == (expected_type, code, "any text")
    assert summarize_error(build_http_error(status, b"<html>"))[:2] == (expected_type, None)
