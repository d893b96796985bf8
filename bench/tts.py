"""The TTS engines through the gateway, against their libraries and piper-tts called in this process."""

import asyncio
import itertools
import time
from collections.abc import AsyncIterator, Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from functools import partial

import uvloop
from websockets.asyncio.client import connect as connect_async
from websockets.exceptions import WebSocketException
from websockets.sync.client import connect

from bench.harness import (
    CORE_COUNT,
    BenchmarkContext,
    Measurement,
    log_progress,
    measure_interleaved,
    measure_max_streams,
)
from bench.peers.tts import Synthesizer, build_kokoro_config, load_hibari, load_kokoro, load_piper
from bench.playback import MAX_GAP_SECONDS, receive_speech
from gateway.cli.loadgen.trial import TrialResult
from gateway.streams import SAMPLE_RATE
from testing.kyutai import TTS_PATH
from testing.worker import Worker

_HEADER = f'authorized_ids = ["$GATEWAY_API_KEY"]\n[modules.tts]\npath = "{TTS_PATH}"\n'
PIPER_CONFIG = _HEADER + 'type = "Piper"\nvoices.ljspeech = "en_US-ljspeech-medium"\n'
HIBARI_CONFIG = _HEADER + 'type = "Hibari"\n'
SENTENCES = {
    "short": "Sure, I can help with that.",
    "medium": "Your parcel left our warehouse this morning and should reach you before noon on Thursday.",
    "long": "If the light on the front of the router is still blinking after two minutes, unplug it, wait "
    "until every light has gone out, plug it back in, and tell me which colour you see first.",
}
_PARAGRAPH = " ".join(SENTENCES.values())
_MAX_FIRST_AUDIO_SECONDS = 1.0  # of a live stream
_INITIAL_LIVE_STREAMS, _MAX_LIVE_STREAMS = 8, 256


def _time_gateway_first_audio(server: Worker, text: str) -> float:
    with connect(server.get_websocket_url(TTS_PATH, format="Pcm"), max_queue=None) as socket:
        start_time = time.perf_counter()
        socket.send(text)
        socket.send(b"\0")
        socket.recv()
        elapsed = time.perf_counter() - start_time
        list(socket)
    return 1000 * elapsed


def _time_peer_first_audio(synthesize: Synthesizer, text: str) -> float:
    start_time = time.perf_counter()
    next(synthesize(text))
    elapsed = time.perf_counter() - start_time
    time.sleep(0.2)  # until its threads stop spin-waiting
    return 1000 * elapsed


def _compare_first_audio(
    label: str, server: Worker, peer: Synthesizer, peer_name: str, target: float, round_count: int
) -> Iterator[Measurement]:
    for name, text in SENTENCES.items():
        medians = measure_interleaved(
            round_count,
            ours=lambda _, text=text: _time_gateway_first_audio(server, text),
            peer=lambda _, text=text: _time_peer_first_audio(peer, text),
        )
        path = f"{label}, first audio, {name} sentence"
        yield Measurement(path, "ms", *medians.values(), peer_name, lower_is_better=True, target=target)


def _compare_throughput(
    label: str,
    server: Worker,
    peer: Synthesizer,
    peer_name: str,
    target: float,
    *,
    client_count: int,
    request_count: int,
    peer_thread_count: int | None = None,
) -> Measurement:
    """Both sides are credited with the seconds of their own audio."""

    def synthesize_with_gateway(text: str) -> float:
        return (
            len(server.http.post(TTS_PATH, json={"text": text}).raise_for_status().content) / 2 / SAMPLE_RATE
        )

    def measure_rate(synthesize: Callable[[str], float], thread_count: int, _: int) -> float:
        start_time = time.perf_counter()
        with ThreadPoolExecutor(thread_count) as pool:
            audio_seconds = sum(pool.map(synthesize, [_PARAGRAPH] * request_count))
        elapsed = time.perf_counter() - start_time
        time.sleep(0.2)
        return audio_seconds / elapsed

    medians = measure_interleaved(
        3,
        ours=partial(measure_rate, synthesize_with_gateway, client_count),
        peer=partial(
            measure_rate,
            lambda text: sum(chunk.seconds for chunk in peer(text)),
            peer_thread_count or client_count,
        ),
    )
    path = f"{label}, throughput, {client_count} at once"
    return Measurement(path, "x real time", *medians.values(), peer_name, target=target)


def measure_hibari(context: BenchmarkContext) -> Iterator[Measurement]:
    piper, library = load_piper(), load_hibari()
    with context.create_gateway(HIBARI_CONFIG) as server:
        yield from _compare_first_audio("Hibari", server, piper, "piper-tts", 5, round_count=9)
        compare = partial(_compare_throughput, "Hibari", server)
        yield compare(piper, "piper-tts", 4, client_count=1, request_count=8)
        yield compare(piper, "piper-tts", 4, client_count=8, request_count=16)
        yield compare(
            library, "hibari-tts", 1, client_count=8, request_count=64, peer_thread_count=CORE_COUNT
        )


def measure_kokoro(context: BenchmarkContext) -> Iterator[Measurement]:
    peer = load_kokoro(context.kokoro_voices, "af_heart")
    with context.create_gateway(_HEADER + build_kokoro_config(context.kokoro_voices)) as server:
        yield from _compare_first_audio("Kokoro", server, peer, "kokoro-onnx", 3, round_count=5)
        for count in (1, CORE_COUNT):
            yield _compare_throughput(
                "Kokoro", server, peer, "kokoro-onnx", 1.5, client_count=count, request_count=count
            )


def measure_piper(context: BenchmarkContext) -> Iterator[Measurement]:
    peer = load_piper()
    with context.create_gateway(PIPER_CONFIG) as server:
        yield from _compare_first_audio("Piper", server, peer, "piper-tts", 3, round_count=9)
        for count in (1, 4):
            yield _compare_throughput(
                "Piper", server, peer, "piper-tts", 1, client_count=count, request_count=4
            )


type SentencePlayer = Callable[[str], AsyncIterator[float]]  # yields the seconds of each chunk of audio


async def _play_stream(play_sentence: SentencePlayer, index: int, delay: float, seconds: float) -> bool:
    """Request each sentence when the previous one has played. Return True if no audio was late."""
    await asyncio.sleep(delay)
    end_time = time.perf_counter() + seconds
    for text in itertools.islice(itertools.cycle(SENTENCES.values()), index % len(SENTENCES), None):
        if time.perf_counter() > end_time:
            break
        playback = await receive_speech(play_sentence(text))
        if (
            playback.first_audio_seconds > _MAX_FIRST_AUDIO_SECONDS
            or playback.max_gap_seconds > MAX_GAP_SECONDS
        ):
            return False
        await playback.wait_until_played()
    return True


async def _run_live_trial(play_sentence: SentencePlayer, count: int, seconds: float) -> TrialResult:
    # The streams start during the mean duration of a sentence.
    streams = (_play_stream(play_sentence, index, 6 * index / count, seconds) for index in range(count))
    results = await asyncio.gather(*streams, return_exceptions=True)
    for result in results:
        if isinstance(result, Exception) and not isinstance(result, WebSocketException):
            raise result
    failure = None if all(result is True for result in results) else "a stream was late or rejected"
    log_progress(f"{count} streams: {failure or 'passed'}")
    return TrialResult(count, seconds, failure, {}, None, 0.0)


def _count_live_streams(play_sentence: SentencePlayer, seconds: float) -> int:
    def run_attempt(count: int, duration: float) -> dict:
        return {"result": uvloop.run(_run_live_trial(play_sentence, count, duration))}

    return measure_max_streams(run_attempt, seconds, _INITIAL_LIVE_STREAMS, _MAX_LIVE_STREAMS)[0]


def measure_hibari_live(context: BenchmarkContext) -> Iterator[Measurement]:
    piper = load_piper()

    async def play_with_peer(text: str) -> AsyncIterator[float]:
        yield await asyncio.get_running_loop().run_in_executor(
            pool, lambda: sum(chunk.seconds for chunk in piper(text))
        )

    async def play_with_gateway(text: str) -> AsyncIterator[float]:
        async with connect_async(
            server.get_websocket_url(TTS_PATH, format="Pcm"), compression=None
        ) as socket:
            await socket.send(text)
            await socket.send(b"\0")
            async for data in socket:
                yield len(data) / 4 / SAMPLE_RATE

    with context.create_gateway(HIBARI_CONFIG) as server:
        ours = _count_live_streams(play_with_gateway, context.seconds)
    with ThreadPoolExecutor(1) as pool:  # one sentence at a time uses every core
        peer = _count_live_streams(play_with_peer, context.seconds)
    yield Measurement("Hibari, live streams sustained", "streams", ours, peer, "piper-tts", target=4)
