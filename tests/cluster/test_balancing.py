"""Load balancing through HAProxy, while replicas start, stop and fail."""

import signal
import threading
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager

import httpx
import numpy as np
import pytest
from websockets.exceptions import ConnectionClosedError
from websockets.sync.client import connect

from testing import kyutai
from testing.kyutai import (
    ASR_PATH,
    FRAME_SAMPLES,
    count_word_errors,
    encode_audio,
    make_silence,
    receive_message,
)
from testing.worker import API_KEY
from tests.cluster.services import wait_until
from tests.conftest import SENTENCE
from tests.rooms import RECV_PATH, connect_listener, connect_producer, receive_until_text

TRANSCRIPTIONS_PATH, SPEECH_PATH = "/v1/audio/transcriptions", "/v1/audio/speech"


def open_stream(stack, server):
    socket = stack.enter_context(connect(server.get_websocket_url(ASR_PATH), max_queue=None))
    assert receive_message(socket)["type"] == "Ready"
    return socket


def get_used_slots(replicas):
    return [replica.get_module_health("whisper")["used_slots"] for replica in replicas]


def is_transcribed_correctly(socket, pcm):
    kyutai.send_audio(socket, pcm)
    socket.send(kyutai.pack_message("Marker", id=1))
    return count_word_errors(SENTENCE, kyutai.extract_text(kyutai.receive_until_marker(socket))) <= 2


@pytest.fixture(autouse=True)
def idle_replicas(replicas):
    wait_until(lambda: get_used_slots(replicas) == [0, 0])


def test_streams_go_to_the_replica_with_the_fewest_connections(proxy, replicas):
    initial_log_count = proxy.output.count(f"GET {ASR_PATH} 101")
    with ExitStack() as stack:
        sockets_by_replica = [[], []]
        for _ in range(6):
            previous_slots = get_used_slots(replicas)
            socket = open_stream(stack, proxy)
            sockets_by_replica[get_used_slots(replicas)[1] - previous_slots[1]].append(socket)
        assert get_used_slots(replicas) == [3, 3]
        for socket in sockets_by_replica[0]:
            socket.close()
        wait_until(
            lambda: (
                get_used_slots(replicas) == [0, 3]
                and proxy.output.count(f"GET {ASR_PATH} 101") == initial_log_count + 3
            )
        )
        for _ in range(3):
            open_stream(stack, proxy)
        assert get_used_slots(replicas) == [3, 3]


def test_request_rejected_by_a_full_replica_is_retried_on_another(proxy, replicas, replica_speech):
    upload = encode_audio(replica_speech, sample_rate=16_000)
    with ExitStack() as stack:
        # Fill the replica directly, so that HAProxy still considers it idle.
        wait_until(
            lambda: (
                receive_message(stack.enter_context(connect(replicas[0].get_websocket_url(ASR_PATH))))["type"]
                == "Error"
            )
        )
        for _ in range(2):
            response = proxy.http.post(TRANSCRIPTIONS_PATH, files={"file": ("a.wav", upload)})
            assert count_word_errors(SENTENCE, response.raise_for_status().json()["text"]) <= 2
    assert f"POST {TRANSCRIPTIONS_PATH} 503" in replicas[0].output


def test_client_disconnect_cancels_the_request(proxy, replicas, replica_speech):
    long_audio = encode_audio(np.tile(replica_speech, 300), codec="pcm_u8", sample_rate=8000)
    with pytest.raises(httpx.ReadTimeout):
        proxy.http.post(
            TRANSCRIPTIONS_PATH, files={"file": ("a.wav", long_audio)}, timeout=httpx.Timeout(60, read=3)
        )
    wait_until(
        lambda: any(f"POST {TRANSCRIPTIONS_PATH} 499" in replica.output for replica in replicas),
        timeout_seconds=20,
    )


def test_replica_removed_from_dns_keeps_its_streams(proxy, replicas, dns, replica_speech):
    with ExitStack() as stack:
        streams = [open_stream(stack, proxy) for _ in replicas]
        stack.callback(setattr, dns, "addresses", dns.addresses)
        dns.addresses = dns.addresses[:1]
        wait_until(lambda: proxy.count_healthy_replicas() == 1)
        for _ in range(2):
            open_stream(stack, proxy)
        assert get_used_slots(replicas) == [3, 1]
        assert all(is_transcribed_correctly(socket, replica_speech) for socket in streams)


def test_proxy_log_has_paths_but_no_key(proxy):
    with connect(proxy.get_websocket_url(RECV_PATH, room_id="lobby")) as listener:
        listener.recv(10)
    httpx.get(f"{proxy.url}/v1/models", headers={"Authorization": f"Bearer {API_KEY}"}).raise_for_status()
    for separator in ("?auth_id=", "&auth_id=", "%3Fauth_id=", ";worker_auth_id="):
        httpx.get(f"{proxy.url}/v1/typo{separator}{API_KEY}")
    wait_until(lambda: proxy.output.count("GET /v1/typo 40") == 4 and f"GET {RECV_PATH} 101" in proxy.output)
    assert "GET /v1/models 200" in proxy.output
    assert API_KEY not in proxy.output + proxy.get_metrics()


@contextmanager
def generate_traffic(proxy):
    """Run four clients that each repeat one request type. The first failure is raised on exit."""
    large_audio = encode_audio(make_silence(20))  # too large for HAProxy to retry

    def post_transcription():
        response = proxy.http.post(TRANSCRIPTIONS_PATH, files={"file": ("a.wav", large_audio)})
        assert response.raise_for_status().json()["text"] == ""

    def post_speech():
        body = {"input": "Hello there.", "voice": "alloy", "response_format": "pcm"}
        assert len(proxy.http.post(SPEECH_PATH, json=body).raise_for_status().content) > FRAME_SAMPLES

    def stream_transcription():
        assert kyutai.stream_audio(proxy, make_silence(0.4))[-1]["type"] == "Marker"

    def stream_speech():
        assert len(kyutai.extract_audio(kyutai.stream_text(proxy, "Good morning."))) > FRAME_SAMPLES

    def repeat_request(request):
        while not stop_event.wait(0.1):
            request()
            completed_counts[request.__name__] += 1

    stop_event, completed_counts = threading.Event(), Counter()
    with ThreadPoolExecutor(4) as pool:
        clients = [
            pool.submit(repeat_request, request)
            for request in (post_transcription, post_speech, stream_transcription, stream_speech)
        ]
        try:
            yield completed_counts
        finally:
            stop_event.set()
    for client in clients:
        client.result()


@pytest.mark.timeout(600)
def test_rolling_restart_under_load_fails_no_request(proxy, replicas, replica_speech):
    with generate_traffic(proxy) as completed_counts:
        for replica in replicas:
            with ExitStack() as stack:
                active_stream = open_stream(stack, replica)
                replica.process.send_signal(signal.SIGTERM)
                wait_until(
                    lambda replica=replica: replica.get_module_health("whisper")["state"] == "draining"
                )
                assert is_transcribed_correctly(active_stream, replica_speech)
            assert replica.process.wait(60) == 0
            replica.restart()
            wait_until(lambda: proxy.count_healthy_replicas() == 2)
    assert len(completed_counts) == 4 and min(completed_counts.values()) >= 10


def test_killed_replica_loses_only_its_own_streams(proxy, replicas, replica_speech, frames):
    killed_replica, surviving_replica = replicas
    with ExitStack() as stack:
        streams = [open_stream(stack, proxy) for _ in range(4)]
        assert get_used_slots(replicas) == [2, 2]
        listener = connect_listener(stack, surviving_replica)
        stack.enter_context(connect_producer(killed_replica)).send(b"\x02before")
        receive_until_text(listener, "before")
        killed_replica.process.kill()
        killed_replica.process.wait()
        stack.callback(killed_replica.restart)

        for _ in range(4):  # the first requests precede any failed health check
            proxy.http.post(SPEECH_PATH, json={"input": "Hi.", "voice": "alloy"}).raise_for_status()
        with connect_producer(proxy) as producer:
            for message in [*frames[:5], b"\x02after"]:
                producer.send(message)
        assert receive_until_text(listener, "after").count(b"OggS") == 2 * 5

        outcomes = Counter()
        for socket in streams:
            try:
                outcomes["served"] += is_transcribed_correctly(socket, replica_speech)
            except ConnectionClosedError:
                outcomes["lost"] += 1
        assert outcomes == {"served": 2, "lost": 2}
