"""The command-line options that select the engine and its settings, and the worker that they describe."""

import argparse
import hashlib
import re
import sys
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from bench.accuracy.sets import SPLITS, write_sets
from gateway.evaluation import Clip, load_manifest
from testing.worker import PARAKEET_CONFIG, WHISPER_CONFIG, Worker

CONFIGS = {"whisper": WHISPER_CONFIG, "parakeet": PARAKEET_CONFIG}
_DEFAULT_WHISPER_MODEL = "openai/whisper-base"


def add_common_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("corpus", type=Path)
    parser.add_argument("--engine", choices=CONFIGS, default="whisper")
    parser.add_argument(
        "--model", default=_DEFAULT_WHISPER_MODEL, help="of Whisper, also as a fallback or peer"
    )
    parser.add_argument("--split", choices=SPLITS, default="test")
    parser.add_argument("--module-toml", default="", help="more keys for the engine's module: 'pause_s=0.4'")
    parser.add_argument("--output-directory", type=Path, default=Path("bench/results/accuracy"))


def write_selected_sets(arguments: argparse.Namespace) -> dict[str, Path]:
    """Return the directory of each set that `--sets` names, or of all."""
    directories = write_sets(arguments.corpus, arguments.split, arguments.output_directory)
    if unknown := set(arguments.sets or ()) - set(directories):
        sys.exit(f"--sets: unknown {sorted(unknown)}; the {arguments.split} split has {list(directories)}")
    return {name: directories[name] for name in arguments.sets or directories}


def sample_clips(directory: Path, max_count: int | None) -> list[Clip]:
    """Return evenly spaced clips of a set."""
    clips = load_manifest(directory)
    clip_count = min(max_count or len(clips), len(clips))
    return [clips[index * len(clips) // clip_count] for index in range(clip_count)]


def build_config(engine: str, module_toml: str) -> str:
    header = f"[modules.{engine}]\n"
    return CONFIGS[engine].replace(header, f"{header}{module_toml}\n")


def build_settings_name(arguments: argparse.Namespace) -> str:
    """Return a file name that differs for each engine, model and `--module-toml`."""
    parts = [Path(arguments.model).name]
    if arguments.engine != "whisper":
        parts = [arguments.engine, *(parts if arguments.model != _DEFAULT_WHISPER_MODEL else ())]
    if toml := arguments.module_toml:
        parts += ["-".join(re.findall(r"[\w.]+", toml))[:40], hashlib.sha256(toml.encode()).hexdigest()[:6]]
    return "-".join(parts)


@contextmanager
def start_worker(arguments: argparse.Namespace, top_level_toml: str = "") -> Iterator[Worker]:
    toml = build_config(arguments.engine, arguments.module_toml).replace(
        _DEFAULT_WHISPER_MODEL, arguments.model
    )
    with (
        tempfile.TemporaryDirectory() as directory,
        Worker(directory, f"limits.max_load = 100\n{top_level_toml}\n{toml}", args=["--cpu"]) as worker,
    ):
        yield worker
