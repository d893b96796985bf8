"""Asr, BatchedAsr, Tts and Lm against moshi-server, on tiny seeded checkpoints in f32."""

import base64
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import msgpack
import numpy as np
import pytest
from websockets.sync.client import connect

from testing import kyutai
from testing.kyutai import FRAME_SAMPLES
from testing.tiny_kyutai import ACOUSTIC_DELAY_STEPS, ASR_DELAY_STEPS, generate_test_audio
from tests.conformance.compare import approx_nested, describe_wire_types
from tests.conformance.summaries import (
    compute_frame_levels,
    summarize_audio,
    summarize_ogg_pages,
    summarize_tagged_message,
)

TTS_TEXT = "the quick fox jumps a zebra"
GREEDY_SAMPLING = {"seed": 1, "temperature": 0, "top_k": 1}


def transcribe(server, path, seconds, seed, start_delay=0.0):
    """Stream `seconds` of audio and return the messages, without fields that depend on other streams."""
    time.sleep(start_delay)
    frame_count = round(seconds * 12.5)
    with connect(server.get_websocket_url(path), max_queue=None) as socket:
        kyutai.send_audio(socket, generate_test_audio(seconds, seed)[: frame_count * FRAME_SAMPLES])
        received = []
        while len(kyutai.filter_by_type(received, "Step")) < frame_count:
            data = socket.recv(60)
            received.append(msgpack.unpackb(data) | {"layout": describe_wire_types(data)})
    for step in kyutai.filter_by_type(received, "Step"):
        step["prs"] = [round(probability, 6) for probability in step["prs"]]
        del step["layout"]
        if path == "/api/asr":
            del step["step_idx"]
    return received


@pytest.mark.parametrize("module", ["asr", "single"])
def test_single_stream_words_timestamps_and_steps_match(servers, module):
    actual, expected = servers.collect_results(
        f"{module}-alone", lambda server: transcribe(server, f"/api/{module}", 5.6, 0)
    )
    assert actual == approx_nested(expected, 1e-4)
    assert len({word["text"] for word in kyutai.filter_by_type(expected, "Word")}) >= 5
    assert len(kyutai.filter_by_type(expected, "EndWord")) >= 5


def test_staggered_concurrent_streams_match(servers):
    def run_scenario(server):
        with ThreadPoolExecutor(8) as pool:
            futures = [
                pool.submit(transcribe, server, "/api/asr", 0.8 + 0.32 * (seed % 5), seed, 0.1 * seed)
                for seed in range(1, 9)
            ]
        return [future.result() for future in futures]

    actual, expected = servers.collect_results("asr-crowd", run_scenario)
    assert actual == approx_nested(expected, 1e-4)


@pytest.mark.parametrize("module", ["asr", "single"])
def test_marker_echo_position_matches(servers, module):
    def run_scenario(server):
        with connect(server.get_websocket_url(f"/api/{module}"), max_queue=None) as socket:
            kyutai.send_audio(socket, generate_test_audio(0.8))
            socket.send(kyutai.pack_message("Marker", id=-7))
            kyutai.send_audio(socket, np.zeros(ASR_DELAY_STEPS * FRAME_SAMPLES))
            layouts = [describe_wire_types(socket.recv(60))]
            while not layouts[-1].endswith(" id:int"):
                layouts.append(describe_wire_types(socket.recv(60)))
        return layouts

    actual, expected = servers.collect_results(f"{module}-marker", run_scenario)
    assert actual == expected


def test_upload_words_match_and_last_word_is_ended(servers):
    wav = kyutai.encode_audio(generate_test_audio(2.4, 3))
    actual, expected = servers.collect_results(
        "asr-post", lambda server: server.http.post("/api/asr", content=wav).json()
    )
    assert actual[: len(expected)] == expected != []
    assert actual[-1]["type"] == "EndWord"


@pytest.mark.parametrize(
    ("name", "body"),
    {
        "named": {"voice": "ready"},
        "guided": {"voice": "ready", "cfg_alpha": 2.5},
        # One speaker only: on a CPU, moshi-server's projection of several speakers reads the wrong memory.
        "file": {"voices": ["two.wav+0.5"]},
        "dialogue": {"voice": "ready", "text": ["the fox", "a dog runs", "over"]},
        "cut": {"voice": "ready", "max_seq_len": 14},
    }.items(),
)
def test_tts_post_timestamps_and_audio_match(servers, name, body):
    def run_scenario(server):
        request = {"text": [TTS_TEXT], "return_timestamps": True} | GREEDY_SAMPLING | body
        response = server.http.post("/api/tts", json=request).json()
        wav = base64.b64decode(response["wav"])
        pcm = np.frombuffer(wav, "<i2", offset=44) / 32767
        return {"transcript": response["transcript"], "header": wav[:44].hex(), "audio": summarize_audio(pcm)}

    actual, expected = servers.collect_results(f"tts-{name}", run_scenario)
    assert actual == approx_nested(expected, 1e-3)
    assert actual["transcript"] == expected["transcript"]
    assert np.std(expected["audio"]["some"]) > 0.01


@pytest.mark.parametrize("format", ["PcmMessagePack", "Pcm", "OggOpusMessagePack", "OggOpus"])
def test_tts_websocket_messages_match(servers, format):
    def summarize_message(data):
        if format == "Pcm":
            return summarize_audio(np.frombuffer(data, "<f4"))
        if format == "OggOpus":
            return summarize_ogg_pages(data)
        message = msgpack.unpackb(data) | {"layout": describe_wire_types(data)}
        if "pcm" in message:
            message["pcm"] = summarize_audio(message["pcm"])
        if "data" in message:
            message["data"] = summarize_ogg_pages(bytes(message["data"]))
        return message

    def run_scenario(server):
        with connect(
            server.get_websocket_url("/api/tts_streaming", format=format, voice="ready", **GREEDY_SAMPLING)
        ) as socket:
            for message in ("the quick", "fox", b"ignored", b"\0"):
                socket.send(message)
            return [summarize_message(data) for data in socket]

    actual, expected = servers.collect_results(f"tts-socket-{format}", run_scenario)
    assert actual == approx_nested(expected, 1e-3)


def test_lm_text_audio_and_framing_match(servers):
    """The model's logits are so far apart that sampling is deterministic."""
    recording, frame_count = (Path(__file__).parent / "lm_input.opus").read_bytes(), 35

    def run_scenario(server):
        with connect(server.get_websocket_url("/api/lm"), max_queue=None) as socket:
            received = [socket.recv(60), socket.recv(60)]
            for page in recording.split(b"OggS")[1:]:
                socket.send(b"\x01OggS" + page)
            while sum(data[0] == 1 for data in received) <= frame_count - ACOUSTIC_DELAY_STEPS:
                received.append(socket.recv(60))
        return {
            "messages": [
                summarize_tagged_message(data) for data in received if data[0] != 6 and data != b"\x02"
            ],
            "loudness": compute_frame_levels(received),
        }

    actual, expected = servers.collect_results("lm", run_scenario)
    assert actual["messages"] == expected["messages"]
    assert len({message[1] for message in expected["messages"] if message[0] == 2}) >= 5
    assert actual["loudness"] == pytest.approx(expected["loudness"], rel=0.15, abs=2e-3)
