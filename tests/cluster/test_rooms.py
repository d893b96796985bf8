"""Rooms across two replicas."""

import signal
import time
from contextlib import ExitStack, contextmanager

import pytest

from testing.kyutai import (
    ASR_PATH,
    FRAME_SAMPLES,
    count_word_errors,
    decode_audio,
    encode_audio,
    extract_audio,
    extract_text,
    stream_text,
)
from tests.cluster.rooms import assert_contiguous_ogg, get_room_status, is_redis_up, send_frames
from tests.cluster.services import wait_until
from tests.conftest import SENTENCE
from tests.rooms import connect_listener, connect_producer, receive_error, receive_until_text


@pytest.fixture
def stack(replicas):
    wait_until(
        lambda: all(is_redis_up(replica) and get_room_status(replica) == (0, False) for replica in replicas)
    )
    with ExitStack() as stack:
        yield stack


def count_transcript_errors(replica, ogg):
    return count_word_errors(
        SENTENCE, extract_text(replica.http.post(ASR_PATH, content=encode_audio(decode_audio(ogg))).json())
    )


def test_audio_reaches_listeners_on_other_replicas(stack, replicas, frames):
    local_replica, remote_replica = replicas
    listeners = [
        connect_listener(stack, replica) for replica in (local_replica, remote_replica, remote_replica)
    ]
    with connect_producer(local_replica) as producer:
        send_frames(producer, frames, "café")
        wait_until(lambda: get_room_status(local_replica) == get_room_status(remote_replica) == (3, True))
    received_oggs = [receive_until_text(listener, "café") for listener in listeners]
    for ogg in received_oggs:
        assert_contiguous_ogg(ogg, len(frames))
    assert (decode_audio(received_oggs[0]) == decode_audio(received_oggs[1])).all()
    assert count_transcript_errors(remote_replica, received_oggs[2]) <= 2


def test_pages_are_published_once_with_one_subscription_per_replica(stack, replicas, redis, frames):
    listeners = [connect_listener(stack, replica) for replica in replicas * 10]
    (channel,) = redis.client.pubsub_channels()
    assert redis.client.pubsub_numsub(channel) == [(channel, 2)]
    subscription = stack.enter_context(redis.client.pubsub())
    subscription.subscribe(channel)
    assert subscription.get_message(timeout=10)["type"] == "subscribe"
    with connect_producer(replicas[0]) as producer:
        send_frames(producer, frames[:10], "the end")
    published = b""
    while b"the end" not in published:
        published += subscription.get_message(timeout=30)["data"]
    assert published.count(b"OggS") == 2 * 10
    # Replicas of different releases must agree on this format: the room name, then a prefixed payload.
    assert channel == b"gateway:0:rooms1:rooms"
    assert published.count(b"\x01OggS") >= 10 and published.endswith(b"\xa5lobby\xc4\x08\x02the end")
    for listener in listeners:
        assert_contiguous_ogg(receive_until_text(listener, "the end"), 10)


def test_second_producer_is_rejected_on_any_replica(stack, replicas):
    listener = connect_listener(stack, replicas[1])
    first = stack.enter_context(connect_producer(replicas[0]))
    send_frames(first, [], "first")
    receive_until_text(listener, "first")
    time.sleep(4)  # longer than a lease that is not renewed
    for replica in replicas:
        with connect_producer(replica) as second:
            assert receive_error(second) == "room 'lobby' already has a producer"
    send_frames(first, [], "still first")
    receive_until_text(listener, "still first")


def test_ogg_stream_is_contiguous_when_the_producer_changes_replica(stack, replicas, frames):
    listeners = [connect_listener(stack, replica) for replica in replicas]
    with connect_producer(replicas[0]) as producer:
        send_frames(producer, [], "start")
        received_oggs = [receive_until_text(listener, "start") for listener in listeners]
        send_frames(producer, frames * 3, "moving")
    with connect_producer(replicas[1]) as producer:  # while the previous frames are still playing
        send_frames(producer, frames, "the end")
    for headers, listener in zip(received_oggs, listeners, strict=True):
        first, second = receive_until_text(listener, "moving"), receive_until_text(listener, "the end")
        assert_contiguous_ogg(headers + first + second, 4 * len(frames))
        assert count_transcript_errors(replicas[0], headers + second) <= 2


@contextmanager
def suspend_process(program):
    program.process.send_signal(signal.SIGSTOP)
    try:
        yield
    finally:
        program.process.send_signal(signal.SIGCONT)


@contextmanager
def kill_redis(redis):
    redis.__exit__()
    try:
        yield
    finally:
        redis.__enter__()


@pytest.mark.parametrize("simulate_outage", [kill_redis, suspend_process])
def test_redis_outage_affects_only_rooms_and_they_resume(stack, replicas, redis, frames, simulate_outage):
    local_replica, remote_replica = replicas
    local_listener = connect_listener(stack, local_replica)
    remote_listener = connect_listener(stack, remote_replica)
    producer = stack.enter_context(connect_producer(local_replica))
    send_frames(producer, frames[:5], "before")
    local_ogg = receive_until_text(local_listener, "before")
    remote_ogg = receive_until_text(remote_listener, "before")
    with simulate_outage(redis):
        wait_until(lambda: not any(map(is_redis_up, replicas)))
        send_frames(producer, frames[5:10], "during")
        local_ogg += receive_until_text(local_listener, "during")
        for replica in replicas:
            assert replica.http.get("/health").json()["status"] == "ok"
            assert len(extract_audio(stream_text(replica, "Hello."))) > FRAME_SAMPLES
        with connect_producer(remote_replica) as second:
            assert "cannot reach Redis" in receive_error(second)
        late_listener = connect_listener(stack, remote_replica)
        time.sleep(4)  # after a shorter hang, the last frames would still arrive
    wait_until(lambda: all(map(is_redis_up, replicas)))
    send_frames(producer, frames[10:15], "after")
    assert_contiguous_ogg(local_ogg + receive_until_text(local_listener, "after"), 15)
    assert_contiguous_ogg(remote_ogg + receive_until_text(remote_listener, "after"), 10)
    assert_contiguous_ogg(receive_until_text(late_listener, "after"), 5)
    with connect_producer(remote_replica) as second:
        assert receive_error(second) == "room 'lobby' already has a producer"


def test_producer_on_a_stalled_replica_loses_the_lease(stack, replicas, frames):
    local_replica, remote_replica = replicas
    listener = connect_listener(stack, remote_replica)
    first = stack.enter_context(connect_producer(local_replica))
    send_frames(first, frames[:5], "first")
    ogg = receive_until_text(listener, "first")
    with suspend_process(local_replica):
        send_frames(first, frames, "never delivered")
        second = stack.enter_context(connect_producer(remote_replica))  # waits for the lease to expire
        send_frames(second, frames[:5], "second")
        ogg += receive_until_text(listener, "second")
    assert "got another producer" in receive_error(first)
    send_frames(second, frames[5:10], "the end")
    assert_contiguous_ogg(ogg + receive_until_text(listener, "the end"), 15)


def test_malformed_channel_messages_are_ignored(stack, replicas, redis, frames):
    listener = connect_listener(stack, replicas[1])
    (channel,) = redis.client.pubsub_channels()
    for message in (b"hello", b"\x01", b"\x93\x01\xa5lobby\x01", b"\x93\x01\xc0\x01"):
        redis.client.publish(channel, message)
    with connect_producer(replicas[0]) as producer:
        send_frames(producer, frames[:5], "the end")
    assert_contiguous_ogg(receive_until_text(listener, "the end"), 5)
