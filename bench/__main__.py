"""Runs the gateway and its peers side by side, and writes results.json and chart.png."""

import argparse
import json
import os
import pkgutil
import sys
import tempfile
import time
import traceback
from dataclasses import asdict
from pathlib import Path

from bench.chart import draw_chart
from bench.harness import BenchmarkContext, BenchmarkSkipped, Measurement, log_progress
from gateway.utils.system import raise_open_file_limit

# Benchmark NAME is the function `measure_NAME` of its module. Modules are imported on demand, so that torch's
# threads do not affect the benchmarks before it.
BENCHMARKS = {
    "footprint": ["idle", "upload_memory"],
    "tts": ["hibari", "hibari_live", "kokoro", "piper"],
    "whisper": ["whisper_uploads", "whisper_long_file", "whisper_latency", "whisper_live"],
    "parakeet": [
        "parakeet_uploads",
        "parakeet_long_file",
        "parakeet_latency",
        "parakeet_partials",
        "parakeet_live",
    ],
    "agent": ["agent_latency", "agent_conversations"],
    "rooms": ["rooms_flood", "room_latency", "rooms_held", "overload", "listeners_held"],
    "kyutai": ["script_streams", "stt_frames", "stt_batch_size", "stt_live"],
    "routes": ["routes"],
    "protocols": ["transcription_protocols", "speech_protocols", "metadata_routes"],
    "commands": ["startup", "commands"],
    "mixed_load": ["mixed_load", "short_upload"],
    "in_process": ["mimi", "generation", "overhead"],
}


def main() -> None:
    entry_points = {
        name: f"bench.{module}:measure_{name}" for module, names in BENCHMARKS.items() for name in names
    }
    parser = argparse.ArgumentParser(prog="python -m bench", description=__doc__)
    parser.add_argument(
        "names", nargs="*", choices=entry_points, metavar="NAME", help=", ".join(entry_points)
    )
    parser.add_argument(
        "--corpus", type=Path, help="a directory with manifest.tsv (file, language, transcript)"
    )
    parser.add_argument(
        "--moshi-server", default=os.environ.get("MOSHI_SERVER"), help="the path of its binary"
    )
    parser.add_argument("--seconds", type=float, default=60, help="the duration of a live-stream trial")
    parser.add_argument(
        "--audio-seconds",
        type=float,
        default=1800,
        help="the duration of the long file, and the limit for the short clips",
    )
    parser.add_argument(
        "--peer-audio-seconds",
        type=float,
        default=300,
        help="the prefix on which Parakeet's upload peers are timed",
    )
    parser.add_argument("--turns", type=int, default=60, help="the number of turns in a latency benchmark")
    parser.add_argument(
        "--max-streams", type=int, default=64, help="the limit of the search for a recognizer's live capacity"
    )
    parser.add_argument(
        "--kokoro-voices", type=Path, help="a directory with af_heart.bin; default: the hub's"
    )
    parser.add_argument("--out", type=Path, default=Path("bench/results"))
    arguments = parser.parse_args()
    raise_open_file_limit()
    arguments.out.mkdir(parents=True, exist_ok=True)
    # Keep the earlier results of benchmarks that are not in this run.
    results_path = arguments.out / "results.json"
    results = json.loads(results_path.read_text()) if results_path.exists() else {}
    failed_names = []
    with tempfile.TemporaryDirectory() as directory:
        peer_env = {"PYTHONPATH": os.environ.get("MOSHI_SERVER_PYTHONPATH", "")}  # NumPy, for its scripts
        context = BenchmarkContext(
            Path(directory),
            arguments.seconds,
            arguments.corpus,
            arguments.moshi_server,
            peer_env,
            arguments.audio_seconds,
            arguments.peer_audio_seconds,
            arguments.turns,
            arguments.max_streams,
            arguments.kokoro_voices,
        )
        for name in arguments.names or entry_points:
            measurements, start_time = [], time.perf_counter()
            try:
                for measurement in pkgutil.resolve_name(entry_points[name])(context):
                    print(measurement.format_line(), flush=True)
                    measurements.append(asdict(measurement))
            except BenchmarkSkipped as reason:
                print(f"{name}: skipped: {reason}")
            except Exception:  # a whole run takes hours, so the others still run
                traceback.print_exc()
                failed_names.append(name)
            else:
                results[name] = measurements
                results_path.write_text(json.dumps(results, indent=1))
            log_progress(f"{name} took {time.perf_counter() - start_time:.0f} s")
    draw_chart(
        [Measurement(**measurement) for name in entry_points for measurement in results.get(name, [])],
        arguments.out / "chart.png",
    )
    sys.exit(f"failed: {', '.join(failed_names)}" if failed_names else 0)


if __name__ == "__main__":
    main()
