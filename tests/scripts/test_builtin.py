"""The built-in scripts, served by a real worker, against `moshi`."""

import re
from concurrent.futures import ThreadPoolExecutor
from functools import cache

import httpx
import msgpack
import numpy as np
import pytest
import torch
from moshi.models import LMGen, loaders
from moshi.models.tts import TTSModel
from safetensors.torch import save_file
from websockets.sync.client import connect

from gateway.engines.kyutai.toolkit.voice_encoder import measure_loudness
from gateway.engines.scripts.host import BUILTIN_DIRECTORY
from testing import tiny_scripts
from testing.kyutai import (
    FRAME_SAMPLES,
    SAMPLE_RATE,
    decode_audio,
    encode_audio,
    extract_audio,
    filter_by_type,
    pack_message,
    receive_until_marker,
    send_audio,
    stream_text,
)
from testing.oracle import COMMON_CONFIG_HEADER
from testing.tiny_kyutai import (
    UNLIMITED_LOAD_CONFIG,
    format_module_config,
    generate_test_audio,
    get_mimi_file,
)
from testing.worker import Worker

TEXT = 'the quick fox, <break time="0.24s"/> jumps over a dog'
DELAY_STEPS = 2


@pytest.fixture(scope="module", autouse=True)
def single_thread():
    """On a busy machine, thread synchronization makes tiny models a hundred times slower."""
    thread_count = torch.get_num_threads()
    torch.set_num_threads(1)
    yield
    torch.set_num_threads(thread_count)


@pytest.fixture(scope="module")
def directory(tmp_path_factory):
    return tmp_path_factory.mktemp("builtin")


@pytest.fixture(scope="module")
def worker(directory):
    tts_py, unconditioned_py, stt_py = (
        tiny_scripts.write_checkpoint(directory / name, getattr(tiny_scripts, f"{name}_CONFIG"))
        for name in ("TTS", "UNCONDITIONED_TTS", "STT")
    )
    (directory / "TTS/voices" / f"broken.wav{tiny_scripts.VOICE_SUFFIX}").write_text("not tensors")
    (directory / "copy.py").write_bytes(
        b"\xef\xbb\xbf" + (BUILTIN_DIRECTORY / "tts.py").read_bytes().replace(b"\n", b"\r\n")
    )
    common_keys = {
        "batch_size": 4,
        "threads": 1,
        "text_tokenizer_file": str(directory / "TTS/tokenizer.model"),
    }
    tts_keys = common_keys | {"text_bos_token": 1}
    sections = [
        format_module_config(
            "tts", "Py", tts_keys | {"py": tts_py | {"n_q": 6, "voice_mimi_weight": str(get_mimi_file())}}
        ),
        format_module_config(
            "unconditioned", "Py", tts_keys | {"py": unconditioned_py, "script": str(directory / "copy.py")}
        ),
        format_module_config(
            "stt", "PyBatchedAsr", common_keys | {"asr_delay_in_tokens": DELAY_STEPS, "py": stt_py}
        ),
        format_module_config(
            "voice", "PyPost", {"public": True, "threads": 1, "py": {"mimi_weight": str(get_mimi_file())}}
        ),
    ]
    with Worker(
        directory / "worker", f"{COMMON_CONFIG_HEADER}{UNLIMITED_LOAD_CONFIG}{''.join(sections)}"
    ) as builtin_worker:
        yield builtin_worker
    assert "Traceback" not in builtin_worker.output, builtin_worker.output


@cache
def load_reference_mimi():
    return loaders.get_mimi(get_mimi_file())


def load_reference_tts(directory, **options):
    info = tiny_scripts.load_checkpoint_info(directory)
    info.get_mimi = lambda device: load_reference_mimi()  # building one takes seconds
    return TTSModel.from_checkpoint_info(info, dtype=torch.float32, temp=0, **options)


def generate_reference(model, text, attributes):
    """Return the audio of `moshi`, and the start time of each word or pause."""
    entries = model.prepare_script([text], padding_between=1)
    if not model.multi_speaker:  # moshi-server starts every text with its BOS token
        entries[0].tokens.insert(0, 1)
        entries[0].padding += 1
    model.final_padding = 4 + 2  # the script also waits for the last frame's acoustic codebooks
    result = model.generate([entries], [attributes])
    with torch.no_grad():
        pcm = model.mimi.decode(torch.cat(result.frames[model.delay_steps :], -1)[:, 1:])
    return pcm.flatten().clamp(-0.99, 0.99).numpy(), [step / 12.5 for step in result.all_consumption_times[0]]


def assert_matches_reference(messages, expected):
    pcm, times = expected
    np.testing.assert_allclose(extract_audio(messages), pcm, atol=1e-3)
    # `start_s` includes the step in which the word starts.
    assert [word["start_s"] - 0.08 for word in filter_by_type(messages, "Text")] == pytest.approx(times)


def synthesize(worker, *messages, path="/api/tts", **query):
    with connect(worker.get_websocket_url(path, format="PcmMessagePack", **query), max_queue=None) as socket:
        for message in (*messages, pack_message("Eos")):
            socket.send(message)
        return [msgpack.unpackb(data) for data in socket]


def test_tts_matches_moshi_with_concurrent_streams_and_slot_reuse(worker, directory):
    model, texts = load_reference_tts(directory / "TTS", n_q=6), [TEXT, "token_runs to his den", "dog"]
    expected = []
    for text, voice in zip(texts, tiny_scripts.VOICE_NAMES, strict=True):
        file = directory / "TTS/voices" / f"{voice}{tiny_scripts.VOICE_SUFFIX}"
        expected.append(
            generate_reference(model, text, model.make_condition_attributes([file, file], cfg_coef=2.0))
        )
    with ThreadPoolExecutor(3) as pool:
        order = [0, 1, 2, 2, 1, 0]
        responses = pool.map(
            lambda index: synthesize(worker, texts[index], voice=tiny_scripts.VOICE_NAMES[index]), order
        )
        for index, response in zip(order, responses, strict=True):
            assert_matches_reference(response, expected[index])
    assert_matches_reference(stream_text(worker, "dog", path="/api/tts"), expected[2])
    assert not np.allclose(
        extract_audio(synthesize(worker, "dog", voice=tiny_scripts.VOICE_NAMES[0]))[: FRAME_SAMPLES * 4],
        expected[2][0][: FRAME_SAMPLES * 4],
    )


def test_saved_copy_with_undistilled_guidance_matches_moshi(worker, directory):
    model = load_reference_tts(directory / "UNCONDITIONED_TTS", n_q=8, cfg_coef=2.0)
    model.lm.condition_provider = loaders.get_conditioner_provider(32, "cpu", {"conditioners": {}})
    attributes = model.make_condition_attributes([])
    assert_matches_reference(
        synthesize(worker, TEXT, path="/api/unconditioned"), generate_reference(model, TEXT, attributes)
    )


def test_unknown_voice_error_lists_close_matches(worker):
    (error,) = send_and_receive_until_close(worker, voice="cast/alba")
    assert error["type"] == "Error" and "cast/alba.wav" in error["message"]
    assert "skipping voice broken.wav" in worker.output


def send_and_receive_until_close(worker, *messages, **query):
    with connect(worker.get_websocket_url("/api/tts", format="PcmMessagePack", **query)) as socket:
        for message in messages:
            socket.send(message)
        return [msgpack.unpackb(data) for data in socket]


def test_tts_rejects_unsupported_language(worker):
    body = {"model": "tts", "input": "the fox", "language": "zh"}
    error = worker.http.post("/v1/audio/speech", json=body).json()["error"]
    assert (error["param"], error["message"].endswith("this model has: en, fr")) == ("language", True)


def test_invalid_embedding_fails_only_its_stream(worker):
    expected_pcm = extract_audio(synthesize(worker, TEXT))
    with connect(
        worker.get_websocket_url("/api/tts", format="PcmMessagePack"), max_queue=None
    ) as other_socket:
        other_socket.send(TEXT)
        for shape, value in (([2, 256], 0.0), ([1, 512, 1], 1e30)):
            voice = pack_message("Voice", embeddings=[value] * 512, shape=shape)
            assert re.match(
                "a voice( has shape|'s values)",
                send_and_receive_until_close(worker, voice, "dog")[-1]["message"],
            )
        other_socket.send(pack_message("Eos"))
        np.testing.assert_allclose(
            extract_audio([msgpack.unpackb(data) for data in other_socket]), expected_pcm, atol=1e-3
        )


def test_unmute_cloning_flow_matches_moshi(worker, directory):
    """Unmute posts without a key, and forwards the response body to the socket before it reads Ready."""
    file = encode_audio(0.3 * generate_test_audio(4) + 0.01)
    response = httpx.post(f"{worker.url}/api/voice", content=file, timeout=120)
    voice = msgpack.unpackb(response.content)
    latent = torch.tensor(voice["embeddings"]).view(voice["shape"])
    model = load_reference_tts(directory / "TTS", n_q=6)
    clip = np.pad(decode_audio(file), (0, 6 * SAMPLE_RATE))
    clip -= clip.mean()
    clip *= 10 ** ((-18 - measure_loudness(clip)) / 20)
    with torch.no_grad():
        expected = model.mimi.encode_to_latent(torch.from_numpy(clip)[None, None], quantize=False)
    torch.testing.assert_close(latent, expected, atol=1e-3, rtol=0)

    save_file({"speaker_wavs": latent}, voice_file := directory / "cloned.safetensors")
    messages = synthesize(worker, response.content, "lazy dog", cfg_alpha=1.5)
    assert messages[0] == {"type": "Ready"}
    assert_matches_reference(
        messages,
        generate_reference(model, "lazy dog", model.make_condition_attributes([voice_file], cfg_coef=2.0)),
    )


@pytest.mark.parametrize(("frequency_hz", "lufs"), [(997, -3.01), (100, -4.83), (6000, 0.33)])
def test_loudness_of_full_scale_tone(frequency_hz, lufs):
    """BS.1770 specifies the first value. The others follow from its filter's frequency response."""
    tone = np.sin(2 * np.pi * frequency_hz * np.arange(10 * SAMPLE_RATE) / SAMPLE_RATE).astype(np.float32)
    assert measure_loudness(tone) == pytest.approx(lufs, abs=0.05)
    assert measure_loudness(np.pad(tone, (0, 10 * SAMPLE_RATE))) == pytest.approx(lufs, abs=0.15)


def test_stt_matches_moshi_and_continues_after_marker(worker, directory):
    info, pcm = tiny_scripts.load_checkpoint_info(directory / "STT"), generate_test_audio(3.2)
    mimi, generator = load_reference_mimi(), LMGen(info.get_moshi(dtype=torch.float32), use_sampling=False)
    mimi.set_num_codebooks(8)
    tokens, pause_probabilities = [], []
    with torch.no_grad(), mimi.streaming(1), generator.streaming(1):
        codes = torch.zeros(1, 8, 1, dtype=torch.long)  # LMGen discards its first input
        for frame in torch.from_numpy(pcm).view(-1, 1, 1, FRAME_SAMPLES):
            token, heads = generator.step_with_extra_heads(codes)
            tokens.append(int(token))
            pause_probabilities.append([float(head[0, 0, 0]) for head in heads])
            codes = mimi.encode(frame)
    token_runs = "".join(" " if token in (0, 3) else chr(100 + token) for token in tokens).split(" ")[:-1]
    words = [info.get_text_tokenizer().decode([ord(char) - 100 for char in run]) for run in token_runs if run]

    with connect(worker.get_websocket_url("/api/stt"), max_queue=None) as socket:
        send_audio(socket, pcm[: 10 * FRAME_SAMPLES], 10 * FRAME_SAMPLES)
        socket.send(pack_message("Marker", id=1))
        send_audio(socket, pcm[10 * FRAME_SAMPLES : -(DELAY_STEPS + 1) * FRAME_SAMPLES])
        socket.send(pack_message("Marker", id=2))
        send_audio(socket, pcm[-(DELAY_STEPS + 1) * FRAME_SAMPLES :])
        messages = receive_until_marker(socket) + receive_until_marker(socket)
    assert [word["text"] for word in filter_by_type(messages, "Word")] == words
    assert len(words) > 2
    np.testing.assert_allclose(
        [step["prs"] for step in filter_by_type(messages, "Step")], pause_probabilities, atol=1e-4
    )


def test_uploaded_voice_matches_post_embedding(worker):
    file, form = encode_audio(generate_test_audio(4, seed=3)), {"voice_id": "guest", "model": "tts"}
    assert worker.http.post("/v1/audio/voices", data=form, files={"file": file}).status_code == 201
    cloned = synthesize(worker, worker.http.post("/api/voice", content=file).content, "dog")
    np.testing.assert_allclose(
        extract_audio(synthesize(worker, "dog", voice="guest")), extract_audio(cloned), atol=1e-3
    )
    assert worker.http.delete("/v1/audio/voices/guest").status_code == 200
    assert "unknown voice" in send_and_receive_until_close(worker, voice="guest")[0]["message"]
