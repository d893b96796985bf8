"""The stages of a run."""

import json
import os
import pkgutil
import subprocess
import sys
from dataclasses import asdict
from pathlib import Path

from bench.gpu.plan import IS_CUDA, Plan

# Stage NAME is the function `measure_NAME` of its module.
STAGE_MODULES = {
    "stt": "steps",
    "tts": "steps",
    "duplex": "steps",
    "parakeet": "parakeet",
    "cache_error": "precision",
    "live_stt": "live",
    "live_int8_stt": "live",
    "live_tts": "live",
}


def run_tests() -> int:
    """Return pytest's exit status. The 40 dB bound of bf16 is a property of Mimi's published weights."""
    selection = "(cuda or kernels) and not snr_exceeds_40_db" if IS_CUDA else "silu_gate"
    command = [sys.executable, "-m", "pytest", "-q", "--confcutdir", "tests/nn", "-k", selection]
    command += ["tests/nn", "tests/engines/test_parakeet_model.py"]
    environment = os.environ | {"NO_TORCH_COMPILE": "1", "TRITON_INTERPRET": str(int(not IS_CUDA))}
    if IS_CUDA:  # most of the time is for compiling kernels and for the references, on the CPU
        process_count = min(os.process_cpu_count() or 1, 8)
        command += ["--numprocesses", str(process_count)]
        environment["OMP_NUM_THREADS"] = "2"
    return subprocess.run(command, env=environment).returncode


def run_stage(name: str, plan: Plan, output_directory: Path) -> None:
    measurements = []
    for measurement in pkgutil.resolve_name(f"bench.gpu.{STAGE_MODULES[name]}:measure_{name}")(plan):
        print(measurement.format_line(), flush=True)
        measurements.append(asdict(measurement))
    (output_directory / f"gpu_{name}.json").write_text(json.dumps(measurements, indent=1))
