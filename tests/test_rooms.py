"""Mimi rooms on the real codec."""

import re
import socket
import time
from contextlib import ExitStack
from urllib.parse import urlsplit

import pytest
from websockets.client import ClientProtocol
from websockets.frames import Frame, Opcode
from websockets.sync.client import connect
from websockets.uri import parse_uri

from gateway.bundled import CONFIGS_DIRECTORY
from testing.kyutai import (
    ASR_PATH,
    FRAME_SAMPLES,
    count_word_errors,
    decode_audio,
    encode_audio,
    extract_text,
)
from testing.worker import Worker
from tests.conftest import SENTENCE
from tests.rooms import (
    RECV_PATH,
    connect_listener,
    connect_producer,
    encode_frames,
    pack_codes,
    receive_error,
    receive_until_text,
)


@pytest.fixture(scope="module")
def frames(speech):
    return encode_frames(speech)


def test_all_listeners_including_a_late_one_receive_the_speech(worker, frames):
    with ExitStack() as stack:
        listeners = [connect_listener(stack, worker) for _ in range(3)]
        producer = stack.enter_context(connect_producer(worker))
        for message in [*frames, "\x02café".encode()]:
            producer.send(message)
        first_passes = [receive_until_text(listener, "café") for listener in listeners]
        late_listener = connect_listener(stack, worker)
        assert worker.http.get(RECV_PATH).json() == [{"id": "lobby", "listeners": 4, "producer": True}]
        for message in [*frames, b"\x02end"]:
            producer.send(message)
        producer.close()  # the frames that it sent are still broadcast
        second_pass = receive_until_text(late_listener, "end")
    assert first_passes[0] == first_passes[1] == first_passes[2]
    for ogg in (first_passes[0], second_pass):
        pcm = decode_audio(ogg)
        assert len(pcm) == pytest.approx(len(frames) * FRAME_SAMPLES, abs=FRAME_SAMPLES)
        assert (
            count_word_errors(
                SENTENCE, extract_text(worker.http.post(ASR_PATH, content=encode_audio(pcm)).json())
            )
            <= 2
        )


def test_rejections_send_an_error_and_close_cleanly(worker):
    with connect_producer(worker, "hall") as websocket:
        assert receive_error(websocket) == "unknown room 'hall'"
    with connect(worker.get_websocket_url(RECV_PATH), additional_headers={"room_id": "hall"}) as websocket:
        assert receive_error(websocket) == "unknown room 'hall'"
    with connect_producer(worker, None) as websocket:
        assert "room_id" in receive_error(websocket)
    with connect_producer(worker), connect_producer(worker) as second:
        assert receive_error(second) == "room 'lobby' already has a producer"


@pytest.mark.parametrize(
    ("message", "reason"),
    [
        (pack_codes([0] * 7 + [2048]), "code 2048 is out of range"),
        (pack_codes([0] * 9), "a frame has 8 codes; got 9"),
        (b"\x09", "a frame has 8 codes; got 0"),
        (b"\x09abc", "got 3 bytes"),
        (b"\x02\xff", "must be UTF-8"),
    ],
    ids=range(5),
)
def test_invalid_message_ends_only_its_producer(worker, message, reason):
    with connect_producer(worker) as websocket:
        websocket.send(message)
        assert reason in receive_error(websocket)


def test_reconnecting_producer_is_accepted_immediately(worker, frames):
    with ExitStack() as stack:
        listener = connect_listener(stack, worker)
        for index in range(10):
            with connect_producer(worker) as websocket:
                for message in [*frames[:5], f"\x02{index}".encode()]:
                    websocket.send(message)
        for index in range(10):
            assert receive_until_text(listener, str(index))


def test_decoder_state_does_not_leak_between_producers(tmp_path, frames):
    def broadcast_and_decode(room, messages):
        with ExitStack() as stack:
            listener = stack.enter_context(
                connect(worker.get_websocket_url(RECV_PATH, room_id=room), max_queue=None)
            )
            listener.recv(10)
            with connect_producer(worker, room) as producer:
                for message in [*messages, b"\x02end"]:
                    producer.send(message)
            ogg = receive_until_text(listener, "end")
        worker.wait_until(lambda: worker.get_module_health("rooms")["used_slots"] == 0)
        return decode_audio(ogg)

    toml = (CONFIGS_DIRECTORY / "rooms.toml").read_text()
    with Worker(tmp_path, re.sub(r"(?m)^rooms = .*", 'rooms = ["lobby", "b", "c"]', toml)) as worker:
        fresh_pcm = broadcast_and_decode("lobby", frames[:12])
        broadcast_and_decode("b", frames[::-1])
        assert fresh_pcm.std() > 0.01
        assert broadcast_and_decode("c", frames[:12]).tolist() == fresh_pcm.tolist()


def test_producers_over_capacity_are_rejected_before_any_frame(tmp_path):
    names = ["lobby", *map(str, range(15))]
    toml = re.sub(r"(?m)^rooms = .*", f"rooms = {names}", (CONFIGS_DIRECTORY / "rooms.toml").read_text())
    with Worker(tmp_path, "limits.max_load = 0.001\n" + toml) as worker, ExitStack() as stack:
        _, *excess_producers = [stack.enter_context(connect_producer(worker, name)) for name in names]
        assert {receive_error(websocket) for websocket in excess_producers} == {"no free channels"}
        assert worker.get_module_health("rooms")["used_slots"] == 1


class StallingListener:
    """Reads from its socket only in `read_until`, like a client on a slow network."""

    def __init__(self, url):
        self._protocol = ClientProtocol(parse_uri(url))
        self._socket = socket.create_connection(("127.0.0.1", urlsplit(url).port), timeout=30)
        self._protocol.send_request(self._protocol.connect())
        self.close = self._socket.close

    def read_until(self, expected_message):
        messages = []
        while expected_message not in messages:
            self._socket.sendall(b"".join(self._protocol.data_to_send()))
            self._protocol.receive_data(self._socket.recv(65536))
            events = self._protocol.events_received()
            messages += [
                event.data for event in events if isinstance(event, Frame) and event.opcode == Opcode.BINARY
            ]
        self._socket.sendall(b"".join(self._protocol.data_to_send()))
        return messages


def test_slow_listener_skips_audio_without_delaying_others(worker, frames):
    def send_in_real_time(frame_count, final_message):
        for message in frames[:frame_count]:
            producer.send(message)
            time.sleep(0.08)
        producer.send(final_message)

    with ExitStack() as stack:
        fast_listener = connect_listener(stack, worker)
        slow_listener = StallingListener(worker.get_websocket_url(RECV_PATH))
        stack.callback(slow_listener.close)
        slow_listener.read_until(bytes(9))
        producer = stack.enter_context(connect_producer(worker))
        send_in_real_time(1, b"\x02start")
        slow_listener.read_until(b"\x02start")
        receive_until_text(fast_listener, "start")
        send_in_real_time(40, b"\x02stalled")
        assert receive_until_text(fast_listener, "stalled").count(b"OggS") == 2 * 40
        backlog = [message for message in slow_listener.read_until(b"\x02stalled") if message[0] == 1]
        assert len(backlog) * 0.08 < 2
        time.sleep(0.2)
        send_in_real_time(5, b"\x02live")
        assert len([message for message in slow_listener.read_until(b"\x02live") if message[0] == 1]) == 5
