"""Scores the gateway's Whisper or Parakeet against faster-whisper, on every set of a corpus.

Also reports how well word confidence predicts errors in the uploads.
Exits with status 1 if the gateway is worse on any set.
"""

import argparse
import asyncio
import sys
from concurrent.futures import ThreadPoolExecutor
from itertools import product
from pathlib import Path

from bench.accuracy.confidence import format_confidence_report
from bench.accuracy.gateway_scores import score_gateway
from bench.accuracy.peer import Peer, fetch_converted_checkpoint
from bench.accuracy.report import HEADER, Comparison
from bench.accuracy.settings import (
    add_common_arguments,
    build_settings_name,
    sample_clips,
    start_worker,
    write_selected_sets,
)
from bench.harness import CORE_COUNT
from gateway.evaluation import (
    Clip,
    ClipScore,
    score_clip,
    summarize_results,
)
from gateway.evaluation.report import format_json


def _parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="python -m bench.accuracy", description=__doc__)
    add_common_arguments(parser)
    parser.add_argument("--sets", nargs="+", metavar="NAME", help="default: all")
    modes = ("upload", "live", "realtime")
    parser.add_argument("--modes", nargs="+", choices=modes, default=modes[:2], help="realtime is paced live")
    parser.add_argument("--language", nargs="+", choices=("given", "detected"), default=("given", "detected"))
    parser.add_argument("--max-clips", type=int, help="score an evenly spaced sample of each set")
    return parser.parse_args()


def _score_peer(peer: Peer, clips: list[Clip], detects_language: bool) -> list[ClipScore]:
    def score_peer_clip(clip: Clip) -> ClipScore:
        return score_clip(clip, *peer.transcribe(clip.path, None if detects_language else clip.language))

    with ThreadPoolExecutor(CORE_COUNT) as pool:
        return list(pool.map(score_peer_clip, clips))


def main() -> None:
    arguments = _parse_arguments()
    output_directory, model_name = arguments.output_directory, Path(arguments.model).name
    directories = write_selected_sets(arguments)
    checkpoint = fetch_converted_checkpoint(arguments.model)
    peer = Peer(checkpoint, output_directory / "peer" / model_name, CORE_COUNT)
    settings_name = build_settings_name(arguments)
    report_name = settings_name + (f"-{arguments.max_clips}-clips" if arguments.max_clips else "")
    uploads: dict[str, dict[str, list[ClipScore]]] = {language: {} for language in arguments.language}
    failure_count = 0
    print(f"{settings_name} against faster-whisper's {model_name}, {arguments.split} split.")
    print(f"Error rates in %; counts are gateway/peer.\n{HEADER}")
    with start_worker(arguments) as worker:
        for name in directories:
            clips = sample_clips(directories[name], arguments.max_clips)
            peer_scores = {
                language: _score_peer(peer, clips, language == "detected")
                for language in sorted(arguments.language)  # detection first: it also fills the other's cache
            }
            for mode, language in product(arguments.modes, arguments.language):
                detects_language = language == "detected"
                scores = asyncio.run(score_gateway(worker, clips, mode, detects_language))
                comparison = Comparison(name, mode, detects_language, scores, peer_scores[language])
                failure_count += not comparison.is_passing
                print(comparison.format_row(), flush=True)
                report_path = directories[name] / f"{report_name}-{mode}-{language}.json"
                report_path.write_text(format_json(summarize_results(scores), scores), encoding="utf-8")
                if mode == "upload":
                    uploads[language][name] = scores
    for language, scores_by_set in uploads.items():
        if scores_by_set:
            print(f"\nWord confidence in uploads, language {language}.")
            print(format_confidence_report(scores_by_set))
    sys.exit(failure_count > 0)


if __name__ == "__main__":
    main()
