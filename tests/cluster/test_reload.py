"""Reloads of replicas that share their rooms through Redis."""

import json
from contextlib import ExitStack

import pytest

from tests.cluster.conftest import Replica
from tests.cluster.rooms import assert_contiguous_ogg, get_room_status, is_redis_up, send_frames
from tests.cluster.services import wait_until
from tests.reload import reload_config
from tests.rooms import (
    RECV_PATH,
    SEND_PATH,
    connect_listener,
    connect_producer,
    pack_codes,
    receive_error,
    receive_until_text,
)

FRAMES = [pack_codes([index] * 8) for index in range(5)]
CHANNEL = b"reload:0:rooms1:rooms"
HEADER = """
authorized_ids = ["$GATEWAY_API_KEY"]
cluster = { redis_url = "$GATEWAY_REDIS_URL", namespace = "reload" }
limits = { max_load = 1000, drain_s = 1 }
"""


def build_config(header="", *, rooms=("lobby",), threads=1, weights="hf://kyutai/mimi/model.safetensors"):
    return f"""{HEADER}{header}
[modules.rooms]
type = "Mimi"
send_path = "{SEND_PATH}"
recv_path = "{RECV_PATH}"
audio_tokenizer_file = "{weights}"
auth_recv = true
rooms = {json.dumps(rooms)}
default_room = "lobby"
threads = {threads}
"""


@pytest.fixture
def stack():
    with ExitStack() as stack:
        yield stack


@pytest.fixture(scope="module")
def shared_replicas(tmp_path_factory, redis):
    env = {"GATEWAY_REDIS_URL": redis.url}
    with (
        Replica(tmp_path_factory.mktemp("first"), build_config(), env=env) as first,
        Replica(tmp_path_factory.mktemp("second"), build_config(), env=env) as second,
    ):
        yield [first, second]


@pytest.fixture
def room_replicas(shared_replicas, redis):
    for replica in shared_replicas:
        assert reload_config(replica, build_config())["state"] == "applied"
    wait_for_subscriber_count(redis, 2)
    wait_until(lambda: all(get_room_status(replica) == (0, False) for replica in shared_replicas))
    return shared_replicas


def wait_for_subscriber_count(redis, expected_count):
    wait_until(lambda: redis.client.pubsub_numsub(CHANNEL) == [(CHANNEL, expected_count)])


def test_reload_of_other_settings_keeps_the_producer_and_its_lease(stack, room_replicas, redis):
    listeners = [connect_listener(stack, replica) for replica in room_replicas]
    producer = stack.enter_context(connect_producer(room_replicas[0]))
    send_frames(producer, FRAMES, "before")
    received_oggs = [receive_until_text(listener, "before") for listener in listeners]
    for replica in room_replicas:
        assert reload_config(replica, build_config('keys.new.key = "new-key-41b7"'))["state"] == "applied"
    with connect_producer(room_replicas[1]) as second:
        assert receive_error(second) == "room 'lobby' already has a producer"
    send_frames(producer, FRAMES, "after")
    for ogg, listener in zip(received_oggs, listeners, strict=True):
        assert_contiguous_ogg(ogg + receive_until_text(listener, "after"), 2 * len(FRAMES))
    wait_for_subscriber_count(redis, 2)


def test_replaced_engine_releases_the_lease_and_keeps_the_listeners(stack, room_replicas, redis):
    listeners = [connect_listener(stack, replica) for replica in room_replicas]
    first = stack.enter_context(connect_producer(room_replicas[0]))
    send_frames(first, FRAMES, "before")
    received_oggs = [receive_until_text(listener, "before") for listener in listeners]
    for replica in room_replicas:
        assert reload_config(replica, build_config(threads=2))["state"] == "applied"
    assert receive_error(first) == "module rooms is restarting with a new config"
    with connect_producer(room_replicas[0]) as second:
        send_frames(second, FRAMES, "after")
        wait_until(lambda: all(get_room_status(replica) == (2, True) for replica in room_replicas))
    for ogg, listener in zip(received_oggs, listeners, strict=True):
        assert_contiguous_ogg(ogg + receive_until_text(listener, "after"), 2 * len(FRAMES))
    assert all(map(is_redis_up, room_replicas))
    wait_for_subscriber_count(redis, 2)


def test_changed_room_list_replaces_the_subscription(stack, room_replicas, redis):
    producer_replica, listener_replica = room_replicas
    previous_listener = connect_listener(stack, listener_replica)
    assert reload_config(listener_replica, build_config(rooms=("lobby", "hall")))["state"] == "applied"
    while (message := previous_listener.recv(30))[0] != 5:  # the Ogg headers and pings precede the error
        pass
    assert b"restarting with a new config" in message
    listener = connect_listener(stack, listener_replica)
    with connect_producer(producer_replica) as producer:
        send_frames(producer, FRAMES, "the end")
    assert_contiguous_ogg(receive_until_text(listener, "the end"), len(FRAMES))
    wait_for_subscriber_count(redis, 2)


def test_failed_reload_leaves_the_rooms_and_no_extra_subscription(stack, room_replicas, redis, tmp_path):
    listener = connect_listener(stack, room_replicas[1])
    producer = stack.enter_context(connect_producer(room_replicas[0]))
    send_frames(producer, FRAMES, "before")
    ogg = receive_until_text(listener, "before")
    (weights := tmp_path / "empty.safetensors").write_bytes(b"\x02" + bytes(7) + b"{}")
    status = reload_config(room_replicas[0], build_config(rooms=("hall", "lobby"), weights=weights))
    assert status["state"] == "failed" and "modules.rooms" in status["error"]
    status = reload_config(room_replicas[1], build_config().replace('"reload"', '"other"'))
    assert status["error"] == "cluster: a change needs a restart"
    send_frames(producer, FRAMES, "after")
    assert_contiguous_ogg(ogg + receive_until_text(listener, "after"), 2 * len(FRAMES))
    wait_for_subscriber_count(redis, 2)
