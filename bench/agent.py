"""A voice agent's latency against Pipecat's pipeline, and the conversations that it holds at once.

Both get the callers' turns in real time, and the same scripted language model, which answers at once.
"""

import asyncio
import base64
import json
import subprocess
import time
from collections import defaultdict
from collections.abc import AsyncIterator, Iterator
from contextlib import AsyncExitStack, asynccontextmanager
from pathlib import Path

import numpy as np
from huggingface_hub import hf_hub_download
from websockets.asyncio.client import ClientConnection, connect
from websockets.exceptions import InvalidStatus

from bench.accuracy.peer import fetch_converted_checkpoint
from bench.accuracy.sets import MODEL_SAMPLE_RATE
from bench.accuracy.turn_ends import SpokenTurn, load_call_turns
from bench.harness import BenchmarkContext, BenchmarkSkipped, Measurement, log_progress
from gateway.audio.pcm import encode_s16
from gateway.bundled import CONFIGS_DIRECTORY
from gateway.streams import SAMPLE_RATE
from testing.fake_chat import FakeChatServer
from testing.worker import Worker

_PEER_NAME = "Pipecat"
_INTEROP_PYTHON = Path(".interop/bin/python")
_VOICE_FILE = "en/en_US/ljspeech/medium/en_US-ljspeech-medium.onnx"
_WHISPER_EDITS = {'"Parakeet"': '"Whisper"', "nvidia/parakeet-tdt-0.6b-v3": "openai/whisper-base"}
_CHUNK_BYTES, _CHUNK_SECONDS = 640, 0.02
_TIMEOUT_SECONDS = 10  # which is also the latency of a turn that gets no reply
_MAX_ADDED_SECONDS = np.array([0.5, 1.0])  # to one conversation's median and p95, for a count to be held

type TurnTimes = dict[str, list[float]]  # "turn_end" and "audio" -> seconds from the end of speech


class _Caller:
    def __init__(self, socket: ClientConnection) -> None:
        self._socket = socket
        self._events: list[tuple[float, dict]] = []

    async def read_events(self) -> None:
        async for message in self._socket:
            self._events.append((time.monotonic(), json.loads(message)))

    async def play_turn(self, turn: SpokenTurn, *, listens: bool) -> TurnTimes:
        """With `listens`, send silence for as long as the reply takes to play."""
        self._events.clear()
        pcm, start_time, index = encode_s16(turn.pcm), time.monotonic(), 0
        end_time = start_time + turn.speech_end
        stop_time, reply = end_time + _TIMEOUT_SECONDS, None
        while time.monotonic() < stop_time:
            await asyncio.sleep(start_time + (index + 1) * _CHUNK_SECONDS - time.monotonic())
            chunk = pcm[index * _CHUNK_BYTES : (index + 1) * _CHUNK_BYTES].ljust(_CHUNK_BYTES, b"\0")
            await self._send("input_audio_buffer.append", audio=base64.b64encode(chunk).decode())
            index += 1
            if not reply and (reply := self._find_reply(end_time)):
                seconds = sum(len(event["delta"]) for _, event in reply) * 3 / 4 / 2 / SAMPLE_RATE
                stop_time = reply[0][0] + seconds if listens else 0
        if reply and not listens:
            await self._send("conversation.item.truncate", item_id=reply[0][1]["item_id"], audio_end_ms=10**6)
        types = {"turn_end": "input_audio_buffer.committed", "audio": "response.output_audio.delta"}
        return {
            name: [when - end_time for when, event in self._events if event["type"] == event_type]
            for name, event_type in types.items()
        }

    def _find_reply(self, end_time: float) -> list[tuple[float, dict]] | None:
        """Return the audio events of a finished response to an end of turn after `end_time`."""
        events = [(when, event) for when, event in self._events if when > end_time]
        types = [event["type"] for _, event in events]
        if "input_audio_buffer.committed" not in types or types[-1] != "response.done":
            return None
        events = events[types.index("input_audio_buffer.committed") :]
        return [(when, event) for when, event in events if event["type"] == "response.output_audio.delta"]

    async def _send(self, event_type: str, **fields: object) -> None:
        await self._socket.send(json.dumps({"type": event_type, **fields}))

    async def set_input_rate(self) -> None:
        await self._send(
            "session.update", session={"audio": {"input": {"format": {"rate": MODEL_SAMPLE_RATE}}}}
        )


@asynccontextmanager
async def _open_caller(worker: Worker) -> AsyncIterator[_Caller]:
    async with connect(worker.get_websocket_url("/v1/realtime", model="agent")) as socket:
        caller = _Caller(socket)
        reader = asyncio.create_task(caller.read_events())
        await caller.set_input_rate()
        yield caller
        reader.cancel()


def _get_latency(times: TurnTimes) -> float:
    turn_end = next((time for time in times["turn_end"] if time > 0), _TIMEOUT_SECONDS)
    return next((time for time in times["audio"] if time >= turn_end), _TIMEOUT_SECONDS)


def _summarize_turns(results: list[TurnTimes]) -> dict:
    """The percentiles cover the turns that got a reply."""
    latencies = [latency for times in results if (latency := _get_latency(times)) < _TIMEOUT_SECONDS]
    median, p95 = np.percentile(latencies or [_TIMEOUT_SECONDS], [50, 95]).round(3).tolist()
    return {
        "median": median,
        "p95": p95,
        "false_ends": sum(time <= 0 for times in results for time in times["turn_end"]),
        "unanswered": len(results) - len(latencies),
        "turns": len(results),
    }


def _load_turns(context: BenchmarkContext) -> list[SpokenTurn]:
    if context.corpus is None:
        raise BenchmarkSkipped("needs --corpus")
    return load_call_turns(context.corpus, "test", ("caller",))[: context.turn_count]


def _create_worker(
    context: BenchmarkContext, chat: FakeChatServer, name: str, edits: dict[str, str]
) -> Worker:
    """`edits` are replacements in the bundled config."""
    toml = (CONFIGS_DIRECTORY / "agent.toml").read_text()
    for old, new in {"http://127.0.0.1:11434/v1": chat.url, **edits}.items():
        toml = toml.replace(old, new)
    return Worker(context.directory / name, toml, args=["--cpu"])


def _start_peer(chat: FakeChatServer) -> subprocess.Popen:
    voice_path, _ = (
        hf_hub_download("rhasspy/piper-voices", _VOICE_FILE + suffix) for suffix in ("", ".json")
    )
    script = Path(__file__).parent / "peers/pipecat_pipeline.py"
    command = [
        _INTEROP_PYTHON,
        "-P",
        script,
        chat.url,
        fetch_converted_checkpoint("openai/whisper-base"),
        voice_path,
    ]
    return subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True, bufsize=1)


async def _run_interleaved(context: BenchmarkContext, turns: list[SpokenTurn]) -> dict[str, list[TurnTimes]]:
    results, pcm_path = defaultdict(list), context.directory / "turn.pcm"
    (turn_model,) = _INTEROP_PYTHON.parents[1].glob("lib/*/site-packages/pipecat/**/smart-turn-v3*.onnx")
    variants = {
        "Parakeet": {},
        "Parakeet and Smart Turn": {
            "# turn_model = ": f"turn_model = {json.dumps(str(turn_model.resolve()))} # "
        },
        "Whisper base": _WHISPER_EDITS,
    }
    async with AsyncExitStack() as stack:
        chat, callers = stack.enter_context(FakeChatServer()), {}
        for name, edits in variants.items():
            worker = stack.enter_context(_create_worker(context, chat, name, edits))
            callers[name] = await stack.enter_async_context(_open_caller(worker))
        peer = stack.enter_context(_start_peer(chat))
        for turn in [turns[0], *turns]:
            pcm_path.write_bytes(encode_s16(turn.pcm))
            peer.stdin.write(json.dumps([str(pcm_path), turn.speech_end]) + "\n")
            results[_PEER_NAME].append(json.loads(await asyncio.to_thread(peer.stdout.readline)))
            for name, caller in callers.items():
                results[name].append(await caller.play_turn(turn, listens=False))
            log_progress(", ".join(f"{_get_latency(times[-1]):.2f} s" for times in results.values()))
    return {name: times[1:] for name, times in results.items()}  # the first is a warm-up


def measure_agent_latency(context: BenchmarkContext) -> Iterator[Measurement]:
    if not _INTEROP_PYTHON.exists():
        raise BenchmarkSkipped("needs the environment of `make interop`")
    summaries = {
        name: _summarize_turns(times)
        for name, times in asyncio.run(_run_interleaved(context, _load_turns(context))).items()
    }
    log_progress(json.dumps(summaries))
    peer = summaries.pop(_PEER_NAME)
    for name, ours in summaries.items():
        for statistic in ("median", "p95"):
            path, details = (
                f"Agent on {name}, end of speech to audio, {statistic}",
                {"ours": ours, "peer": peer},
            )
            yield Measurement(
                path,
                "s",
                ours[statistic],
                peer[statistic],
                _PEER_NAME,
                lower_is_better=True,
                target=2,
                details=details,
            )


async def _run_conversations(worker: Worker, turns: list[SpokenTurn], count: int, seconds: float) -> dict:
    results, stop_time = [], time.monotonic() + seconds

    async def run_caller(index: int) -> None:
        async with _open_caller(worker) as caller:
            await asyncio.sleep(5 * index / count)
            for turn in np.roll(np.array(turns), index * len(turns) // count):
                if time.monotonic() < stop_time:
                    results.append(await caller.play_turn(turn, listens=True))

    try:
        async with asyncio.TaskGroup() as tasks:
            for index in range(count):
                tasks.create_task(run_caller(index))
    except* InvalidStatus:
        results.clear()
    return _summarize_turns(results)


def measure_agent_conversations(context: BenchmarkContext) -> Iterator[Measurement]:
    """A count is held if all are admitted and answered, nearly as soon as one conversation is."""
    turns, trials = _load_turns(context), {}
    with FakeChatServer() as chat, _create_worker(context, chat, "agent", {}) as worker:
        held_count, failed_count = 0, context.max_streams + 1
        while failed_count - held_count > max(held_count // 5, 1):
            count = min(max(2 * held_count, 1), (held_count + failed_count) // 2)
            trials[count] = trial = asyncio.run(_run_conversations(worker, turns, count, context.seconds))
            log_progress(f"{count} conversations: {trial}")
            added_seconds = np.array([trial[name] - trials[1][name] for name in ("median", "p95")])
            is_held = (
                trial["turns"]
                and trial["unanswered"] <= 0.05 * trial["turns"]
                and all(added_seconds <= _MAX_ADDED_SECONDS)
            )
            held_count, failed_count = (count, failed_count) if is_held else (held_count, count)
    yield Measurement("Agent, conversations held", "conversations", held_count, details={"trials": trials})
