"""The PyBatchedAsr and PyPost hosts, in cases that moshi-server mishandles."""

from contextlib import contextmanager

import httpx
import msgpack
import numpy as np
import pytest
from websockets.exceptions import ConnectionClosedError
from websockets.sync.client import connect

from gateway.engines.scripts.stt import ScriptStt
from gateway.streams import Audio, EndOfInput
from testing import tiny_kyutai, tiny_scripts
from testing.in_process import build_engine, run_stream
from testing.kyutai import (
    FRAME_SAMPLES,
    encode_audio,
    extract_text,
    filter_by_type,
    pack_message,
    receive_message,
    receive_until_marker,
    send_audio,
)
from tests.scripts.modules import DELAY_STEPS, encode_tokens, encode_words, get_token_id

PATH = "/api/readout"
TRAILING_SILENCE = encode_tokens(*[0] * (DELAY_STEPS + 1))


@contextmanager
def open_socket(worker):
    with connect(worker.get_websocket_url(PATH), max_queue=None) as socket:
        assert receive_message(socket) == {"type": "Ready"}
        yield socket


def transcribe_audio(socket, pcm, size=FRAME_SAMPLES):
    send_audio(socket, pcm, size)
    socket.send(pack_message("Marker", id=1))
    send_audio(socket, TRAILING_SILENCE)
    return receive_until_marker(socket)


def test_steps_and_markers_count_only_frames_of_their_stream(worker):
    with open_socket(worker) as idle_socket, open_socket(worker) as busy_socket:
        send_audio(idle_socket, encode_words("dog"))
        idle_socket.send(pack_message("Marker", id=5))
        assert (
            extract_text(transcribe_audio(busy_socket, encode_words("the fox " * 5)))
            == ("the fox " * 5).strip()
        )
        send_audio(idle_socket, TRAILING_SILENCE)
        messages = receive_until_marker(idle_socket)
    assert [step["prs"][0] for step in filter_by_type(messages, "Step")] == list(
        range(1, 2 + DELAY_STEPS + 2)
    )
    assert extract_text(messages) == "dog"


def test_transcription_continues_when_script_stops_at_marker(worker):
    with open_socket(worker) as socket:
        first = transcribe_audio(socket, encode_words("the fox " * 200), size=800 * FRAME_SAMPLES)
        assert (
            max(step["prs"][1] for step in filter_by_type(first, "Step")) > 0
        )  # the script received the marker
        send_audio(socket, TRAILING_SILENCE)
        second = transcribe_audio(socket, encode_words("dog"))
    assert extract_text(second) == "dog"
    assert filter_by_type(second, "Word")[0]["start_time"] > filter_by_type(first, "Word")[-1]["start_time"]


def test_reused_slot_has_no_stale_word_audio_or_marker(worker):
    with open_socket(worker) as socket:
        send_audio(socket, encode_tokens(*[get_token_id("z")] * 8))
        socket.send(pack_message("Marker", id=99))
        for _ in range(8):
            receive_message(socket)
    worker.wait_until(lambda: worker.get_module_health("readout")["used_slots"] == 0)
    with open_socket(worker) as socket:
        messages = transcribe_audio(socket, encode_words("dog"))
    assert (extract_text(messages), messages[-1]["id"]) == ("dog", 1)
    assert filter_by_type(messages, "Step")[0]["prs"] == [1, 0, 0, 0.5]


def test_init_resets_state_and_clock(worker):
    with open_socket(worker) as socket:
        first = filter_by_type(transcribe_audio(socket, encode_words("dog")), "Word")
        socket.send(pack_message("Init"))
        assert filter_by_type(transcribe_audio(socket, encode_words("dog")), "Word") == first


def test_upload_keeps_word_in_final_partial_frame(worker):
    pcm = np.concatenate(
        [encode_words("the " * 100), encode_tokens(get_token_id("▁dog"))[: FRAME_SAMPLES // 2]]
    )
    assert extract_text(worker.http.post(PATH, content=encode_audio(pcm)).json()) == "the " * 100 + "dog"


@pytest.mark.parametrize(("value", "expected_message"), [(-1, "the model failed"), (90, "token 90")])
def test_script_error_fails_only_its_stream(worker, value, expected_message):
    with open_socket(worker) as other_socket, open_socket(worker) as socket:
        send_audio(socket, encode_tokens(*[value] * (1 if value < 0 else DELAY_STEPS + 1)))
        received = []
        with pytest.raises(ConnectionClosedError):
            while True:
                received.append(receive_message(socket))
        assert expected_message in received[-1]["message"]
        assert extract_text(transcribe_audio(other_socket, encode_words("dog"))) == "dog"


def test_non_finite_samples_never_reach_script(worker):
    with open_socket(worker) as socket:
        assert (
            extract_text(
                transcribe_audio(socket, np.concatenate([encode_tokens(np.nan, np.inf), encode_words("dog")]))
            )
            == "dog"
        )


def test_post_requires_api_key_unless_public(worker):
    file = encode_audio(encode_tokens(50))
    assert httpx.post(f"{worker.url}/api/seconds", content=file).status_code == 401
    assert msgpack.unpackb(httpx.post(f"{worker.url}/api/open", content=file).content)["shape"] == [1, 2, 5]


def test_post_error_reports_cause_and_fails_only_its_request(worker):
    rejected = worker.http.post("/api/seconds", content=b"not audio")
    assert (rejected.status_code, "not audio" in rejected.json()["detail"]) == (400, True)
    assert worker.http.post("/api/seconds", content=encode_audio(encode_tokens(-50))).status_code == 500
    assert "must return a NumPy array of float32, not float64" in worker.output
    assert worker.http.post("/api/seconds", content=encode_audio(encode_tokens(50))).status_code == 200


def test_builtin_script_reads_silence_prefix_from_checkpoint(tmp_path):
    py = tiny_scripts.write_checkpoint(
        tmp_path / "model", tiny_scripts.STT_CONFIG | {"stt_config": {"audio_silence_prefix_seconds": 0.32}}
    )
    keys = {"batch_size": 1, "asr_delay_in_tokens": 2, "py": py, "threads": 1}
    keys["text_tokenizer_file"] = str(tiny_kyutai.get_tokenizer_file(tmp_path))
    engine = build_engine(ScriptStt, tiny_kyutai.format_module_config("stt", "PyBatchedAsr", keys))
    assert engine.capabilities.languages == ("en", "fr")
    clip = Audio(tiny_kyutai.generate_test_audio(1.6))
    expected = run_stream(engine, Audio(np.zeros(4 * FRAME_SAMPLES, np.float32)), clip, EndOfInput()).words
    actual = run_stream(engine, clip, EndOfInput(), silence_prefix=True).words
    assert expected[-1].start > 0.32
    assert [(word.text, word.start) for word in actual] == [
        (word.text, pytest.approx(max(word.start - 0.32, 0))) for word in expected
    ]
