"""Scores the same clips through every protocol, with deepgram-sdk and the wyoming package as clients.

Uploads are compared with OpenAI's route, and live streams with Kyutai's WebSocket.
Exits with status 1 if a protocol is worse, over all clips, by more than the margin of error.
"""

import argparse
import asyncio
import math
import sys
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from functools import partial

from deepgram import DeepgramClient, DeepgramClientEnvironment
from wyoming.asr import Transcribe, Transcript
from wyoming.audio import AudioChunk, AudioStart, AudioStop
from wyoming.client import AsyncClient

from bench.accuracy.gateway_scores import score_gateway
from bench.accuracy.report import Comparison, sum_counts
from bench.accuracy.settings import add_common_arguments, sample_clips, start_worker, write_selected_sets
from bench.exchanges import WYOMING_CONFIG, get_wyoming_uri
from bench.harness import CORE_COUNT
from gateway.audio.files import decode_file
from gateway.audio.pcm import encode_s16
from gateway.evaluation import Clip, ClipScore, score_clip
from gateway.text.transcript import add_leading_space
from testing.worker import API_KEY

_SAMPLE_RATE, _CHUNK_BYTES = 16_000, 1600  # 50 ms
_DEFAULT_SETS = ["librispeech-clean", "librispeech-other"]


def _read_chunks(clip: Clip) -> list[bytes]:
    with clip.path.open("rb") as file:
        data = b"".join(map(encode_s16, decode_file(file, _SAMPLE_RATE, math.inf)))
    return [data[start : start + _CHUNK_BYTES] for start in range(0, len(data), _CHUNK_BYTES)]


def _transcribe_prerecorded(client: DeepgramClient, clip: Clip) -> str:
    response = client.listen.v1.media.transcribe_file(
        request=clip.path.read_bytes(), language=clip.language or "multi", punctuate=True, filler_words=True
    )
    return response.results.channels[0].alternatives[0].transcript


def _transcribe_live(client: DeepgramClient, clip: Clip, endpointing: str) -> str:
    options = {"encoding": "linear16", "sample_rate": _SAMPLE_RATE, "endpointing": endpointing}
    with client.listen.v1.connect(
        model="nova-3",
        language=clip.language or "multi",
        punctuate="true",
        request_options={"additional_query_parameters": {"filler_words": "true"}},
        **options,
    ) as connection:
        for chunk in _read_chunks(clip):
            connection.send_media(chunk)
        connection.send_close_stream()
        text = ""
        for message in connection:
            if message.type == "Results":
                text += add_leading_space(text, message.channel.alternatives[0].transcript)
    return text


async def _transcribe_wyoming(uri: str, clip: Clip) -> str:
    audio_format = _SAMPLE_RATE, 2, 1
    chunks = [AudioChunk(*audio_format, chunk) for chunk in _read_chunks(clip)]
    async with AsyncClient.from_uri(uri) as client:
        for message in [Transcribe(language=clip.language), AudioStart(*audio_format), *chunks, AudioStop()]:
            await client.write_event(message.event())
        while not Transcript.is_type((event := await client.read_event()).type):
            if event.type == "error":
                raise RuntimeError(f"{clip.path}: {event.data}")
        return Transcript.from_event(event).text


def _score_clips(transcribe: Callable[[Clip], str], clips: list[Clip]) -> list[ClipScore]:
    with ThreadPoolExecutor(CORE_COUNT) as pool:
        return list(map(score_clip, clips, pool.map(transcribe, clips), strict=True))


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m bench.accuracy.protocols", description=__doc__)
    add_common_arguments(parser)
    parser.add_argument("--sets", nargs="+", metavar="NAME", default=_DEFAULT_SETS)
    parser.add_argument("--max-clips", type=int, default=20, help="score an evenly spaced sample of each set")
    arguments = parser.parse_args()
    directories = write_selected_sets(arguments).values()
    clips = [clip for directory in directories for clip in sample_clips(directory, arguments.max_clips)]
    with start_worker(arguments, WYOMING_CONFIG) as worker:
        socket_url, uri = worker.url.replace("http", "ws", 1), get_wyoming_uri(worker)
        urls = {"base": worker.url, "agent_rest": worker.url, "production": socket_url, "agent": socket_url}
        client = DeepgramClient(api_key=API_KEY, environment=DeepgramClientEnvironment(**urls), timeout=3600)
        protocols = {
            ("upload", "OpenAI"): {"Deepgram": partial(_transcribe_prerecorded, client)},
            ("live", "Kyutai"): {
                "Deepgram": partial(_transcribe_live, client, endpointing="true"),
                "Deepgram, endpointing=300": partial(_transcribe_live, client, endpointing="300"),
                "Wyoming": lambda clip: asyncio.run(_transcribe_wyoming(uri, clip)),
            },
        }
        print(f"{len(clips)} clips. Error rates in %.", flush=True)
        failure_count = 0
        for (mode, baseline_name), transcribers in protocols.items():
            baseline = asyncio.run(score_gateway(worker, clips, mode, detects_language=False))
            counts = sum_counts(baseline)
            print(
                f"{mode:8}{baseline_name:28}{100 * counts.error_rate:6.2f} of {counts.reference_length} words"
            )
            for name, transcribe in transcribers.items():
                comparison = Comparison(name, mode, False, _score_clips(transcribe, clips), baseline)
                failure_count += not comparison.is_passing
                rate, margin = 100 * sum_counts(comparison.ours).error_rate, 100 * comparison.margin_of_error
                status = "" if comparison.is_passing else " WORSE"
                print(f"{mode:8}{name:28}{rate:6.2f} +- {margin:.2f}{status}", flush=True)
    sys.exit(failure_count > 0)


if __name__ == "__main__":
    main()
