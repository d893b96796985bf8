"""Parakeet in transformers and in onnx-asr. Each runs in its own process, so its memory can be measured."""

import copy
import os
import warnings
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from dataclasses import dataclass
from functools import cache, partial
from multiprocessing import get_context
from pathlib import Path
from typing import Any

import numpy as np
import onnx_asr
import onnxruntime

from bench.accuracy.sets import MODEL_SAMPLE_RATE, Turn
from bench.harness import CORE_COUNT, get_process_peak_kilobytes, time_call
from bench.stt import time_transcriptions
from gateway.streams import Pcm

type Transcribe = Callable[[Pcm], str]

TRANSFORMERS, ONNX_F32 = "transformers, f32", "onnx-asr, f32"
_ONNX_QUANTIZATIONS = {
    ONNX_F32: None,
    "onnx-asr, stock int8": "int8",
    "onnx-asr, int8 MatMul only": "int8-matmul",
}
# onnx-asr's defaults, 100 ms and 30 ms, split sentences and truncate words.
_VAD_OPTIONS = {"min_silence_duration_ms": 600, "speech_pad_ms": 200}


@dataclass(frozen=True)
class PeerResult:
    seconds: float
    texts: list[str]  # for each input
    thread_count: int  # for each transcription; `CORE_COUNT // thread_count` run concurrently
    peak_megabytes: int


@cache
def _load_transformers_model() -> tuple[Any, Any]:
    from transformers import AutoProcessor, ParakeetForTDT

    from bench.peers.parakeet_export import MODEL

    return AutoProcessor.from_pretrained(MODEL), ParakeetForTDT.from_pretrained(MODEL, dtype="float32")


def _load_transformers(thread_count: int) -> Transcribe:
    import torch

    processor, model = _load_transformers_model()
    torch.set_num_threads(thread_count)
    warnings.filterwarnings("ignore", "Using the model-agnostic default")  # the length follows the audio

    @torch.inference_mode()
    def transcribe(pcm: Pcm) -> str:
        # `generate` keeps its state in the model object, so concurrent calls need shallow copies.
        output = copy.copy(model).generate(**processor(pcm, sampling_rate=MODEL_SAMPLE_RATE))
        return processor.batch_decode(output.sequences, skip_special_tokens=True)[0]

    return transcribe


def _create_session_options(thread_count: int) -> Any:
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = thread_count
    options.add_session_config_entry("session.force_spinning_stop", "1")  # the sessions share the cores
    return options


def _load_onnx_asr(export: Path, quantization: str | None, thread_count: int) -> Transcribe:
    options = _create_session_options(thread_count)
    model = onnx_asr.load_model("nemo-conformer-tdt", export, quantization=quantization, sess_options=options)
    return model.recognize


def _split_with_vad(vad: Any, pcm: Pcm) -> list[Pcm]:
    return [Turn(start, end, "").slice_audio(pcm) for start, end in vad.segment(pcm, **_VAD_OPTIONS)]


def _select_thread_count(load: Callable[[int], Transcribe], sample: Pcm) -> int:
    """Return the faster of one transcription on all cores, and one on each core."""

    def time_setting(thread_count: int) -> float:
        transcribe = load(thread_count)
        transcribe(sample[:MODEL_SAMPLE_RATE])
        return time_transcriptions(transcribe, [sample] * CORE_COUNT, CORE_COUNT // thread_count)[0]

    return min({1, CORE_COUNT}, key=time_setting)


def _run_peer(name: str, export: Path, inputs: list[Pcm], sample: Pcm, uses_vad: bool) -> PeerResult:
    load = (
        _load_transformers
        if name == TRANSFORMERS
        else partial(_load_onnx_asr, export, _ONNX_QUANTIZATIONS[name])
    )
    thread_count = _select_thread_count(load, sample)
    transcribe, texts = load(thread_count), []
    transcribe(sample[:MODEL_SAMPLE_RATE])
    vad = onnx_asr.load_vad("silero", export, sess_options=_create_session_options(1))

    def transcribe_batch(batch: list[Pcm]) -> list[str]:
        """The longest start first, so that no core is idle for long at the end."""
        order = np.argsort([-len(pcm) for pcm in batch])
        _, results = time_transcriptions(transcribe, [batch[i] for i in order], CORE_COUNT // thread_count)
        return [results[index] for index in np.argsort(order)]

    def transcribe_inputs() -> None:
        if uses_vad:
            texts.extend(" ".join(transcribe_batch(_split_with_vad(vad, pcm))) for pcm in inputs)
        else:
            texts.extend(transcribe_batch(inputs))

    seconds = time_call(transcribe_inputs)
    return PeerResult(seconds, texts, thread_count, get_process_peak_kilobytes(os.getpid()) // 1024)


def _fetch_export() -> Path:
    from bench.peers.parakeet_export import fetch_export

    return fetch_export()


def _run_in_process[Result](function: Callable[..., Result], *args: object) -> Result:
    with ProcessPoolExecutor(1, get_context("spawn")) as pool:
        return pool.submit(function, *args).result()


def run_peers(inputs: list[Pcm], sample: Pcm, *, uses_vad: bool) -> dict[str, PeerResult]:
    """Time each peer on `inputs`, with the thread count that is fastest on `sample`.

    `uses_vad` splits each input with onnx-asr's VAD first, also for transformers, which has none.
    """
    export = _run_in_process(_fetch_export)
    return {
        name: _run_in_process(_run_peer, name, export, inputs, sample, uses_vad)
        for name in (TRANSFORMERS, *_ONNX_QUANTIZATIONS)
    }
