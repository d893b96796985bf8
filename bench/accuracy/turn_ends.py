"""False ends of turn, and the silence before each true end, for each kind of turn detection."""

import argparse
import base64
import json
import tempfile
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from websockets.sync.client import connect

from bench.accuracy.sets import MODEL_SAMPLE_RATE, SPLITS, Split, read_audio, read_call_rows
from bench.accuracy.settings import build_config
from gateway.audio.pcm import encode_s16
from gateway.audio.vad import WINDOW_SECONDS, SileroVad
from gateway.streams import Pcm
from testing.worker import Worker

_MAX_PAUSE_SECONDS = 3.0  # inside one turn
_PADDING_SECONDS, _SPEECH_PROBABILITY = 0.3, 0.35
_DIGIT_COUNT, _DIGIT_GAP_SECONDS, _NUMBERS_PER_SPEAKER = 7, 0.8, 3
_TRAILING_SECONDS = 3


@dataclass(frozen=True)
class SpokenTurn:
    pcm: Pcm  # at MODEL_SAMPLE_RATE
    speech_end: float  # by the VAD


def _create_turn(pcm: Pcm) -> SpokenTurn | None:
    probabilities = np.array(SileroVad(MODEL_SAMPLE_RATE).compute_speech_probabilities(pcm))
    indices = np.flatnonzero(probabilities >= _SPEECH_PROBABILITY)
    return SpokenTurn(pcm, float(indices[-1] + 1) * WINDOW_SECONDS) if len(indices) >= 3 else None


def load_call_turns(corpus: Path, split: Split, roles: tuple[str, ...]) -> list[SpokenTurn]:
    """A turn is all that one side says until the other speaks, with its real pauses."""
    rows = list(read_call_rows(corpus))
    calls = sorted({call for call, _, _ in rows})[SPLITS.index(split) :: 2]
    spans: list[list] = []
    for call, role, turn in rows:
        if spans and spans[-1][:2] == [call, role] and turn.start - spans[-1][3] < _MAX_PAUSE_SECONDS:
            spans[-1][3] = turn.end
        elif call in calls:
            spans.append([call, role, turn.start, turn.end])
    turns = []
    for call, role, start, end in spans:
        if role in roles:
            bounds = (
                max(round(time * MODEL_SAMPLE_RATE), 0)
                for time in (start - _PADDING_SECONDS, end + _PADDING_SECONDS)
            )
            turns.append(_create_turn(read_audio(corpus / f"calls/{call}-{role}.flac")[slice(*bounds)]))
    return list(filter(None, turns))


def load_dictated_numbers(corpus: Path, split: Split) -> list[SpokenTurn]:
    paths, generator = sorted((corpus / "digits").glob("*.wav")), np.random.default_rng(0)
    gap, turns = np.zeros(round(_DIGIT_GAP_SECONDS * MODEL_SAMPLE_RATE), np.float32), []
    for speaker in sorted({path.stem.split("_")[1] for path in paths})[SPLITS.index(split) :: 2]:
        digits = [read_audio(path) for path in paths if f"_{speaker}_" in path.stem]
        for _ in range(_NUMBERS_PER_SPEAKER):
            indices = generator.choice(len(digits), _DIGIT_COUNT, replace=False)
            turns.append(
                _create_turn(
                    np.concatenate([gap, *(part for index in indices for part in (digits[index], gap))])
                )
            )
    return list(filter(None, turns))


def _find_end_times(worker: Worker, detection: dict, turn: SpokenTurn) -> list[float]:
    """The audio is one message, so the result is in audio time, on any machine."""
    audio = encode_s16(np.pad(turn.pcm, (0, _TRAILING_SECONDS * MODEL_SAMPLE_RATE)))
    settings = {"format": {"rate": MODEL_SAMPLE_RATE}, "turn_detection": detection}
    update = json.dumps({"type": "session.update", "session": {"audio": {"input": settings}}})
    with connect(worker.get_websocket_url("/v1/realtime", intent="transcription")) as socket:
        for message in (
            update,
            json.dumps({"type": "input_audio_buffer.append", "audio": base64.b64encode(audio).decode()}),
            update,
        ):
            socket.send(message)
        end_times, update_count = [], 0
        while update_count < 2:
            event = json.loads(socket.recv())
            update_count += event["type"] == "session.updated"
            if event["type"] == "input_audio_buffer.speech_stopped":
                end_times.append(event["audio_end_ms"] / 1000)
        return end_times


def _format_row(worker: Worker, name: str, detection: dict, sets: list[list[SpokenTurn]]) -> str:
    cells = [name]
    for turns in sets:
        results = [
            [time - turn.speech_end for time in _find_end_times(worker, detection, turn)] for turn in turns
        ]
        delays = [times[-1] for times in results if times and times[-1] > 0]
        cells += [
            str(sum(time <= 0 for times in results for time in times)),
            "{:.2f}, {:.2f}".format(*np.percentile(delays, [50, 95])),
        ]
    return f"| {' | '.join(cells)} |"


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m bench.accuracy.turn_ends", description=__doc__)
    parser.add_argument("corpus", type=Path)
    parser.add_argument("--split", choices=SPLITS, default="test")
    parser.add_argument("--turn-model", type=Path, help="Smart Turn's ONNX file, which adds a row")
    arguments = parser.parse_args()
    sets = [
        load_call_turns(arguments.corpus, arguments.split, ("caller", "agent")),
        load_dictated_numbers(arguments.corpus, arguments.split),
    ]
    print(f"{len(sets[0])} turns of calls, then {len(sets[1])} numbers: false ends | silence at p50, p95")
    semantic = {"type": "semantic_vad"}
    timeouts = {f"`server_vad`, {ms} ms": {"silence_duration_ms": ms} for ms in (500, 800, 1200)}
    runs = {"": timeouts | {"`semantic_vad`": semantic}}
    if arguments.turn_model:
        runs[f"turn_model = {json.dumps(str(arguments.turn_model.resolve()))}"] = {
            "`semantic_vad` with `turn_model`": semantic
        }
    for module_toml, detections in runs.items():
        toml = "limits.max_load = 100\n" + build_config("parakeet", f'language = "en"\n{module_toml}')
        with tempfile.TemporaryDirectory() as directory, Worker(directory, toml, args=["--cpu"]) as worker:
            for name, detection in detections.items():
                print(_format_row(worker, name, detection, sets), flush=True)


if __name__ == "__main__":
    main()
