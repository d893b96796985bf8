"""Helpers for the tests of rooms that replicas share."""

import struct

import pytest

from testing.kyutai import FRAME_SAMPLES, decode_audio
from tests.rooms import RECV_PATH


def get_room_status(replica):
    (room,) = replica.http.get(RECV_PATH).json()
    return room["listeners"], room["producer"]


def is_redis_up(replica):
    return 'gateway_redis_up{module="rooms"} 1' in replica.http.get("/metrics").text


def send_frames(producer, frames, final_text):
    for message in [*frames, b"\x02" + final_text.encode()]:
        producer.send(message)


def assert_contiguous_ogg(ogg, frame_count):
    """After the headers, page numbers and granule positions must increase without a gap."""
    pages = [struct.unpack_from("<2xqII", page) for page in ogg.split(b"OggS")[3:]]
    granule, serial, number = pages[0]
    assert pages == [(granule + 1920 * index, serial, number + index) for index in range(2 * frame_count)]
    assert len(decode_audio(ogg)) == pytest.approx(frame_count * FRAME_SAMPLES, abs=FRAME_SAMPLES)
