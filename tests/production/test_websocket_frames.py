"""The connection's own frame handling, against uvicorn's unmodified class on the same bytes."""

import asyncio
from itertools import pairwise
from unittest.mock import Mock

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from uvicorn.protocols.websockets.websockets_sansio_impl import WebSocketsSansIOProtocol
from websockets.frames import Frame, Opcode

from gateway.config.worker import LimitsConfig
from gateway.protocols.common.websocket import DIRECT_CONNECTION_EXTENSION
from gateway.server.worker import create_server
from gateway.wire.websocket_frames import serialize_binary_frame
from testing.churn import build_websocket_request

MAX_MESSAGE_BYTES = 200
MASK = b"\x01\x80\x7f\xff"


class Peer:
    """A connection whose application records each event. It handles even-sized messages directly."""

    def __init__(self, max_message_bytes, protocol_class=None):
        self.events, self.output, self.direct_count = [], bytearray(), 0
        self.transport = transport = Mock(asyncio.Transport)
        transport.get_extra_info.return_value = None
        transport.is_closing, transport.write = lambda: transport.close.called, self.output.extend
        server = create_server(self.run_app, LimitsConfig(), None)
        server.config.ws_max_size = max_message_bytes
        self.protocol = (protocol_class or server.config.ws_protocol_class)(
            server.config, server.server_state, {}
        )

    async def run_app(self, scope, receive, send):
        await receive()
        await send({"type": "websocket.accept"})
        if connection := scope["extensions"].get(DIRECT_CONNECTION_EXTENSION):
            connection.try_handle_message = self.try_handle_message
        self.output.clear()
        while not self.events or self.events[-1]["type"] == "websocket.receive":
            self.events.append(await receive())

    def try_handle_message(self, data):
        if len(data) % 2:
            return False
        self.direct_count += 1
        self.events.append({"type": "websocket.receive", "bytes": data})
        return True

    async def feed_chunks(self, chunks):
        """Return the application's events and the bytes that were sent."""
        self.protocol.connection_made(self.transport)
        for chunk in [build_websocket_request("/")[0], *chunks]:
            if not self.transport.is_closing():
                self.protocol.data_received(chunk)
                await asyncio.sleep(0)
        self.protocol.connection_lost(None)
        await asyncio.gather(*self.protocol.tasks)
        return self.events, self.output


def build_frame(first_byte, payload, length_bytes=0, is_masked=True):
    """`length_bytes` may be more than the length needs."""
    length_bytes = max(length_bytes, 8 if len(payload) > 0xFFFF else 2 if len(payload) > 125 else 0)
    second_byte = {0: len(payload), 2: 126, 8: 127}[length_bytes] | is_masked << 7
    header = bytes([first_byte, second_byte]) + (len(payload).to_bytes(length_bytes) if length_bytes else b"")
    if not is_masked:
        return header + payload
    return header + MASK + bytes(byte ^ MASK[index % 4] for index, byte in enumerate(payload))


def split_bytes(data, offsets):
    return [data[start:end] for start, end in pairwise(sorted({0, *offsets, len(data)})) if start < len(data)]


PAYLOADS = st.binary(max_size=6) | st.sampled_from(
    [b"lag", b"\x03\xe8", *(b"a" * n for n in (125, 126, 200))]
)
LENGTH_BYTES = st.sampled_from([0, 0, 2, 8])
VALID_MESSAGES = (
    st.builds(build_frame, st.just(0x82), PAYLOADS, LENGTH_BYTES)
    | st.builds(build_frame, st.sampled_from([0x81, 0x89, 0x8A]), st.sampled_from([b"", b"lag", b"text"]))
    | st.just(build_frame(0x02, b"ab") + build_frame(0x8A, b"") + build_frame(0x80, b"cd"))
)
ARBITRARY_FRAMES = st.binary(max_size=12) | st.builds(
    build_frame,
    st.sampled_from([0x00, 0x01, 0x02, 0x0A, 0x80, 0x81, 0x82, 0x83, 0x88, 0x8A, 0xC2]),
    PAYLOADS | st.just(bytes(MAX_MESSAGE_BYTES + 1)),
    LENGTH_BYTES,
    st.sampled_from([True, True, True, False]),
)


@settings(derandomize=True, deadline=None, database=None, max_examples=120)
@given(
    st.lists(VALID_MESSAGES, max_size=4),
    st.lists(ARBITRARY_FRAMES | VALID_MESSAGES, max_size=3),
    st.lists(st.integers(0, 30) | st.integers(0, 600), max_size=8),
)
def test_any_bytes_in_any_chunks_have_the_same_effect_as_in_uvicorn(valid_frames, other_frames, offsets):
    data = b"".join(valid_frames + other_frames) + bytes(10)  # completes a truncated header

    async def compare_peers():
        # One byte at a time, because uvicorn discards the valid frames of a read that has an invalid one.
        reference = Peer(MAX_MESSAGE_BYTES, WebSocketsSansIOProtocol)
        expected = await reference.feed_chunks(split_bytes(data, range(len(data))))
        assert await Peer(MAX_MESSAGE_BYTES).feed_chunks(split_bytes(data, offsets)) == expected

    asyncio.run(compare_peers())


@pytest.mark.parametrize("chunk_bytes", [1000, 1 << 20])
def test_large_message_keeps_its_order_among_directly_handled_ones(chunk_bytes):
    messages = [b"ab", bytes(9600), bytes(range(256)) * 300, b"cd"]
    data = b"".join(build_frame(0x82, message) for message in messages)

    async def feed_peer():
        peer = Peer(1 << 20)
        events, _ = await peer.feed_chunks(split_bytes(data, range(0, len(data), chunk_bytes)))
        assert [event["bytes"] for event in events[:-1]] == messages
        assert peer.direct_count == 2

    asyncio.run(feed_peer())


@pytest.mark.parametrize("size", [0, 125, 126, 65535, 65536])
def test_serialized_frame_equals_the_librarys(size):
    assert serialize_binary_frame(bytes(size)) == Frame(Opcode.BINARY, bytes(size)).serialize(mask=False)
