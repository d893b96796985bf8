"""The inputs, result type, resource accounting and timing helpers that the benchmarks share."""

import asyncio
import os
import statistics
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Any

import psutil
import uvloop

from bench.accuracy.sets import MODEL_SAMPLE_RATE, read_audio
from gateway.cli.loadgen.capacity_search import format_trial_result
from gateway.cli.loadgen.trial import TrialResult, Workload, find_max_streams, run_trial
from gateway.client import Client
from gateway.evaluation import load_manifest
from gateway.streams import FRAME_SECONDS, Pcm
from testing.oracle import MoshiServer
from testing.worker import API_KEY, Worker

CORE_COUNT = os.process_cpu_count() or 1


class BenchmarkSkipped(Exception):
    pass


@dataclass
class Measurement:
    path: str  # the code path that is measured, as a label
    unit: str
    ours: float
    peer: float | None = None
    peer_name: str = ""
    lower_is_better: bool = False
    target: float | None = None  # the minimum expected `ratio`
    details: dict[str, Any] = field(default_factory=dict)

    @property
    def ratio(self) -> float | None:
        if not self.peer or not self.ours:
            return None
        return self.peer / self.ours if self.lower_is_better else self.ours / self.peer

    def format_line(self) -> str:
        line = f"{self.path:52} {self.ours:9.5g} {self.unit}"
        if self.peer is not None:
            line += f"; {self.peer_name} {self.peer:.5g}"
        if self.ratio:
            line += f"; {self.ratio:.2f}x" + (" MISSED" if self.target and self.ratio < self.target else "")
        if wer := self.details.get("wer"):
            line += "; WER: " + ", ".join(f"{name} {rate:.1f}" for name, rate in wer.items())
        return line


@dataclass
class CorpusClip:
    pcm: Pcm  # 16 kHz
    text: str
    data: bytes  # the encoded file

    @property
    def seconds(self) -> float:
        return len(self.pcm) / MODEL_SAMPLE_RATE


@dataclass
class BenchmarkContext:
    directory: Path
    seconds: float  # duration of a live-stream trial
    corpus: Path | None
    moshi_server: str | None
    moshi_env: dict[str, str]
    audio_seconds: float  # of the long file; also the limit for the short clips
    peer_audio_seconds: float  # the prefix on which Parakeet's upload peers are timed
    turn_count: int  # in Parakeet's latency benchmarks
    max_streams: int  # in the search for a recognizer's live capacity
    kokoro_voices: Path | None

    @cached_property
    def clips(self) -> list[CorpusClip]:
        """The English clips of the corpus."""
        if self.corpus is None:
            raise BenchmarkSkipped("needs --corpus")
        english_clips = (clip for clip in load_manifest(self.corpus) if clip.language == "en")
        return [
            CorpusClip(read_audio(clip.path), clip.transcript, clip.path.read_bytes())
            for clip in english_clips
        ]

    def create_gateway(self, toml: str | None, *, wait_for_ready: bool = True) -> Worker:
        return Worker(self.directory / "ours", toml, args=["--cpu"], wait_for_ready=wait_for_ready)

    def create_moshi_server(self, toml: str) -> Worker:
        if self.moshi_server is None:
            raise BenchmarkSkipped("needs --moshi-server")
        return MoshiServer(self.directory / "peer", toml, binary=self.moshi_server, env=self.moshi_env)


def log_progress(line: str) -> None:
    print(f"    {line}", file=sys.stderr, flush=True)


def _list_processes(server: Worker) -> list[psutil.Process]:
    root = psutil.Process(server.process.pid)
    return [root, *root.children(recursive=True)]


def get_cpu_seconds(server: Worker) -> float:
    return sum(sum(process.cpu_times()[:2]) for process in _list_processes(server))


def get_resident_bytes(server: Worker) -> int:
    """Return the sum of the current RSS of the server's processes. Shared pages count once per process."""
    return sum(process.memory_info().rss for process in _list_processes(server))


def get_process_peak_kilobytes(pid: int) -> int:
    return int(Path(f"/proc/{pid}/status").read_text().partition("VmHWM:")[2].split()[0])


def get_peak_megabytes(server: Worker) -> int:
    """Return the sum of the peak RSS of the server's processes. Shared pages count once per process."""
    total_kilobytes = 0
    for process in _list_processes(server):
        with suppress(OSError):
            total_kilobytes += get_process_peak_kilobytes(process.pid)
    return total_kilobytes // 1024


def run_metered_trial(
    server: Worker, create_workload: Callable[[Client], Workload], stream_count: int, seconds: float
) -> dict:
    """Run one trial. Return its result, the server's CPU time per frame, and its peak memory."""

    cpu_time = main_cpu_time = 0.0
    main_process = psutil.Process(server.process.pid)  # the gateway's API process

    async def run_with_client() -> TrialResult:
        async with Client(server.url, API_KEY, connect_timeout=30) as client:
            return await run_trial(create_workload(client), stream_count, seconds, measure_cpu_time())

    @contextmanager
    def measure_cpu_time() -> Iterator[None]:
        nonlocal cpu_time, main_cpu_time
        initial_cpu_time, initial_main_cpu_time = get_cpu_seconds(server), sum(main_process.cpu_times()[:2])
        yield
        main_cpu_time = sum(main_process.cpu_times()[:2]) - initial_main_cpu_time
        cpu_time = get_cpu_seconds(server) - initial_cpu_time

    result = uvloop.run(run_with_client())
    log_progress(format_trial_result(result))
    frame_count = stream_count * seconds / FRAME_SECONDS
    return {
        "result": result,
        "cpu_ms_per_frame": round(1000 * cpu_time / frame_count, 4),
        "main_process_cpu_ms_per_frame": round(1000 * main_cpu_time / frame_count, 4),
        "peak_mb": get_peak_megabytes(server),
    }


def measure_max_streams(
    run_attempt: Callable[[int, float], dict], seconds: float, initial_count: int, max_count: int
) -> tuple[int, dict]:
    """Return the largest stream count whose trial passes, and the details of that trial."""
    trials: dict[int, dict] = {}

    async def run_in_thread(stream_count: int, duration: float) -> TrialResult:
        trials[stream_count] = await asyncio.to_thread(run_attempt, stream_count, duration)
        await asyncio.sleep(1)
        return trials[stream_count]["result"]

    best = asyncio.run(
        find_max_streams(run_in_thread, seconds=seconds, initial_streams=initial_count, max_streams=max_count)
    )
    return (best.streams, trials[best.streams]) if best else (0, {})


def time_call(function: Callable[..., object], *args: object) -> float:
    """Return the wall-clock seconds that `function(*args)` takes."""
    start_time = time.perf_counter()
    function(*args)
    return time.perf_counter() - start_time


def measure_interleaved(round_count: int, **runners: Callable[[int], float]) -> dict[str, float]:
    """Call each runner with each round's index, and return its median. Interleaving cancels drift."""
    samples: dict[str, list[float]] = {name: [] for name in runners}
    for round_index in range(round_count):
        for name, runner in runners.items():
            samples[name].append(runner(round_index))
    return {name: statistics.median(values) for name, values in samples.items()}
