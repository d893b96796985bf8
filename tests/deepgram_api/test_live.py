"""WS /v1/listen with fake recognizers. The SDK's models validate every message."""

import hashlib
import threading
import time
from contextlib import contextmanager
from itertools import pairwise
from urllib.parse import urlencode

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from starlette.testclient import WebSocketDenialResponse

from gateway.errors import GatewayError
from gateway.services.endpointing import gate
from gateway.streams import SAMPLE_RATE, Capabilities
from testing.kyutai import encode_audio
from testing.worker import API_KEY
from tests.deepgram_api.conftest import CLOSE_STREAM, FINALIZE, filter_finals, get_transcript, parse_message
from tests.deepgram_api.fakes import AmplitudeVad, LiveRecognizer, build_samples
from tests.openai_api import fake_server
from tests.openai_api.fake_server import serve_recognizers

RAW = {"encoding": "linear16", "sample_rate": SAMPLE_RATE}
FRAME_MODEL = {"capabilities": Capabilities()}
BOTH_ENGINE_KINDS = pytest.mark.parametrize("module_fields", [{}, FRAME_MODEL], ids=["utterances", "frames"])


@pytest.fixture(scope="module", autouse=True)
def use_fakes():
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(gate, "SileroVad", AmplitudeVad)
        patch.setattr(fake_server, "FakeRecognizer", LiveRecognizer)
        yield


@pytest.fixture(scope="module")
def http(use_fakes):
    with serve_recognizers({}) as (client, _):
        yield client


@contextmanager
def connect(http, **query):
    with http.websocket_connect(f"/v1/listen?{urlencode(query, doseq=True)}") as socket:
        yield socket


def split_bytes(data, size=4800):
    return [data[start : start + size] for start in range(0, len(data), size)]


def encode_pattern(*channels, **options):
    return split_bytes(build_samples(*channels, **options).tobytes())


def send_all(socket, inputs):
    for item in inputs:
        socket.send_bytes(item) if isinstance(item, bytes) else socket.send_json(item)


def receive_until_close(socket):
    messages = []
    while (event := socket.receive())["type"] == "websocket.send":
        messages.append(parse_message(event["text"]))
    return messages, (event["code"], event["reason"])


def receive_final(socket):
    while not (message := parse_message(socket.receive_text())).get("is_final"):
        pass
    return message


def transcribe(http, inputs, **query):
    with connect(http, **query) as socket:
        send_all(socket, [*inputs, CLOSE_STREAM])
        messages, close_frame = receive_until_close(socket)
    assert (messages[-1]["type"], close_frame) == ("Metadata", (1000, ""))
    return messages


def summarize_finals(messages):
    return [(get_transcript(message), message["speech_final"]) for message in filter_finals(messages)]


def get_word_times(messages):
    alternatives = [message["channel"]["alternatives"][0] for message in filter_finals(messages)]
    return [(word["start"], word["end"]) for alternative in alternatives for word in alternative["words"]]


def wait_until(condition):
    deadline = time.monotonic() + 10
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.01)


@BOTH_ENGINE_KINDS
@pytest.mark.parametrize(
    ("endpointing", "expected"),
    [
        ("true", [("w1 w2 w3", True), ("w4", True)]),
        (10, [("w1 w2", True), ("w3", True), ("w4", True)]),
        (2500, [("w1 w2 w3", True), ("w4", True)]),
    ],
)
def test_endpoint_arrives_with_the_words_before_it(module_fields, endpointing, expected):
    pattern = "00111022200003333" + "0" * 30 + "444"
    with serve_recognizers(module_fields) as (http, module):
        messages = transcribe(http, encode_pattern(pattern), **RAW, endpointing=endpointing)
    assert summarize_finals(messages) == expected
    expected_times = [(0.2, 0.5), (0.6, 0.9), (1.3, 1.7), (4.7, 5.0)]
    np.testing.assert_allclose(get_word_times(messages), expected_times, atol=0.021)
    for previous, following in pairwise(filter_finals(messages)):
        assert previous["start"] + previous["duration"] == pytest.approx(following["start"])
    assert (len(module.received_options), module.peak_stream_count) == (2, 1)


@BOTH_ENGINE_KINDS
def test_without_endpointing_sentences_are_final_but_not_endpoints(module_fields):
    with serve_recognizers(module_fields) as (http, _):
        messages = transcribe(http, encode_pattern("111999" + "0" * 8 + "222"), **RAW, endpointing="false")
    assert summarize_finals(messages) == [("w1 w9", False), ("w2", False)]


@BOTH_ENGINE_KINDS
def test_events_are_in_audio_order(module_fields):
    query = {"interim_results": "true", "vad_events": "true", "utterance_end_ms": 1000, "punctuate": "true"}
    with serve_recognizers(module_fields) as (http, _):
        messages = transcribe(http, encode_pattern("0" * 10 + "111999" + "0" * 12 + "222"), **RAW, **query)
    events = [get_transcript(item) if "is_final" in item else item["type"] for item in messages]
    assert events[:2] == ["SpeechStarted", "W1"] and not messages[1]["is_final"]
    assert [event for event, item in zip(events, messages, strict=True) if item.get("is_final", True)] == [
        *("SpeechStarted", "W1 W9.", "UtteranceEnd", "SpeechStarted", "W2", "Metadata")
    ]
    assert messages[0]["timestamp"] == pytest.approx(1.0, abs=0.04)
    assert messages[events.index("UtteranceEnd")]["last_word_end"] == pytest.approx(1.6, abs=0.021)


@BOTH_ENGINE_KINDS
def test_every_finalize_is_answered_and_the_session_continues(module_fields):
    speech = encode_pattern("0111")
    inputs = [FINALIZE, *speech, {"type": "KeepAlive"}, FINALIZE, FINALIZE, *encode_pattern("222"), FINALIZE]
    with serve_recognizers(module_fields) as (http, _):
        messages = transcribe(http, inputs, **RAW)
    assert summarize_finals(messages) == [("", False), ("w1", True), ("", False), ("w2", True)]
    assert all(message["from_finalize"] for message in messages[:-1])
    np.testing.assert_allclose(get_word_times(messages), [(0.1, 0.4), (0.4, 0.7)], atol=0.021)


@settings(max_examples=20, derandomize=True, deadline=None)
@given(
    st.lists(st.tuples(st.integers(0, 25), st.booleans()), max_size=5),
    st.sampled_from([1601, 4800, 50_001, 10**6]),
    st.sampled_from(["false", 10, 900, 3000]),
)
def test_no_word_is_lost_or_repeated(http, pauses, message_size, endpointing):
    inputs, expected_times, start = [], [], 0.0
    for index, (pause, is_finalized) in enumerate(pauses):
        inputs += split_bytes(build_samples("0" * pause + str(index + 1) * 3).tobytes(), message_size)
        inputs += [FINALIZE] * is_finalized
        start += pause / 10 + 0.3
        expected_times.append((start - 0.3, start))
    messages = transcribe(http, inputs, **RAW, endpointing=endpointing, interim_results="true")
    words = " ".join(map(get_transcript, filter_finals(messages))).split()
    assert words == [f"w{index + 1}" for index in range(len(pauses))]
    np.testing.assert_allclose(get_word_times(messages), expected_times, atol=0.021)


@pytest.mark.parametrize(
    ("encoding", "container", "codec", "sample_rate"),
    [
        ("linear16", "s16le", "pcm_s16le", 44_100),
        ("linear32", "f32le", "pcm_f32le", 16_000),
        ("mulaw", "mulaw", "pcm_mulaw", 8000),
        ("alaw", "alaw", "pcm_alaw", 8000),
        (None, "wav", "pcm_s16le", 8000),
        ("linear16", "wav", "pcm_mulaw", 8000),
        ("flac", "flac", "flac", 16_000),
    ],
)
def test_encodings_and_metadata(http, encoding, container, codec, sample_rate):
    data = encode_audio(build_samples("0011122200")[:, 0] / 32768, container, codec, sample_rate)
    query = {"encoding": encoding or "", "sample_rate": sample_rate, "extra": "call:a:7", "tag": "x"}
    *results, metadata = transcribe(http, split_bytes(data, 1001), **query)
    assert summarize_finals(results) == [("w1 w2", True)]
    assert (metadata["duration"], metadata["channels"]) == (pytest.approx(1, abs=0.002), 1)
    assert (metadata["sha256"], metadata["extra"]) == (hashlib.sha256(data).hexdigest(), {"call": "a:7"})


@pytest.mark.parametrize("is_container", [False, True])
def test_channels_are_transcribed_separately(http, is_container):
    samples = build_samples("0111000000", "0000022200")
    data = encode_audio(samples.T.copy() / 32768) if is_container else samples.tobytes()
    query = {} if is_container else RAW | {"channels": 2}
    *results, metadata = transcribe(http, split_bytes(data, 1001), **query, multichannel="true")
    assert sorted((item["channel_index"], get_transcript(item)) for item in results) == [
        ([0, 2], "w1"),
        ([1, 2], "w2"),
    ]
    assert metadata["channels"] == 2


def test_channels_are_mixed_by_default(http):
    messages = transcribe(http, encode_pattern("02220", "04440"), **RAW, channels=2)
    assert summarize_finals(messages) == [("w3", True)]


def test_channels_share_one_slot():
    with serve_recognizers({"batch_size": 1}) as (http, _):
        messages = transcribe(http, encode_pattern("1110", "2220"), **RAW, channels=2, multichannel="true")
    assert summarize_finals(messages) == [("w1", True), ("w2", True)]


def test_configure_applies_whole_or_not_at_all():
    invalid = {"type": "Configure", "features": {"punctuate": True}, "keyterms": ["x" * 201]}
    valid = {"type": "Configure", "features": {"punctuate": True}, "keyterms": ["new"]}
    unsupported = {"type": "Configure", "features": {"redact": True}}
    with (
        serve_recognizers({}) as (http, module),
        connect(http, **RAW, keyterm="old", keywords="k:2") as socket,
    ):
        send_all(socket, [invalid, unsupported, *encode_pattern("111" + "0" * 7)])
        codes = [parse_message(socket.receive_text())["code"] for _ in range(2)]
        assert codes == ["CONFIGURE_KEYTERM_LIMIT_EXCEEDED", "CONFIGURE_INTERNAL_ERROR"]
        assert get_transcript(receive_final(socket)) == "w1"
        send_all(socket, [valid, *encode_pattern("0222"), CLOSE_STREAM])
        (answer, result, _), _ = receive_until_close(socket)
    assert (answer["keyterms"], get_transcript(result)) == (["new"], "W2")
    assert [options.keywords for options in module.received_options] == [("old", "k"), ("new", "k")]


@pytest.mark.parametrize("text", ["", "{", "[]", '{"type": "Flush"}', '{"type": "Finalize", "channel": 1}'])
def test_invalid_text_message_is_answered(http, text):
    with connect(http, **RAW) as socket:
        send_all(socket, encode_pattern("0"))
        socket.send_text(text)
        send_all(socket, [*encode_pattern("111"), b""])
        (error, result, _), close_frame = receive_until_close(socket)
    assert (error["variant"], error["message"]) == ("SchemaError", text)
    assert (get_transcript(result), close_frame[0]) == ("w1", 1000)


def has_decoder_thread():
    return any(thread.name == "container-decoder" for thread in threading.enumerate())


@pytest.mark.parametrize(
    ("inputs", "query"),
    [
        (encode_pattern("0" * 10), {}),
        ([b"abc", CLOSE_STREAM], {}),
        ([b"OggS\0" + bytes(5 << 20)], {}),
        ([b"\xff\xff"], {"encoding": "opus"}),
    ],
)
def test_undecodable_audio_closes_with_data_0000(http, inputs, query):
    with connect(http, **query) as socket:
        send_all(socket, inputs)
        messages, close_frame = receive_until_close(socket)
    assert (messages[-1]["type"], close_frame) == ("Error", (1008, "DATA-0000"))
    wait_until(lambda: not has_decoder_thread())


def test_disconnect_releases_the_slot_and_the_decoder_thread():
    data = encode_audio(build_samples("1" * 20)[:, 0] / 32768)
    with serve_recognizers({}) as (http, module):
        with connect(http) as socket:
            socket.send_bytes(data[:-1000])
            wait_until(lambda: module.get_status().used_slots)
            assert has_decoder_thread()
        wait_until(lambda: not (module.get_status().used_slots or has_decoder_thread()))


def test_idle_client_gets_its_words_and_net_0001():
    with serve_recognizers({}, idle_s=0.2) as (http, _), connect(http, **RAW) as socket:
        send_all(socket, encode_pattern("111"))
        messages, close_frame = receive_until_close(socket)
    assert (get_transcript(messages[0]), close_frame) == ("w1", (1011, "NET-0001"))


def test_stalled_speech_becomes_final_and_releases_the_slot():
    with serve_recognizers({}) as (http, module), connect(http, **RAW) as socket:
        send_all(socket, encode_pattern("1111"))
        assert summarize_finals([receive_final(socket)]) == [("w1", False)]
        wait_until(lambda: not module.get_status().used_slots)
        send_all(socket, [*encode_pattern("222"), FINALIZE])
        np.testing.assert_allclose(get_word_times([receive_final(socket)]), [(0.4, 0.7)], atol=0.021)


@pytest.mark.parametrize(
    ("limits", "status", "code"),
    [({"queue_s": 0}, 503, "overloaded"), ({"max_streams": 1}, 429, "too_many_streams")],
)
def test_full_module_rejects_upgrades_and_new_speech(limits, status, code):
    with (
        serve_recognizers({"batch_size": 1}, **limits) as (http, module),
        connect(http, **RAW) as silent_socket,
        connect(http, **RAW) as socket,
    ):
        socket.send_bytes(build_samples("1" * 100).tobytes())  # a long message extends the stall timeout
        wait_until(lambda: module.get_status().used_slots)
        with pytest.raises(WebSocketDenialResponse) as raised, connect(http, **RAW):
            pass
        assert (raised.value.status_code, raised.value.headers["retry-after"]) == (status, "1")
        send_all(silent_socket, encode_pattern("222"))
        assert receive_until_close(silent_socket)[1] == (1013, code)


def test_engine_failure_closes_with_1011():
    with serve_recognizers({}) as (http, module), connect(http, **RAW) as socket:
        send_all(socket, encode_pattern("111"))
        wait_until(lambda: module.get_status().used_slots)
        http.portal.call(module.close_streams, GatewayError("the engine failed"))
        (error,), close_frame = receive_until_close(socket)
    assert (error["description"], close_frame) == ("the engine failed", (1011, "NET-0000"))


@pytest.mark.parametrize("is_timed_out", [False, True])
def test_drain_ends_the_session_after_its_words(is_timed_out):
    with serve_recognizers({}) as (http, module), connect(http, **RAW, interim_results="true") as socket:
        send_all(socket, encode_pattern("11100"))
        socket.receive_text()
        module.start_drain()
        if is_timed_out:
            http.portal.call(module.finish_live_transcriptions)
        else:
            send_all(socket, encode_pattern("222" + "0" * 25))
        messages, close_frame = receive_until_close(socket)
    assert list(map(get_transcript, filter_finals(messages))) == ["w1" if is_timed_out else "w1 w2"]
    assert close_frame == (1013, "unavailable")


@pytest.mark.parametrize("scheme", ["token", "bearer"])
def test_key_in_subprotocol(http, scheme):
    options = {"headers": {"Authorization": ""}}
    with http.websocket_connect("/v1/listen", [scheme, API_KEY], **options) as socket:
        assert socket.accepted_subprotocol == scheme
    with (
        pytest.raises(WebSocketDenialResponse) as raised,
        http.websocket_connect("/v1/listen", [scheme, "x"]),
    ):
        pass
    assert (raised.value.status_code, raised.value.json()["err_code"]) == (401, "INVALID_AUTH")
