"""The audio and the clients that the speech-to-text benchmarks share."""

import time
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from typing import Any

import numpy as np
import soxr
from websockets.sync.client import connect

from bench.accuracy.sets import MODEL_SAMPLE_RATE, Turn
from bench.harness import CorpusClip
from gateway.cli.loadgen import workloads
from gateway.streams import FRAME_SAMPLES, FRAME_SECONDS, SAMPLE_RATE, Pcm
from testing import kyutai
from testing.worker import Worker

UPLOAD_CLIENT_COUNT = 8
_LONG_FILE_GAP_SECONDS = 0.5
_MARKER_SILENCE_SECONDS = 0.64  # voice agents send it after a Marker


@dataclass(frozen=True)
class StreamLog:
    """Times are in seconds from the start of the audio."""

    messages: list[tuple[float, dict]]  # with their arrival times; the last is the Marker's echo
    marker_time: float  # when it was sent

    def filter_messages(self, message_type: str) -> list[tuple[float, dict]]:
        return [(arrival, message) for arrival, message in self.messages if message["type"] == message_type]


def resample_to_24k(pcm: Pcm) -> Pcm:
    return soxr.resample(pcm, MODEL_SAMPLE_RATE, SAMPLE_RATE)


def find_speech_range(pcm: Pcm) -> tuple[int, int]:
    """Return the indices of the first and last samples whose level exceeds 5% of the maximum."""
    level = np.convolve(np.abs(pcm), np.ones(320) / 320, "same")
    indices = np.flatnonzero(level > 0.05 * level.max())
    return int(indices[0]), int(indices[-1])


def trim_silence(clip: CorpusClip) -> CorpusClip:
    """Remove trailing silence, so that both latencies are measured from the end of the speech."""
    return CorpusClip(clip.pcm[: find_speech_range(clip.pcm)[1]], clip.text, b"")


def concatenate_clips(clips: Sequence[CorpusClip], gap_seconds: float) -> tuple[Pcm, list[Turn]]:
    """Return the clips with `gap_seconds` of silence after each, and their times."""
    turns, start = [], 0.0
    for clip in clips:
        turns.append(Turn(start, start + clip.seconds, clip.text))
        start += clip.seconds + gap_seconds
    gap_samples = round(gap_seconds * MODEL_SAMPLE_RATE)
    return np.concatenate([np.pad(clip.pcm, (0, gap_samples)) for clip in clips]), turns


def build_long_file(clips: Sequence[CorpusClip], seconds: float) -> tuple[Pcm, list[Turn]]:
    """Repeat `clips` in random order, with 0.5 s of silence between them, for at least `seconds`."""
    rng, selected_clips, candidates = np.random.default_rng(0), [], []
    while sum(clip.seconds + _LONG_FILE_GAP_SECONDS for clip in selected_clips) < seconds:
        candidates = candidates or [clips[index] for index in rng.permutation(len(clips))[:20]]
        selected_clips.append(candidates.pop(0))
    return concatenate_clips(selected_clips, _LONG_FILE_GAP_SECONDS)


def count_prefix(ends: Sequence[float], seconds: float) -> int:
    """Return how many of the ascending `ends` are within `seconds`, and at least 1."""
    return max(int(np.searchsorted(ends, seconds, "right")), 1)


def sample_clips(clips: Sequence[CorpusClip], seconds: float) -> list[CorpusClip]:
    """Return up to `seconds` of `clips`, in a fixed random order."""
    shuffled = [clips[index] for index in np.random.default_rng(0).permutation(len(clips))]
    return shuffled[: count_prefix(np.cumsum([clip.seconds for clip in shuffled]), seconds)]


def encode_flac(pcm: Pcm) -> bytes:
    return kyutai.encode_audio(resample_to_24k(pcm), "flac", "flac", MODEL_SAMPLE_RATE)


def upload_file(server: Worker, data: bytes, form: dict[str, str] | None = None) -> dict:
    """The request names no model, so the config's first module serves it."""
    response = server.http.post("/v1/audio/transcriptions", files={"file": data}, data=form, timeout=None)
    return response.raise_for_status().json()


def time_transcriptions[Result](
    transcribe: Callable[[Any], Result], items: list[Any], client_count: int
) -> tuple[float, list[Result]]:
    start_time = time.perf_counter()
    with ThreadPoolExecutor(client_count) as pool:
        results = list(pool.map(transcribe, items))
    return time.perf_counter() - start_time, results


def get_stream_start(stream_index: int, stream_count: int, duration: float) -> float:
    """Return the time, in looped audio of `duration` seconds, at which a stream of a trial starts."""
    frame_count = int(duration / FRAME_SECONDS)
    return workloads.get_start_frame(stream_index, stream_count, frame_count) * FRAME_SECONDS


def stream_in_real_time(server: Worker, pcm: Pcm, **query: str) -> StreamLog:
    """Send each frame of `pcm` at its end time, and then a Marker."""
    pcm = resample_to_24k(pcm)
    with (
        connect(server.get_websocket_url(kyutai.ASR_PATH, **query), max_queue=None) as socket,
        ThreadPoolExecutor(1) as pool,
    ):
        kyutai.receive_message(socket)
        start_time, messages = time.perf_counter(), []

        def send_audio_and_marker() -> float:
            for start in range(0, len(pcm), FRAME_SAMPLES):
                send_time = start_time + min(start + FRAME_SAMPLES, len(pcm)) / SAMPLE_RATE
                time.sleep(max(send_time - time.perf_counter(), 0))
                kyutai.send_audio(socket, pcm[start : start + FRAME_SAMPLES])
            marker_time = time.perf_counter() - start_time
            socket.send(kyutai.pack_message("Marker", id=1))
            kyutai.send_audio(socket, kyutai.make_silence(_MARKER_SILENCE_SECONDS))
            return marker_time

        sender = pool.submit(send_audio_and_marker)
        while not messages or messages[-1][1]["type"] != "Marker":
            message = kyutai.receive_message(socket)
            messages.append((time.perf_counter() - start_time, message))
        return StreamLog(messages, sender.result())
