"""Scores each voice by the word error rate of Parakeet on its speech, beside the voice's own library.

This measures intelligibility, and not naturalness. Exits with 1 if the gateway is worse than a library.
"""

import argparse
import json
import sys
import tempfile
import tomllib
from collections.abc import Callable
from functools import partial
from pathlib import Path

import numpy as np

from bench.accuracy.report import format_cells, sum_counts
from bench.harness import BenchmarkSkipped
from bench.peers.tts import (
    Synthesizer,
    build_kokoro_config,
    find_kokoro_voice,
    load_hibari,
    load_kokoro,
    load_piper,
)
from gateway.engines.remote.wav import encode_wav
from gateway.evaluation import Clip, ClipScore, score_clip
from testing.worker import PARAKEET_CONFIG, Worker

_TEXTS = tomllib.loads(Path(__file__).with_name("round_trip.toml").read_text("utf-8"))
_KOKORO_VOICES = {
    "af_heart": "en-us",
    "am_michael": "en-us",
    "bf_emma": "en-gb",
    "ef_dora": "es",
    "ff_siwis": "fr-fr",
}
_HARD_TEXT_VOICES = (
    "heart",
    "ljspeech",
    "af_heart",
)  # one of each engine
_TOLERANCE_WORDS = 3
_CONFIG = f"""limits.max_load = 100
{PARAKEET_CONFIG}
[modules.hibari]
type = "Hibari"
path = "/api/hibari"
[modules.piper]
type = "Piper"
path = "/api/piper"
voices.ljspeech = "en_US-ljspeech-medium"
"""


def _synthesize_with_gateway(worker: Worker, voice: str, text: str) -> bytes:
    body = {"input": text, "voice": voice, "response_format": "wav", "stream": False}
    return worker.http.post("/v1/audio/speech", json=body).raise_for_status().content


def _synthesize_with_peer(peer: Synthesizer, text: str) -> bytes:
    chunks = list(peer(text))
    return encode_wav(np.concatenate([chunk.pcm for chunk in chunks]), chunks[0].sample_rate)


def _score_texts(
    worker: Worker, synthesize: Callable[[str], bytes], texts: list[str | list[str]], language: str
) -> list[ClipScore]:
    """A text is a string, or a pair of the written text and its reference."""
    scores = []
    for entry in texts:
        text, reference = (entry, entry) if isinstance(entry, str) else entry
        response = worker.http.post(
            "/v1/audio/transcriptions", files={"file": synthesize(text)}, data={"language": language}
        )
        scores.append(
            score_clip(Clip(Path(), reference, language), response.raise_for_status().json()["text"])
        )
    return scores


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m bench.accuracy.round_trip", description=__doc__)
    parser.add_argument("--kokoro-voices", type=Path, help="a directory of NAME.bin; default: the hub's")
    parser.add_argument("--voices", nargs="+", help="default: all")
    parser.add_argument("--output-directory", type=Path, default=Path("bench/results/accuracy"))
    arguments = parser.parse_args()
    voices, config = {"heart": ("en", load_hibari), "ljspeech": ("en", load_piper)}, _CONFIG
    try:
        find_kokoro_voice(arguments.kokoro_voices, "af_heart")
        config += f'[modules.kokoro]\npath = "/api/kokoro"\n{build_kokoro_config(arguments.kokoro_voices)}'
        for name, tag in _KOKORO_VOICES.items():
            voices[name] = tag[:2], partial(load_kokoro, arguments.kokoro_voices, name, tag)
    except BenchmarkSkipped as reason:
        print(f"Kokoro: skipped: {reason}")
    print("Round-trip WER in %, which measures intelligibility and not naturalness.")
    print(format_cells("voice", "set", "words", "gateway", "library"))
    report, is_worse = {}, False
    with tempfile.TemporaryDirectory() as directory, Worker(directory, config, args=["--cpu"]) as worker:
        for voice in arguments.voices or voices:
            language, load_peer = voices[voice]
            synthesizers = (
                partial(_synthesize_with_gateway, worker, voice),
                partial(_synthesize_with_peer, load_peer()),
            )
            for name in ("prose", "hard") if voice in _HARD_TEXT_VOICES else ("prose",):
                texts = _TEXTS[language][name]
                sides = [_score_texts(worker, synthesize, texts, language) for synthesize in synthesizers]
                ours, peer = map(sum_counts, sides)
                is_worse |= ours.error_count > peer.error_count + _TOLERANCE_WORDS
                rates = (f"{100 * counts.error_rate:.1f}" for counts in (ours, peer))
                print(format_cells(voice, name, ours.reference_length, *rates), flush=True)
                report[f"{voice}, {name}"] = [
                    {
                        "reference": score.clip.transcript,
                        "gateway": score.hypothesis,
                        "library": other.hypothesis,
                        "errors": score.counts.error_count,
                    }
                    for score, other in zip(*sides, strict=True)
                ]
    arguments.output_directory.mkdir(parents=True, exist_ok=True)
    (arguments.output_directory / "round-trip.json").write_text(json.dumps(report, indent=2))
    sys.exit(is_worse)


if __name__ == "__main__":
    main()
