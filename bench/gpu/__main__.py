"""Tests and times the CUDA path with random weights, so it downloads nothing. A CPU runs a rehearsal."""

import argparse
import multiprocessing
import os
import sys
import tempfile
import time
from pathlib import Path

import torch
from safetensors.torch import save_file

from bench.gpu.plan import IS_CUDA, create_plan
from bench.gpu.stages import STAGE_MODULES, run_stage, run_tests
from bench.harness import log_progress
from bench.random_models import make_mimi_weights
from gateway.utils.system import raise_open_file_limit


def main() -> None:
    names = ["tests", *STAGE_MODULES]
    parser = argparse.ArgumentParser(prog="python -m bench.gpu", description=__doc__)
    parser.add_argument("names", nargs="*", metavar="NAME", help=f"any of {', '.join(names)}; all by default")
    parser.add_argument("--out", type=Path, default=Path("bench/results"))
    arguments = parser.parse_args()
    if unknown_names := set(arguments.names) - set(names):
        parser.error(f"unknown stages: {', '.join(sorted(unknown_names))}")
    arguments.out.mkdir(parents=True, exist_ok=True)
    raise_open_file_limit()
    print(
        f"torch {torch.__version__} on {torch.cuda.get_device_name() if IS_CUDA else 'the CPU'}", flush=True
    )
    os.environ |= {"HF_HUB_OFFLINE": "1", "HF_HUB_DISABLE_PROGRESS_BARS": "1"}
    if not IS_CUDA:
        os.environ["NO_TORCH_COMPILE"] = "1"  # `moshi` would need a C++ compiler
    failed_names = []
    with tempfile.TemporaryDirectory() as directory:
        plan = create_plan(Path(directory))
        os.environ["MIMI_FILE"] = str(plan.directory / "mimi.safetensors")
        save_file(make_mimi_weights(), os.environ["MIMI_FILE"])
        # A process for each stage, so that it starts with all of the GPU's memory.
        context = multiprocessing.get_context("forkserver")
        context.set_forkserver_preload(["torch", "moshi.models"])
        for name in arguments.names or names:
            start_time = time.perf_counter()
            if name == "tests":
                exit_status = run_tests()
            else:
                process = context.Process(target=run_stage, args=(name, plan, arguments.out))
                process.start()
                process.join()
                exit_status = process.exitcode
            log_progress(f"{name} took {time.perf_counter() - start_time:.0f} s")
            failed_names += [name] if exit_status else []
    sys.exit(f"failed: {', '.join(failed_names)}" if failed_names else 0)


if __name__ == "__main__":
    main()
