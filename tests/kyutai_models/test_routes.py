"""The Kyutai routes of a worker with tiny random models, including cases that moshi-server mishandles."""

from contextlib import ExitStack

import httpx
import msgpack
import numpy as np
import pytest
from websockets.exceptions import InvalidStatus
from websockets.sync.client import connect

from gateway.audio.ogg import OggOpusWriter
from testing import kyutai, tiny_kyutai
from testing.kyutai import FRAME_SAMPLES, filter_by_type, pack_message, receive_message
from testing.oracle import COMMON_CONFIG_HEADER
from testing.tiny_kyutai import ASR_DELAY_STEPS, generate_test_audio
from testing.worker import API_KEY, Worker
from tests.agent.session import AgentSession
from tests.openai_api.conftest import connect_client
from tests.openai_api.realtime import append_audio, encode_s16, extract_audio

ASR_PATH, TTS_PATH, LM_PATH = "/api/asr", "/api/tts", "/api/lm"
CLIP = np.concatenate([generate_test_audio(0.8, 3), np.zeros(ASR_DELAY_STEPS * FRAME_SAMPLES, np.float32)])


@pytest.fixture(scope="module")
def shared_worker(tmp_path_factory):
    directory = tmp_path_factory.mktemp("routes")
    modules = [
        build_config(directory, batch_size=2)
        for build_config in (
            tiny_kyutai.build_asr_config,
            tiny_kyutai.build_tts_config,
            tiny_kyutai.build_lm_config,
        )
    ]
    with Worker(
        directory,
        COMMON_CONFIG_HEADER + tiny_kyutai.UNLIMITED_LOAD_CONFIG + "".join(modules),
        args=["--log", "trace"],
    ) as worker:
        yield worker
    assert "Traceback" not in worker.output, worker.output


@pytest.fixture
def worker(shared_worker):
    shared_worker.wait_until(
        lambda: not any(shared_worker.get_module_health(name)["used_slots"] for name in ("asr", "tts", "lm"))
    )
    return shared_worker


def encode_opus(pcm):
    writer = OggOpusWriter()
    return writer.headers + b"".join(map(writer.encode, pcm.reshape(-1, FRAME_SAMPLES)))


def transcribe_audio(socket, pcm=CLIP):
    """Send `pcm` with a marker the model delay before its end, and return the messages up to that marker."""
    kyutai.send_audio(socket, pcm[: -ASR_DELAY_STEPS * FRAME_SAMPLES])
    socket.send(pack_message("Marker", id=1))
    kyutai.send_audio(socket, pcm[-ASR_DELAY_STEPS * FRAME_SAMPLES :])
    return kyutai.receive_until_marker(socket)


def test_ready_does_not_wait_for_a_busy_engine(worker):
    engine = worker.get_engine_process("asr")
    engine.suspend()  # simulates a hung step
    try:
        with (
            connect(worker.get_websocket_url(ASR_PATH)) as first,
            connect(worker.get_websocket_url(ASR_PATH)) as second,
        ):
            assert receive_message(first, 10) == receive_message(second, 10) == {"type": "Ready"}
    finally:
        engine.resume()


def test_one_step_per_frame_with_silence_burst_after_marker(worker):
    with connect(worker.get_websocket_url(ASR_PATH), max_queue=None, close_timeout=0.1) as socket:
        kyutai.send_audio(socket, CLIP[: 10 * FRAME_SAMPLES], chunk_samples=1000)
        socket.send(pack_message("Marker", id=1))
        kyutai.send_audio(socket, kyutai.make_silence(35))
        steps = filter_by_type(kyutai.receive_until_marker(socket), "Step")
        steps.append(receive_message(socket))  # the socket stays open
    assert [step["step_idx"] for step in steps] == list(range(1, 12 + ASR_DELAY_STEPS))


@pytest.mark.parametrize("size", [37, 100_000])
def test_opus_input_accepts_any_chunk_size(worker, size):
    data = encode_opus(CLIP)
    with connect(worker.get_websocket_url(ASR_PATH), max_queue=None) as socket:
        for start in range(0, len(data), size):
            socket.send(pack_message("OggOpus", data=list(data[start : start + size])))
        socket.send(pack_message("Marker", id=1))
        kyutai.send_audio(socket, CLIP[-ASR_DELAY_STEPS * FRAME_SAMPLES :])
        assert (
            len(filter_by_type(kyutai.receive_until_marker(socket), "Step"))
            == len(CLIP) // FRAME_SAMPLES + ASR_DELAY_STEPS
        )


def test_non_finite_audio_gives_finite_output_and_init_resets_stream(worker):
    with connect(worker.get_websocket_url(ASR_PATH), max_queue=None) as socket:
        expected = transcribe_audio(socket)
        steps = filter_by_type(
            transcribe_audio(socket, np.resize([np.nan, np.inf, 3e38], 7 * FRAME_SAMPLES)), "Step"
        )
        assert np.isfinite([step["prs"] for step in steps]).all()
        socket.send(pack_message("Init"))
        assert transcribe_audio(socket) == expected


def test_upload_over_two_megabytes_is_accepted(worker):
    wav = kyutai.encode_audio(
        np.stack([generate_test_audio(1.6, 3)] * 2), codec="pcm_f64le", sample_rate=96_000
    )
    assert len(wav) > 2 << 20
    assert worker.http.post(ASR_PATH, content=wav).json()[-1]["type"] == "EndWord"


def test_tts_is_not_blocked_by_idle_client_and_closes_normally(worker):
    url = worker.get_websocket_url(f"{TTS_PATH}_streaming", format="PcmMessagePack", voice="two.wav+0.5")
    with connect(url) as idle_socket, connect(url) as socket:
        idle_socket.send("the")
        for message in ("lazy", "dog", b"\0"):
            socket.send(message)
        received = [msgpack.unpackb(data) for data in socket]
    assert [word["text"] for word in filter_by_type(received, "Text")] == ["lazy", "dog"]
    assert {len(audio["pcm"]) for audio in filter_by_type(received, "Audio")} == {FRAME_SAMPLES}
    assert socket.close_code == 1000


def test_unknown_voice_sends_error_message(worker):
    with connect(
        worker.get_websocket_url(f"{TTS_PATH}_streaming", format="PcmMessagePack", voice="one.wave")
    ) as socket:
        assert "close matches: one.wav" in receive_message(socket)["message"]
        assert list(socket) == []


@pytest.mark.parametrize(
    ("body", "status", "expected_detail"),
    [
        ({"voice": "../ready.safetensors"}, 400, "unknown voice"),
        ({"voices": ["one.wav", "/etc/hostname"]}, 400, "unknown voice file"),
        ({"voice": "ready", "voices": ["one.wav"]}, 400, "not both"),
        ({"voice": "one.wav+99"}, 400, "past its end"),
        ({"max_seq_len": 6}, 400, "must be over 6"),
        ({"text": "a dog"}, 400, "text"),
        ({"text": ["a " * 3000]}, 413, "limit"),
    ],
)
def test_invalid_request_returns_reason(worker, body, status, expected_detail):
    response = worker.http.post(TTS_PATH, json={"text": ["a dog"]} | body)
    assert (response.status_code, expected_detail in response.json()["detail"]) == (status, True), (
        response.text
    )


def test_huge_max_seq_len_does_not_change_output(worker):
    response = worker.http.post(TTS_PATH, json={"text": ["a"], "max_seq_len": 10**15})
    assert response.content == worker.http.post(TTS_PATH, json={"text": ["a"], "voice": "ready"}).content
    assert len(kyutai.decode_audio(response.content)) % FRAME_SAMPLES == 0


def test_stt_and_tts_serve_openai_routes(worker):
    speech = worker.http.post(
        "/v1/audio/speech", json={"input": "a dog", "voice": "alloy", "response_format": "wav"}
    )
    assert len(kyutai.decode_audio(speech.content)) > 4 * FRAME_SAMPLES
    wav = kyutai.encode_audio(CLIP)
    text = worker.http.post("/v1/audio/transcriptions", files={"file": wav}).json()["text"]
    assert text == kyutai.extract_text(worker.http.post(ASR_PATH, content=wav).json()) != ""


def test_lm_requires_api_key_and_accepts_worker_auth_id(worker):
    with pytest.raises(InvalidStatus, match="401"):
        connect(worker.get_websocket_url(LM_PATH, auth_id=None))
    with connect(
        worker.get_websocket_url(LM_PATH, auth_id=None, worker_auth_id=API_KEY, text_temperature=0.7)
    ) as socket:
        assert socket.recv(60) == bytes(9)


def test_lm_serves_concurrent_streams_rejects_excess_and_pings(worker):
    with ExitStack() as stack:
        *sockets, excess_socket = [
            stack.enter_context(connect(worker.get_websocket_url(LM_PATH), max_queue=None)) for _ in range(3)
        ]
        assert list(excess_socket) == [b"\x05no free channels"]
        outputs = []
        for socket in sockets:
            socket.send(b"\x03\x00")
            socket.send(b"\x01" + encode_opus(CLIP[: 6 * FRAME_SAMPLES]))
        for socket in sockets:
            audio = (data for data in socket if data[0] == 1)
            outputs.append(kyutai.decode_audio(b"".join(next(audio)[1:] for _ in range(5))))
        np.testing.assert_allclose(*outputs, atol=0.05)
        assert b"\x06" in sockets[0]


@pytest.mark.parametrize("message", [b"\x0a", b"\x01" + b"not Ogg" * 1000])
def test_lm_sends_error_before_closing(worker, message):
    with connect(worker.get_websocket_url(LM_PATH)) as socket:
        socket.send(message)
        assert list(socket)[-1][0] == 5


def test_lm_answers_on_the_realtime_route(worker):
    pcm = np.concatenate([CLIP[: 6 * FRAME_SAMPLES]] * 2)
    with connect_client(worker).realtime.connect(model="lm") as socket:
        session = AgentSession(socket)
        session.update(instructions="Ignored.", audio={"output": {"format": {"type": "audio/pcmu"}}})
        session.send("response.create")
        append_audio(socket, encode_s16(pcm))
        for event_type in ("output_audio_transcript.delta", *["output_audio.delta"] * 4):
            session.receive_until(f"response.{event_type}")
        session.send("conversation.item.delete", item_id="a")
        assert session.receive_until("error").error.param == "type"
        assert worker.get_module_health("lm")["used_slots"] == 1
    assert len(session.filter_events("response.created")) == 1
    assert 1000 < len(extract_audio(session.events)) <= len(pcm) // 3


def test_logs_contain_no_api_key_or_user_text(worker):
    worker.http.post(TTS_PATH, json={"text": ["zebra"]})
    httpx.post(worker.url + TTS_PATH, json={"text": ["zebra"]})
    with connect(worker.get_websocket_url(ASR_PATH)) as socket:
        transcribe_audio(socket)
    worker.wait_until(lambda: not worker.get_module_health("asr")["used_slots"])
    log_text = "".join(path.read_text() for path in (worker.directory / "logs").iterdir())  # one for each day
    assert log_text
    assert not any(secret in log_text + worker.output for secret in (API_KEY, "zebra"))
