"""Output formats, text normalization and upload decoding on small and large inputs. Cost must be linear."""

import io
import time
from collections.abc import Iterator

import numpy as np

from bench.harness import BenchmarkContext, Measurement, time_call
from bench.tts import PIPER_CONFIG, SENTENCES
from gateway.audio.files import decode_file
from gateway.text.frontend import FrontEndOptions, TextFrontEnd
from gateway.text.normalise import normalise
from testing import kyutai

UPLOAD_FORMATS = {
    "wav": ("wav", "pcm_s16le", 48_000),
    "flac": ("flac", "flac", 44_100),
    "mp3": ("mp3", "libmp3lame", 44_100),
    "m4a": ("mp4", "aac", 44_100),
    "webm": ("webm", "libopus", 48_000),
    "mu-law": ("wav", "pcm_mulaw", 8000),
}
SAMPLE_TEXT = (
    "On 5 January 2027 at 3:30 pm, Dr. Rao paid $5.3 billion; see **example.com** or call 555-0199. "
)


def _measure_speech_routes(context: BenchmarkContext) -> Iterator[Measurement]:
    texts = {"small": SENTENCES["short"], "large": " ".join(list(SENTENCES.values()) * 4)}

    def time_speech_request(body: dict) -> tuple[float, float]:
        start_time = time.perf_counter()
        with server.http.stream("POST", "/v1/audio/speech", json=body) as response:
            arrivals = [time.perf_counter() - start_time for _ in response.raise_for_status().iter_raw()]
        return arrivals[0], arrivals[-1]

    with context.create_gateway(PIPER_CONFIG) as server:
        bodies = {name: {"response_format": name} for name in ("pcm", "wav", "mp3", "opus", "aac", "flac")}
        bodies |= {"SSE": {"stream_format": "sse"}, "pcm at 1.5x": {"response_format": "pcm", "speed": 1.5}}
        for name, body in bodies.items():
            first_bytes_seconds = min(
                time_speech_request(body | {"input": texts["small"]})[0] for _ in range(3)
            )
            total_seconds = time_speech_request(body | {"input": texts["large"]})[1]
            yield Measurement(
                f"/v1/audio/speech, {name}, first bytes",
                "ms",
                1000 * first_bytes_seconds,
                details={"large_s": total_seconds},
            )
        for name in ("Pcm", "PcmMessagePack", "OggOpus", "OggOpusMessagePack"):
            total_seconds = time_call(
                lambda name=name: kyutai.stream_text(server, texts["large"], format=name)
            )
            yield Measurement(f"Py socket, {name}, {len(texts['large'])} characters", "s", total_seconds)


def measure_routes(context: BenchmarkContext) -> Iterator[Measurement]:
    yield from _measure_speech_routes(context)
    noise = np.random.default_rng(0).normal(0, 0.1, 240 * kyutai.SAMPLE_RATE)
    for name, audio_format in UPLOAD_FORMATS.items():
        speeds = {}
        for seconds in (5, 240):
            file = io.BytesIO(kyutai.encode_audio(noise[: seconds * kyutai.SAMPLE_RATE], *audio_format))
            speeds[seconds] = seconds / time_call(list, decode_file(file, 16_000, np.inf))
        yield Measurement(
            f"Decoding an upload, {name}, 4 minutes", "x real time", speeds[240], details={"5 s": speeds[5]}
        )
    normalise(SAMPLE_TEXT, "en")
    for name, function in {
        "Normaliser": lambda text: normalise(text, "en"),
        "Text front end": lambda text: TextFrontEnd(FrontEndOptions(voice_language="en")).add_text(text),
    }.items():
        costs = {
            repeat_count: 1e6
            * time_call(function, SAMPLE_TEXT * repeat_count)
            / len(SAMPLE_TEXT * repeat_count)
            for repeat_count in (1, 1000)
        }
        yield Measurement(
            f"{name}, 100,000 characters", "µs per character", costs[1000], details={"100": costs[1]}
        )
