"""faster-whisper with Whisper base: the gateway's converted weights, int8, beam 5 and language "en"."""

import time
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import cache
from typing import Any

from faster_whisper import WhisperModel

from bench.accuracy.peer import fetch_converted_checkpoint
from bench.accuracy.sets import MODEL_SAMPLE_RATE, Turn
from bench.harness import CORE_COUNT, log_progress
from bench.stt import get_stream_start
from gateway.cli.loadgen.capacity_search import format_trial_result
from gateway.cli.loadgen.trial import MAX_FINAL_WORD_LATENCY_SECONDS, TrialResult
from gateway.streams import Pcm

PEER_NAME = "faster-whisper"
MIN_SILENCE_SECONDS = 0.6  # the gateway's endpointing delay, which a live peer also needs


@cache
def load_peer(worker_count: int) -> Any:
    path = str(fetch_converted_checkpoint("openai/whisper-base"))
    return WhisperModel(
        path, "cpu", compute_type="int8", cpu_threads=CORE_COUNT // worker_count, num_workers=worker_count
    )


def transcribe_with_peer(worker_count: int, pcm: Pcm) -> str:
    """Use the peer's fastest settings: no timestamp tokens and no temperature fallback."""
    options = {"without_timestamps": True, "temperature": 0, "condition_on_previous_text": False}
    return "".join(
        segment.text for segment in load_peer(worker_count).transcribe(pcm, language="en", **options)[0]
    )


def transcribe_with_peer_timestamps(worker_count: int, pcm: Pcm) -> str:
    """Include word timestamps, as the gateway does. A second segment would decode the clip's end again."""
    options = {"without_timestamps": True, "temperature": 0, "word_timestamps": True}
    segments, _ = load_peer(worker_count).transcribe(pcm, language="en", **options)
    return next((segment.text for segment in segments), "")


def run_peer_trial(pcm: Pcm, turns: Sequence[Turn], stream_count: int, seconds: float) -> dict:
    """Submit the turns of streams that loop `pcm`, already segmented, `MIN_SILENCE_SECONDS` after each ends.

    The result's "texts" pairs the reference and the hypothesis of each whole turn. A trial that fails
    with one turn on each core is repeated with one turn on all cores, which has a lower latency.
    """
    for worker_count in sorted({min(stream_count, CORE_COUNT), 1}, reverse=True):
        if not (trial := _run_trial(pcm, turns, stream_count, seconds, worker_count))["result"].failure:
            break
    return trial


def _run_trial(pcm: Pcm, turns: Sequence[Turn], stream_count: int, seconds: float, worker_count: int) -> dict:
    duration = len(pcm) / MODEL_SAMPLE_RATE
    starts = [get_stream_start(index, stream_count, duration) for index in range(stream_count)]
    jobs = sorted(((turn.end - start) % duration, turn) for start in starts for turn in turns)
    latencies, texts = [0.0], []
    transcribe_with_peer_timestamps(worker_count, pcm[:MODEL_SAMPLE_RATE])
    start_time = time.perf_counter()

    def transcribe(end: float, turn: Turn) -> None:
        audio = turn.slice_audio(pcm)[-round(end * MODEL_SAMPLE_RATE) :]
        text = transcribe_with_peer_timestamps(worker_count, audio)
        latencies.append(time.perf_counter() - start_time - end)
        if turn.end - turn.start <= end:
            texts.append((turn.text, text))

    with ThreadPoolExecutor(worker_count) as pool:
        futures = []
        for end, turn in jobs:
            if 0.5 < end < seconds and max(latencies) <= MAX_FINAL_WORD_LATENCY_SECONDS:
                time.sleep(max(start_time + end + MIN_SILENCE_SECONDS - time.perf_counter(), 0))
                futures.append(pool.submit(transcribe, end, turn))
    for future in futures:
        future.result()
    failure = "final words were late" if max(latencies) > MAX_FINAL_WORD_LATENCY_SECONDS else None
    result = TrialResult(stream_count, seconds, failure, {}, round(1000 * max(latencies)), 0)
    log_progress(format_trial_result(result))
    return {"result": result, "texts": texts}
