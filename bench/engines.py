"""Request latency through a worker, against calling each library directly: python -m bench.engines

Qwen3-ASR and VoxCPM2 have random weights and less than a tenth of their real size, so the gateway's fixed
overhead is a larger fraction here than in production.
"""

import tempfile
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path

import numpy as np
import onnxruntime
import torch

from bench.harness import measure_interleaved, time_call
from gateway.engines.qwen3.model_runner import SAMPLE_RATE, compute_log_mel
from gateway.engines.qwen3.prompt import ChatTemplate
from gateway.engines.voxcpm.compat import voxcpm2
from testing import kyutai, tiny_qwen3, tiny_voxcpm
from testing.tiny_kyutai import format_module_config
from testing.worker import API_KEY, CONFIG_HEADER, Worker

type Times = dict[str, float]  # median seconds, with the keys "ours" and "direct"

ROUND_COUNT = 9
TEXT = "When the market opened on the square the children walked down the hill and bought bread for dinner."
TOKEN_COUNT = 64


def _time_requests(**runners: Callable[[], object]) -> Times:
    def time_request(request: Callable[[], object], _round_index: int) -> float:
        time.sleep(0.2)  # until the other runner's threads stop spin-waiting
        return time_call(request)

    timers = {name: partial(time_request, request) for name, request in runners.items()}
    measure_interleaved(1, **timers)  # warm-up
    return measure_interleaved(ROUND_COUNT, **timers)


def _request_speech(worker: Worker) -> bytes:
    body = {"input": TEXT, "response_format": "wav", "normalize": False}
    return worker.http.post("/v1/audio/speech", json=body).raise_for_status().content


def _request_transcript(worker: Worker, wav: bytes) -> None:
    fields = {"response_format": "verbose_json", "timestamp_granularities[]": "word"}
    response = worker.http.post("/v1/audio/transcriptions", data=fields, files={"file": wav})
    assert response.raise_for_status().json()["text"]


def measure_qwen3(directory: Path) -> Times:
    """One utterance. The peer is a minimal decode loop on ONNX Runtime, with the audio already decoded."""
    tokenizer = tiny_qwen3.make_tokenizer()
    model = tiny_qwen3.export_onnx(
        tiny_qwen3.make_model(tokenizer, hidden_size=768, layer_count=8), tokenizer, directory / "qwen3"
    )
    with Worker(directory / "default") as tts_worker:
        wav = _request_speech(tts_worker)
    pcm, chat = kyutai.decode_audio(wav, SAMPLE_RATE), ChatTemplate(model / "tokenizer.json")
    encoder = onnxruntime.InferenceSession(model / "encoder.onnx")
    (audio_features,) = encoder.run(None, {"mel": compute_log_mel(pcm)})
    prompt_ids, _ = chat.build_prompt(audio_features.shape[1], "", None)
    tiny_qwen3.add_stop_position(model, len(prompt_ids) + TOKEN_COUNT - 2)  # last in run_directly()
    prefill_session, decode_session = (
        onnxruntime.InferenceSession(model / f"decoder_{name}.onnx") for name in ("init", "step")
    )
    embeddings = np.fromfile(model / "embed_tokens.bin", "<f2").reshape(-1, 768).astype(np.float32)

    def run_directly() -> None:
        (features,) = encoder.run(None, {"mel": compute_log_mel(pcm)})
        ids, offset = chat.build_prompt(features.shape[1], "", None)
        prompt = {"input_ids": [ids], "position_ids": [list(range(len(ids)))], "audio_offset": [offset]}
        logits, past_keys, past_values = prefill_session.run(None, prompt | {"audio_features": features})
        for position in range(len(ids), len(ids) + TOKEN_COUNT - 1):
            token = {
                "input_embeds": embeddings[None, None, logits[0, -1].argmax()],
                "position_ids": [[position]],
            }
            logits, past_keys, past_values = decode_session.run(
                None, token | {"past_keys": past_keys, "past_values": past_values}
            )

    toml = CONFIG_HEADER + format_module_config("qwen3", "Qwen3Asr", {"model": str(model)})
    with Worker(directory / "ours", toml, args=["--cpu"]) as worker:
        return _time_requests(ours=lambda: _request_transcript(worker, wav), direct=run_directly)


def measure_voxcpm(directory: Path) -> Times:
    """One sentence of 4 patches, in f32. The peer is the library's own streaming call."""
    model = tiny_voxcpm.save_model(directory / "voxcpm", hidden_size=512, layer_count=8, vocoder_dim=1024)
    reference_model = voxcpm2.VoxCPM2Model.from_local(str(model), optimize=False, device="cpu")

    def run_directly() -> None:
        chunks = reference_model.generate_with_prompt_cache_streaming(TEXT, None)
        torch.cat([chunk[0] for chunk in chunks], 1)

    module_config = {"model": str(model), "dtype_override": "f32"}
    toml = CONFIG_HEADER + format_module_config("voxcpm", "VoxCpm", module_config)
    with Worker(directory / "ours", toml, args=["--cpu"]) as worker:
        return _time_requests(ours=lambda: _request_speech(worker), direct=run_directly)


def _measure_remote(directory: Path, task: str, request: Callable[[Worker, bytes], object]) -> Times:
    with Worker(directory / "default", args=["--cpu"]) as backend:
        wav = _request_speech(backend)
        toml = CONFIG_HEADER + format_module_config(
            "remote", "Remote", {"task": task, "url": backend.url, "api_key": API_KEY}
        )
        with Worker(directory / "ours", toml) as frontend:
            return _time_requests(ours=lambda: request(frontend, wav), direct=lambda: request(backend, wav))


def measure_remote_speech(directory: Path) -> Times:
    """One Piper sentence from a second gateway on the same cores. The peer is httpx to that gateway."""
    return _measure_remote(directory, "tts", lambda worker, _: _request_speech(worker))


def measure_remote_transcription(directory: Path) -> Times:
    """One Whisper utterance, with the same setup as `measure_remote_speech`."""
    return _measure_remote(directory, "stt", _request_transcript)


BENCHMARKS = {
    "qwen3": measure_qwen3,
    "voxcpm": measure_voxcpm,
    "remote_speech": measure_remote_speech,
    "remote_transcription": measure_remote_transcription,
}

if __name__ == "__main__":
    for name, benchmark in BENCHMARKS.items():
        with tempfile.TemporaryDirectory() as directory:
            times = benchmark(Path(directory))
        overhead = times["ours"] / times["direct"] - 1
        print(f"{name}: {times['ours']:.3f} s, direct {times['direct']:.3f} s, {overhead:+.1%}")
