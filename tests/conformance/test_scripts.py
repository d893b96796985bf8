"""Py, PyBatchedAsr and PyPost against moshi-server, with the same script of each type on both servers."""

import hashlib
import os
import re

import msgpack
import numpy as np
import pytest
from websockets.sync.client import connect

from testing.kyutai import FRAME_SAMPLES, SAMPLE_RATE, encode_audio, pack_message
from testing.oracle import COMMON_CONFIG_HEADER
from tests.conformance.compare import approx_nested, describe_wire_types, start_servers
from tests.scripts import modules
from tests.scripts.modules import DELAY_STEPS, encode_tokens, encode_words, get_token_id


@pytest.fixture(scope="module")
def servers(tmp_path_factory):
    directory = tmp_path_factory.mktemp("scripts")
    # Step indices count from server startup, so each scenario has its own single-slot module.
    readouts = [
        modules.build_readout_config(directory, name, batch_size=1) for name in ("readout", "burst", "file")
    ]
    module_configs = [
        modules.build_tones_config(directory),
        modules.build_tones_config(directory, "one", batch_size=1),
        *readouts,
        modules.build_seconds_config(),
    ]
    python_path = os.environ.get("MOSHI_SERVER_PYTHONPATH", "")
    toml = COMMON_CONFIG_HEADER + "".join(module_configs)
    with start_servers(
        tmp_path_factory.mktemp("servers"), toml, oracle_env={"PYTHONPATH": python_path}
    ) as servers:
        yield servers


def summarize_message(data):
    message = msgpack.unpackb(data)
    if "pcm" in message:
        message["pcm"] = [len(message["pcm"]), *message["pcm"][:3]]
    return [describe_wire_types(data), message]


def exchange_tts_messages(server, messages, **query):
    with connect(server.get_websocket_url("/api/tones", **query), max_queue=None) as socket:
        for message in messages:
            socket.send(message)
        return list(socket)


def test_py_websocket_messages_match(servers):
    voice = pack_message("Voice", embeddings=[0.0, 0.5], shape=[1, 1, 2])
    text = pack_message("Text", text='The (quick) fox’s: <break time="0.30s"/>a–b <break time="0s"/> dog.')
    cases = [
        ([text, "over the", b"\0"], {"voice": "low"}),
        (
            [voice, pack_message("Text", text="the fox"), pack_message("Eos")],
            {"voice": "high", "cfg_alpha": 1.5},
        ),
        (['<break time="0.01s" /> lazy', pack_message("Eos")], {}),
        ([pack_message("Eos")], {}),
    ]

    def run_scenario(server):
        responses = (
            exchange_tts_messages(server, messages, format="PcmMessagePack", **query)
            for messages, query in cases
        )
        return [[summarize_message(data) for data in response] for response in responses]

    actual, expected = servers.collect_results("scripts_py_socket", run_scenario)
    assert actual == expected
    assert [len(response) > 1 for response in actual] == [True, True, True, False]


def test_py_raw_pcm_and_post_bodies_match(servers):
    def run_scenario(server):
        raw = exchange_tts_messages(server, ["the quick fox", b"\0"], format="Pcm")
        response = server.http.post("/api/tones", json={"text": "a lazy dog", "voice": "high"})
        bodies = [[len(body), hashlib.sha256(body).hexdigest()] for body in (*raw, response.content)]
        return [response.status_code, response.headers["content-type"], bodies]

    actual, expected = servers.collect_results("scripts_py_bytes", run_scenario)
    assert actual == expected


def test_py_rejection_without_free_slot_matches(servers):
    def run_scenario(server):
        url = server.get_websocket_url("/api/one", format="PcmMessagePack")
        with connect(url) as first:
            ready = first.recv(60)
            with connect(url) as second:
                return [summarize_message(data) for data in (ready, *second)]

    actual, expected = servers.collect_results("scripts_py_full", run_scenario)
    assert actual == expected


def receive_summaries_until_marker(socket):
    received = [summarize_message(socket.recv(60))]
    while received[-1][1]["type"] != "Marker":
        received.append(summarize_message(socket.recv(60)))
    return received


def remove_idle_steps(received):
    """Remove the Steps that moshi-server sends for a script call with only a reset or a marker."""
    frame_counts = [0.0]  # the script reports its frame count in prs[0]
    filtered = []
    for entry in received:
        if entry[1]["type"] == "Step":
            if entry[1]["prs"][0] == frame_counts[-1]:
                continue
            frame_counts.append(entry[1]["prs"][0])
        filtered.append(entry)
    return filtered


def test_asr_messages_match_with_single_frame_input(servers):
    pcm = np.concatenate(
        [
            encode_words("the quick"),
            encode_tokens(get_token_id("▁"), get_token_id("o"), get_token_id("x"), 3),
            encode_words("dog"),
        ]
    )

    def run_scenario(server):
        with connect(server.get_websocket_url("/api/readout"), max_queue=None) as socket:
            for frame in pcm.reshape(-1, FRAME_SAMPLES):
                socket.send(pack_message("Audio", pcm=frame.tolist()))
            socket.send(pack_message("Marker", id=-7))
            for _ in range(DELAY_STEPS + 1):
                socket.send(pack_message("Audio", pcm=[0.0] * FRAME_SAMPLES))
            return receive_summaries_until_marker(socket)

    actual, expected = servers.collect_results("scripts_asr_frames", run_scenario)
    assert actual == remove_idle_steps(expected)
    assert [message["text"] for _, message in actual if "text" in message] == ["the", "quick", "ox", "dog"]


def test_asr_script_sees_marker_queued_after_burst(servers):
    def run_scenario(server):
        with connect(server.get_websocket_url("/api/burst"), max_queue=None) as socket:
            socket.send(pack_message("Audio", pcm=encode_words("the lazy dog " * 40).tolist()))
            socket.send(pack_message("Marker", id=1))
            socket.send(pack_message("Audio", pcm=[0.0] * FRAME_SAMPLES * (DELAY_STEPS + 1)))
            received = [message for _, message in receive_summaries_until_marker(socket)]
        has_seen_marker = any(message["prs"][1] > 0 for message in received if "prs" in message)
        return [has_seen_marker, [message["text"] for message in received if "text" in message]]

    actual, expected = servers.collect_results("scripts_asr_burst", run_scenario)
    assert actual == expected


def test_asr_post_words_match(servers):
    def run_scenario(server):
        file = encode_audio(np.concatenate([encode_tokens(0), encode_words("the quick brown fox")]))
        response = server.http.post("/api/file", content=file)
        return [response.status_code, response.headers["content-type"], response.json()]

    actual, expected = servers.collect_results("scripts_asr_post", run_scenario)
    # moshi-server signals the end of the file after the first frame, and counts that call as 80 ms.
    for message in expected[2]:
        message.update({key: time - 0.08 for key, time in message.items() if key.endswith("_time")})
    assert actual == approx_nested(expected, 1e-9)


def test_py_post_truncation_and_padding_match(servers):
    def run_scenario(server):
        files = (encode_audio(np.linspace(0, 0.9, round(seconds * SAMPLE_RATE))) for seconds in (2.5, 13))
        responses = (server.http.post("/api/seconds", content=file) for file in files)
        return [
            [response.status_code, response.headers["content-type"], summarize_message(response.content)]
            for response in responses
        ]

    actual, expected = servers.collect_results("scripts_post", run_scenario)
    assert actual == approx_nested(expected, 1e-6)


def test_metrics_and_modules_info_match(servers):
    def run_scenario(server):
        with connect(server.get_websocket_url("/api/tones", format="Pcm")) as socket:
            # One word and no Eos: moshi-server exports a counter only after its first increment.
            socket.send("the")
            server.wait_until(lambda: "py_missing_words_steps" in server.http.get("/metrics").text)
        server.http.post("/api/seconds", content=encode_audio(encode_tokens(1)))
        metrics = server.http.get("/metrics").text.replace('.0"}', '"}')  # le="25.0" equals le="25"
        series = set(re.findall(r"^py_\S+", metrics, re.MULTILINE))
        modules_info = server.http.get("/api/modules_info").json()
        module_summaries = [
            [row["type"], row["path"], row["total_slots"], sorted(row)] for row in modules_info
        ]
        return [sorted(series), sorted(module_summaries)]

    actual, expected = servers.collect_results("scripts_info", run_scenario)
    assert actual == expected
