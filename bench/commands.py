"""The time that the worker takes to start, and that each command takes as a process."""

import os
import statistics
import subprocess
import time
from collections.abc import Iterator
from functools import partial

from bench.harness import BenchmarkContext, Measurement, time_call
from bench.protocols import build_recordings
from bench.tts import SENTENCES
from testing import kyutai
from testing.worker import API_KEY, DEFAULT_CONFIG, GATEWAY_COMMAND

_RUN_COUNT = 3


def measure_startup(context: BenchmarkContext) -> Iterator[Measurement]:
    """The weights are on disk and converted, unless this is the machine's first start."""
    start_time = time.perf_counter()
    with context.create_gateway(None, wait_for_ready=False) as worker:

        def measure_elapsed(label: str) -> Measurement:
            return Measurement(f"Start of the default config, {label}", "s", time.perf_counter() - start_time)

        yield measure_elapsed("listening")
        for name in ("hibari", "parakeet"):
            worker.wait_until(lambda name=name: f" {name}: ready" in worker.output, timeout=600)
            yield measure_elapsed(f"{name} ready")
        file = kyutai.encode_audio(kyutai.extract_audio(kyutai.stream_text(worker, SENTENCES["short"])))
        for name, request in {
            "whisper": {"url": "/api/whisper", "content": file},
            "piper": {"url": "/api/piper", "json": {"text": SENTENCES["short"]}},
        }.items():
            seconds = time_call(lambda request=request: worker.http.post(**request).raise_for_status())
            yield Measurement(f"First request to {name}, in standby", "s", seconds)
        start_time = time.perf_counter()
        worker.process.terminate()
        worker.process.wait()
        yield Measurement("Shutdown", "s", time.perf_counter() - start_time)


def measure_commands(context: BenchmarkContext) -> Iterator[Measurement]:
    (directory := context.directory / "commands" / "clips").mkdir(parents=True)
    pcm, text = build_recordings(context)["one clip"]
    for index in range(8):
        (directory / f"{index}.wav").write_bytes(kyutai.encode_audio(pcm))
    (directory.parent / "word.wav").write_bytes(kyutai.encode_audio(pcm[: kyutai.SAMPLE_RATE]))
    (directory / "manifest.tsv").write_text(f"file\tlanguage\ttranscript\n0.wav\ten\t{text}\n")
    (directory.parent / "long.txt").write_text(" ".join(list(SENTENCES.values()) * 6))
    (directory.parent / "x.toml").write_text(DEFAULT_CONFIG)
    command_lines = [
        *("--version", "--help", "configs", "configs schema", "validate --offline x.toml", "validate x.toml"),
        *(
            "status",
            "voices",
            "speak Hello. -o out.wav",
            "speak Hello. -o out.mp3",
            "speak long.txt -o out.mp3",
        ),
        *("transcribe word.wav", "transcribe -", "transcribe clips -f srt -d out", "eval clips"),
        "room send word.wav",
    ]
    with context.create_gateway(None) as worker:
        run_command = partial(
            subprocess.run,
            cwd=directory.parent,
            env=os.environ | {"GATEWAY_API_KEY": API_KEY, "GATEWAY_URL": worker.url},
            input=(directory.parent / "word.wav").read_bytes(),
            capture_output=True,
            check=True,
        )
        for line in command_lines:
            times = [time_call(run_command, [*GATEWAY_COMMAND, *line.split()]) for _ in range(_RUN_COUNT)]
            yield Measurement(f"gateway {line}", "s", statistics.median(times))
