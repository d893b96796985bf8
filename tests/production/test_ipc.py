"""Both ends of an IPC connection in one process: the audio ring, batching, and directly handled events."""

import asyncio
import random
import socket
import sys
from contextlib import asynccontextmanager
from unittest.mock import Mock

import numpy as np
import pytest

from gateway.ipc.audio_ring import AudioRingReader, AudioRingWriter, create_ring_file
from gateway.ipc.flow_control import INPUT_WINDOW_BYTES
from gateway.ipc.messages import Credit, StreamEnd
from gateway.ipc.transport import IpcConnection
from gateway.streams import FRAME_SAMPLES, Audio, FrameProcessed, Marker, StreamOptions
from gateway.supervisor.client_stream import ClientStream
from gateway.utils.asyncio_utils import wait_while

needs_ring = pytest.mark.skipif(sys.platform != "linux", reason="the ring needs memfd_create")


@asynccontextmanager
async def open_connections(slot_count, has_ring=True):
    """Yield the API process's end, the engine's transport, and the messages that the engine has received."""
    received, (api_socket, engine_socket) = [], socket.socketpair()
    with create_ring_file(slot_count) as ring_file:
        sender = IpcConnection(Mock(), ring_writer=AudioRingWriter(ring_file) if has_ring else None)
        receiver = IpcConnection(
            lambda *entry: received.append(entry),
            ring_reader=AudioRingReader(ring_file) if has_ring else None,
        )
    await asyncio.get_running_loop().create_connection(lambda: sender, sock=api_socket)
    transport, _ = await asyncio.get_running_loop().create_connection(lambda: receiver, sock=engine_socket)
    try:
        yield sender, transport, received
    finally:
        sender.close()
        await asyncio.gather(sender.closed, receiver.closed)


def generate_message(generator, index):
    length = generator.choice([0, 1, 700, *[FRAME_SAMPLES] * 8, 30_000, 200_000])
    pcm = np.arange(index, index + length, dtype=np.float32)
    others = [Marker(index), FrameProcessed(index, [0.25], 7), FrameProcessed(index, None, 0)]
    return generator.choice(
        [*others, Audio(pcm), Audio(pcm, [0.5]), Audio(pcm[::2]), Audio(pcm.astype(float))]
    )


@pytest.mark.parametrize("has_ring", [pytest.param(True, marks=needs_ring), False])
def test_messages_arrive_unchanged_and_in_order_while_the_ring_wraps_and_fills(has_ring):
    async def exchange_messages():
        generator, sent = random.Random(0), []
        async with open_connections(1, has_ring) as (sender, _, received):
            for index in range(600):
                sent.append((generator.randrange(1, 4), generate_message(generator, index)))
                sender.send_nowait(*sent[-1])
                if generator.random() < 0.05:
                    await wait_while(lambda: len(received) < len(sent), 10, 0.001)
            await wait_while(lambda: len(received) < len(sent), 10, 0.001)
        return sent, received

    for (stream_id, expected), (received_id, actual) in zip(*asyncio.run(exchange_messages()), strict=True):
        assert received_id == stream_id
        if isinstance(expected, Audio):
            assert actual.pcm.dtype == expected.pcm.dtype and np.array_equal(actual.pcm, expected.pcm)
            assert actual.speech_probabilities == expected.speech_probabilities
        else:
            assert actual == expected


@needs_ring
def test_a_frame_of_1100_streams_is_written_while_the_engine_does_not_read():
    async def send_rounds():
        async with open_connections(1100) as (sender, engine_transport, received):
            for _ in range(10):  # more than the ring holds
                engine_transport.pause_reading()
                for stream_id in range(1100):
                    sender.send_nowait(stream_id, Audio(np.zeros(FRAME_SAMPLES, np.float32)))
                await asyncio.wait_for(sender.drain(), 5)
                engine_transport.resume_reading()
                await wait_while(lambda: len(received) < 1100, 10, 0.001)
                assert len(received) == 1100
                received.clear()
                await asyncio.sleep(0.002)

    asyncio.run(send_rounds())


@pytest.mark.parametrize("value", [np.nan, np.inf, -np.inf, 3e38, -32769, 32768, 0.5])
@pytest.mark.filterwarnings("error")
def test_samples_are_limited_only_if_out_of_range(value):
    stream = ClientStream(connection := Mock(), 1, StreamOptions(), Mock())
    stream.send_nowait(Audio(np.array([0.25, value, value], np.float32)))
    expected = np.clip(value, -32768, 32768) if np.isfinite(value) else 0
    assert connection.send_nowait.call_args.args[1].pcm.tolist() == [0.25, expected, expected]


async def start_reader(try_handle_event, events):
    """Return a stream, its connection, and a task that appends the stream's other events to `events`."""
    stream = ClientStream(connection := Mock(), 1, StreamOptions(), Mock())
    stream.try_handle_event = try_handle_event

    async def read_events():
        async for event in stream:
            await asyncio.sleep(0)
            events.append(event)

    task = asyncio.create_task(read_events())
    await asyncio.sleep(0)
    return stream, connection, task


def test_directly_handled_events_keep_their_order_and_return_credit():
    async def send_events():
        generator, events, direct_events = random.Random(0), [], []

        def try_handle_event(event):
            if is_handled := generator.random() < 0.9:
                events.append(event)
                direct_events.append(event)
            return is_handled

        stream, connection, task = await start_reader(try_handle_event, events)
        sent = [Marker(index) for index in range(INPUT_WINDOW_BYTES // 4 // 64)]
        for event in sent:
            stream.on_message(event)
            for _ in range(generator.randrange(4)):
                await asyncio.sleep(0)
        stream.on_end(StreamEnd())
        await task
        assert events == sent and 0 < len(direct_events) < len(sent)
        connection.send_nowait.assert_called_with(1, Credit(INPUT_WINDOW_BYTES // 4))

    asyncio.run(send_events())


def test_error_of_an_event_handler_reaches_only_the_reader():
    async def send_event():
        stream, _, task = await start_reader(Mock(side_effect=ValueError("bad event")), [])
        stream.on_message(Marker(1))
        with pytest.raises(ValueError, match="bad event"):
            await task

    asyncio.run(send_event())
