"""The contract of every STT and TTS engine, tested on real workers through the public routes.

A new built-in engine adds a module to `tiny_worker` and a case to STT_CASES or TTS_CASES.
"""

from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass

import msgpack
import numpy as np
import pytest
from websockets.sync.client import connect

from gateway.config.registry import BUILT_IN_MODULE_TYPES
from testing import kyutai, tiny_kyutai
from testing.kyutai import normalize_transcript
from testing.tiny_kyutai import format_module_config
from testing.worker import API_KEY, CONFIG_HEADER, Worker
from tests.conftest import SENTENCE

pytestmark = pytest.mark.filterwarnings("ignore:.*weight_norm")

TEXT = "the quick fox. a lazy dog."


@dataclass(frozen=True)
class EngineCase:
    type: str
    name: str
    has_real_weights: bool = False  # so the content of its output can be checked
    is_frame_model: bool = False  # it steps 80 ms at a time, with no VAD or sentence splitting
    supports_cloning: bool = False
    supports_seed: bool = False

    @property
    def path(self):
        """The module's WebSocket route."""
        paths = dict.fromkeys(("parakeet", "whisper"), kyutai.ASR_PATH) | dict.fromkeys(
            ("hibari", "kokoro", "tts"), kyutai.TTS_PATH
        )
        return paths.get(self.name, f"/api/{self.name}")


WHISPER_CASE = EngineCase("Whisper", "whisper", has_real_weights=True)
STT_CASES = [
    EngineCase("Parakeet", "parakeet", has_real_weights=True),
    WHISPER_CASE,
    EngineCase("Qwen3Asr", "qwen3"),
    EngineCase("BatchedAsr", "asr", is_frame_model=True),
    EngineCase("Remote", "remote-stt", has_real_weights=True),
]
TTS_CASES = [
    EngineCase("Hibari", "hibari", has_real_weights=True, supports_seed=True),
    EngineCase("Kokoro", "kokoro", has_real_weights=True),
    EngineCase("Piper", "piper", has_real_weights=True),
    EngineCase("VoxCpm", "voxcpm", supports_cloning=True, supports_seed=True),
    EngineCase("Tts", "tts", is_frame_model=True, supports_cloning=True, supports_seed=True),
    EngineCase("Remote", "remote-tts", has_real_weights=True),
]


@pytest.fixture(scope="module")
def tiny_worker(tmp_path_factory, worker, finite_qwen3_directory, voxcpm_directory):
    """Every engine that the shared workers lack. The Remote ones have `worker` as their backend."""
    from testing import tiny_voxcpm

    directory = tmp_path_factory.mktemp("contract")
    tiny_voxcpm.save_lora(directory / "lora")
    voxcpm = {"max_patches": 6, "inference_timesteps": 2, "lora": {"weights": str(directory / "lora")}}
    remote = {"url": worker.url, "api_key": API_KEY}
    toml = (
        CONFIG_HEADER
        + format_module_config("qwen3", "Qwen3Asr", {"model": str(finite_qwen3_directory), "threads": 1})
        + format_module_config("voxcpm", "VoxCpm", {"model": str(voxcpm_directory), "threads": 1} | voxcpm)
        + tiny_kyutai.build_asr_config(directory, threads=1)
        + tiny_kyutai.build_tts_config(directory, threads=1)
        + format_module_config("remote-stt", "Remote", remote | {"task": "stt", "model": "whisper"})
        + format_module_config("remote-tts", "Remote", remote | {"task": "tts", "model": "piper"})
    )
    with Worker(directory, toml) as tiny_worker:
        tiny_worker.wait_until(lambda: tiny_worker.http.get("/health").json()["status"] == "ok")
        yield tiny_worker
    assert "Traceback" not in tiny_worker.output, tiny_worker.output


@pytest.fixture
def server(case, request):
    fixture_names = {"parakeet": "default_worker", "kokoro": "kokoro_worker"} | dict.fromkeys(
        ("whisper", "hibari", "piper"), "worker"
    )
    return request.getfixturevalue(fixture_names.get(case.name, "tiny_worker"))


def parametrize_cases(cases):
    return pytest.mark.parametrize("case", cases, ids=lambda case: case.name)


def post_transcription(server, case, data, **fields):
    return server.http.post(
        "/v1/audio/transcriptions", data={"model": case.name, **fields}, files={"file": data}
    )


def post_speech(server, case, text=TEXT, **fields):
    body = {"model": case.name, "input": text, "response_format": "wav", "stream": False, **fields}
    return server.http.post("/v1/audio/speech", json=body)


def synthesize_pcm(server, case, text=TEXT, **fields):
    response = post_speech(server, case, text, response_format="pcm", **fields)
    assert response.status_code == 200, response.text
    return np.frombuffer(response.content, "<i2")


def assert_ordered_times(spans, end):
    times = [time for span in spans for time in span]
    assert times
    assert times == sorted(times)
    assert 0 <= times[0] < times[-1] <= end


def test_every_speech_engine_is_covered():
    scripts = {"Py", "PyBatchedAsr"}  # these run a user's model
    covered = {case.type for case in STT_CASES + TTS_CASES} | scripts
    engines = {module_type.engine for module_type in BUILT_IN_MODULE_TYPES if module_type.name in covered}
    assert [
        module_type.name
        for module_type in BUILT_IN_MODULE_TYPES
        if module_type.task in ("stt", "tts") and module_type.engine not in engines
    ] == []


@parametrize_cases(STT_CASES + TTS_CASES)
def test_module_is_listed_without_its_paths_or_key(server, case):
    health = server.get_module_health(case.name)
    task = "stt" if case in STT_CASES else "tts"
    assert (health["type"], health["task"], health["state"]) == (case.type, task, "ready")
    assert case.name in [model["id"] for model in server.http.get("/v1/models").json()["data"]]
    public_text = server.http.get("/health").text + server.http.get("/api/modules_info").text
    assert not any(secret in public_text for secret in (API_KEY, str(server.directory.parent), "127.0.0.1"))


@parametrize_cases(STT_CASES)
def test_a_live_stream_gives_steps_then_words_before_the_marker(server, case, speech):
    pcm = np.concatenate([speech, kyutai.make_silence(1.5)])
    with connect(server.get_websocket_url(case.path), max_queue=None) as websocket:
        assert kyutai.receive_message(websocket) == {"type": "Ready"}
        kyutai.send_audio(websocket, pcm)
        websocket.send(kyutai.pack_message("Marker", id=7))
        kyutai.send_audio(websocket, kyutai.make_silence(1))  # flushes a frame model's delay
        messages = kyutai.receive_until_marker(websocket)
    assert messages[-1]["id"] == 7
    steps = [step["step_idx"] for step in kyutai.filter_by_type(messages, "Step")]
    assert steps == list(range(steps[0], steps[0] + len(steps)))
    assert len(steps) >= len(pcm) // kyutai.FRAME_SAMPLES
    times = [[message.get("start_time", message.get("stop_time"))] for message in messages]
    assert_ordered_times([time for time in times if time != [None]], len(pcm) / kyutai.SAMPLE_RATE + 1)
    if case.has_real_weights:
        assert normalize_transcript(kyutai.extract_text(messages)) == normalize_transcript(SENTENCE)


@parametrize_cases(STT_CASES)
def test_an_upload_gives_the_same_timed_words_on_both_apis(server, case, speech):
    data, fields = kyutai.encode_audio(speech), {"timestamp_granularities[]": "word"}
    transcript = post_transcription(server, case, data, response_format="verbose_json", **fields).json()
    assert_ordered_times(
        [(word["start"], word["end"]) for word in transcript["words"]], transcript["duration"] + 0.5
    )
    assert normalize_transcript(
        " ".join(word["word"] for word in transcript["words"])
    ) == normalize_transcript(transcript["text"])
    kyutai_text = kyutai.extract_text(server.http.post(case.path, content=data).json())
    assert "-->" in post_transcription(server, case, data, response_format="srt").text
    if case.has_real_weights:
        assert (
            normalize_transcript(kyutai_text)
            == normalize_transcript(transcript["text"])
            == normalize_transcript(SENTENCE)
        )
        assert transcript["language"] == "english"
    else:  # the routes resample differently, which changes the output of random weights
        assert kyutai_text


@parametrize_cases([case for case in STT_CASES if not case.is_frame_model])
def test_silence_gives_no_text(server, case):
    assert post_transcription(server, case, kyutai.encode_audio(kyutai.make_silence(3))).json()["text"] == ""


@parametrize_cases(STT_CASES)
def test_concurrent_transcripts_match_sequential(server, case, speech):
    # Batching changes rounding, which can flip a near tie, so this input must be deterministic.
    if case.is_frame_model:
        speech = tiny_kyutai.generate_test_audio(3)
    files = [kyutai.encode_audio(speech), kyutai.encode_audio(speech[: len(speech) // 2]), b"not audio"]
    sequential = [post_transcription(server, case, data).json() for data in files]
    with ThreadPoolExecutor(3) as pool:
        concurrent = list(pool.map(lambda data: post_transcription(server, case, data).json(), files))
    assert concurrent == sequential
    assert sequential[0]["text"] != sequential[1]["text"]
    assert sequential[2]["error"]["code"] == "invalid_request"


@parametrize_cases(STT_CASES)
def test_an_unsupported_language_is_rejected_by_name(server, case, speech):
    response = post_transcription(server, case, kyutai.encode_audio(speech), language="zu")
    assert response.status_code == 400
    assert "'zu' is not supported" in response.text


@parametrize_cases(STT_CASES)
def test_a_language_name_is_accepted(server, case):
    data = kyutai.encode_audio(kyutai.make_silence(0.5))
    response = post_transcription(server, case, data, language="French", response_format="verbose_json")
    assert response.json()["language"] == "french"
    assert server.http.post(case.path, params={"language": "eng"}, content=data).status_code == 200


def test_kyutai_tts_rejects_an_unsupported_language(tiny_worker):
    assert "'zh' is not supported" in post_speech(tiny_worker, EngineCase("Tts", "tts"), language="zh").text


def test_a_remote_module_translates_if_its_backend_gateway_does(tiny_worker, speech):
    files = {"file": kyutai.encode_audio(speech)}
    response = tiny_worker.http.post("/v1/audio/translations", data={"model": "remote-stt"}, files=files)
    assert "market" in response.json()["text"]


@parametrize_cases(STT_CASES)
def test_stt_disconnect_frees_the_slot(server, case, speech):
    with connect(server.get_websocket_url(case.path), max_queue=None) as websocket:
        kyutai.send_audio(websocket, np.concatenate([speech, kyutai.make_silence(1)] * 2))
        assert server.get_module_health(case.name)["used_slots"] >= 1
    server.wait_until(lambda: server.get_module_health(case.name)["used_slots"] == 0)
    assert post_transcription(server, case, kyutai.encode_audio(speech)).json()["text"]


@parametrize_cases(TTS_CASES)
def test_streamed_words_give_audio_and_timestamps(server, case):
    with connect(server.get_websocket_url(case.path, format="PcmMessagePack"), max_queue=None) as websocket:
        for message in [*TEXT.split(), b"\0"]:
            websocket.send(message)
        messages = [msgpack.unpackb(data) for data in websocket]
    pcm, words = kyutai.extract_audio(messages), kyutai.filter_by_type(messages, "Text")
    assert [word["text"] for word in words] == TEXT.split()
    assert_ordered_times(
        [(word["start_s"], word["stop_s"]) for word in words], len(pcm) / kyutai.SAMPLE_RATE + 0.01
    )
    assert np.isfinite(pcm).all()
    assert np.abs(pcm).max() > 1e-3


@parametrize_cases([case for case in TTS_CASES if not case.is_frame_model])
def test_a_sentence_is_synthesized_before_end_of_input(server, case):
    with connect(server.get_websocket_url(case.path, format="Pcm"), max_queue=None) as websocket:
        websocket.send("the quick fox.")
        assert len(websocket.recv(60)) == 4 * kyutai.FRAME_SAMPLES


@parametrize_cases([case for case in TTS_CASES if case.has_real_weights])
def test_synthesized_speech_is_intelligible(server, case, worker):
    wav = post_speech(server, case, SENTENCE).content
    transcript = post_transcription(worker, WHISPER_CASE, wav).json()["text"]
    expected, actual = (set(normalize_transcript(text).split()) for text in (SENTENCE, transcript))
    assert len(expected - actual) <= 2, transcript


@parametrize_cases(TTS_CASES)
def test_max_frames_caps_the_audio(server, case):
    capped = kyutai.decode_audio(post_speech(server, case, max_frames=3).content)
    uncapped = kyutai.decode_audio(post_speech(server, case, response_format="mp3").content)
    assert len(capped) == 3 * kyutai.FRAME_SAMPLES < len(uncapped)


@parametrize_cases(TTS_CASES)
def test_listed_voices_synthesize_and_unknown_voices_are_rejected(server, case):
    voices = [
        voice["id"] for voice in server.http.get("/v1/voices", params={"model": case.name}).json()["voices"]
    ]
    assert voices
    for voice in [*voices, "alloy"]:
        assert len(synthesize_pcm(server, case, voice=voice, max_frames=1)) == kyutai.FRAME_SAMPLES
    response = post_speech(server, case, voice=f"{voices[0]}x")
    assert response.status_code == 400
    assert f"close matches: {voices[0]}" in response.text


@parametrize_cases(TTS_CASES)
def test_punctuation_alone_gives_audio_only_from_a_frame_model(server, case):
    """A frame model has a text token for punctuation. The sentence engines skip it."""
    pcm = synthesize_pcm(server, case, "...", normalize=False, max_frames=20)
    assert (len(pcm) > 0) == case.is_frame_model
    assert len(pcm) <= 20 * kyutai.FRAME_SAMPLES


@parametrize_cases(TTS_CASES)
def test_control_characters_and_markup_do_not_end_synthesis(server, case):
    text = "🙂 \u200b\x00 [[a]] <s> " + "x" * 300
    # The text is split in two at the length limit, and the tiny VoxCPM2 gives 8 frames for each part.
    pcm = synthesize_pcm(server, case, text, normalize=False, max_frames=16)
    assert len(pcm) == 16 * kyutai.FRAME_SAMPLES
    assert pcm.any()


@parametrize_cases([case for case in TTS_CASES if case.supports_seed])
def test_concurrent_seeded_audio_matches_sequential(server, case):
    sequential = [post_speech(server, case, seed=seed).content for seed in (1, 2)]
    with ThreadPoolExecutor(2) as pool:
        concurrent = list(pool.map(lambda seed: post_speech(server, case, seed=seed).content, (1, 2)))
    assert concurrent == sequential
    assert sequential[0] != sequential[1]


@parametrize_cases(TTS_CASES)
def test_cloning_changes_the_voice_or_is_rejected(server, case, speech):
    def post_voice(name, **fields):
        data = {"model": case.name, "voice_id": name, **fields}
        return server.http.post("/v1/voices", data=data, files={"ref_audio": kyutai.encode_audio(speech)})

    if not case.supports_cloning:
        assert "cannot clone" in post_voice("clip-only").text
        return
    assert [
        post_voice("clip-only").status_code,
        post_voice("transcribed", ref_text=SENTENCE).status_code,
    ] == [201, 201]
    responses = {
        voice: post_speech(server, case, voice=voice, seed=1) for voice in (None, "clip-only", "transcribed")
    }
    assert [response.status_code for response in responses.values()] == [200] * 3
    assert responses["clip-only"].content != responses[None].content != responses["transcribed"].content
    for voice in ("clip-only", "transcribed"):
        assert server.http.delete(f"/v1/voices/{voice}", params={"model": case.name}).status_code == 200
        assert post_speech(server, case, voice=voice).status_code == 400


@parametrize_cases(TTS_CASES)
def test_tts_disconnect_frees_the_slot(server, case):
    with connect(server.get_websocket_url(case.path, format="Pcm"), max_queue=None) as websocket:
        websocket.send(f"{TEXT} " * 300)
        websocket.recv(60)
    server.wait_until(lambda: server.get_module_health(case.name)["used_slots"] == 0)
    assert len(synthesize_pcm(server, case, max_frames=2)) == 2 * kyutai.FRAME_SAMPLES


def test_a_lora_is_reported_in_health_and_in_the_log(tiny_worker):
    assert tiny_worker.get_module_health("voxcpm")["lora"]["targets"] == {"lm": ["q_proj", "v_proj"]}
    assert "voxcpm: LoRA rank 4, alpha 32" in tiny_worker.output
