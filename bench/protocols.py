"""Small and large inputs through every protocol. The model does equal work, so gaps are overhead."""

import base64
import statistics
from collections.abc import Callable, Iterator
from functools import partial

import numpy as np
from wyoming.asr import Transcribe
from wyoming.audio import AudioChunk, AudioStart, AudioStop
from wyoming.tts import Synthesize

from bench import exchanges
from bench.harness import BenchmarkContext, Measurement, measure_interleaved, time_call
from bench.stt import resample_to_24k
from bench.tts import SENTENCES
from gateway.audio.pcm import encode_s16
from gateway.streams import FRAME_SAMPLES, SAMPLE_RATE, Pcm
from testing import kyutai
from testing.worker import DEFAULT_CONFIG, Worker

_CONFIG = exchanges.WYOMING_CONFIG + DEFAULT_CONFIG
_MAX_WORD_ERROR_RATE = 0.3  # detects a protocol that is fast because it lost audio
_METADATA_PATHS = (
    *("/health", "/health/live", "/metrics", "/api/build_info", "/api/modules_info"),
    *("/v1/models", "/v1/audio/voices", "/openapi.json", "/console/"),
)


def build_recordings(context: BenchmarkContext) -> dict[str, tuple[Pcm, str]]:
    """Return recordings at 24 kHz with their texts. In the last, the front end does most of the work."""
    clips = context.clips[-7:]
    speech = [resample_to_24k(clip.pcm) for clip in clips]
    pause = np.random.default_rng(0).normal(0, 1e-3, 600 * SAMPLE_RATE).astype(np.float32)
    joined = np.concatenate([part for pcm in speech for part in (pcm, pause[:SAMPLE_RATE])])
    return {
        "one clip": (speech[0], clips[0].text),
        "7 clips": (joined, " ".join(clip.text for clip in clips)),
        "one clip after 10 minutes of silence": (np.concatenate([pause, speech[0]]), clips[0].text),
    }


def _build_transcribers(worker: Worker, pcm: Pcm) -> dict[str, Callable[[], str]]:
    """Sockets are unpaced, and get a message for each frame."""
    file = kyutai.encode_audio(pcm)
    chunks = [encode_s16(pcm[start : start + FRAME_SAMPLES]) for start in range(0, len(pcm), FRAME_SAMPLES)]

    def upload_to_openai() -> str:
        return worker.http.post("/v1/audio/transcriptions", files={"file": file}).json()["text"]

    def upload_to_kyutai() -> str:
        words = worker.http.post(kyutai.ASR_PATH, content=file).json()
        return " ".join(word["text"] for word in words if "text" in word)

    def stream_to_realtime() -> str:
        settings = {"type": "transcription", "audio": {"input": {"turn_detection": None}}}
        messages = [
            {"type": "session.update", "session": settings},
            *({"type": "input_audio_buffer.append", "audio": base64.b64encode(c).decode()} for c in chunks),
            {"type": "input_audio_buffer.commit"},
        ]
        url = worker.get_websocket_url("/v1/realtime", intent="transcription")
        *_, last = exchanges.exchange_json(
            url, messages, "conversation.item.input_audio_transcription.completed"
        )
        return last["transcript"]

    def stream_to_wyoming() -> str:
        audio = [AudioChunk(SAMPLE_RATE, 2, 1, chunk) for chunk in chunks]
        messages = [Transcribe(), AudioStart(SAMPLE_RATE, 2, 1), *audio, AudioStop()]
        return exchanges.exchange_wyoming(worker, [m.event() for m in messages], "transcript")[-1].data[
            "text"
        ]

    return {
        "OpenAI upload": upload_to_openai,
        "Kyutai upload": upload_to_kyutai,
        "Deepgram upload": partial(exchanges.upload_to_deepgram, worker, file),
        "Kyutai socket": lambda: kyutai.extract_text(kyutai.stream_audio(worker, pcm)),
        "Deepgram socket": partial(
            exchanges.stream_to_deepgram, worker, chunks, encoding="linear16", sample_rate=SAMPLE_RATE
        ),
        "Realtime socket": stream_to_realtime,
        "Wyoming": stream_to_wyoming,
    }


def _compare_with_first(label: str, round_count: int, requests: dict[str, Callable]) -> Iterator[Measurement]:
    medians = measure_interleaved(
        round_count, **{name: lambda _, send=send: time_call(send) for name, send in requests.items()}
    )
    baseline_name, baseline_seconds = next(iter(medians.items()))
    for name, seconds in medians.items():
        yield Measurement(
            f"{name}, {label}", "s", seconds, baseline_seconds, baseline_name, lower_is_better=True
        )


def measure_transcription_protocols(context: BenchmarkContext) -> Iterator[Measurement]:
    def check_transcript(transcribe: Callable[[], str], reference: str) -> None:
        error_count = kyutai.count_word_errors(reference, transcript := transcribe())
        assert error_count <= _MAX_WORD_ERROR_RATE * len(reference.split()), (reference, transcript)

    recordings = build_recordings(context)
    with context.create_gateway(_CONFIG) as worker:
        for (label, (pcm, text)), round_count in zip(recordings.items(), (3, 1, 1), strict=True):
            transcribers = _build_transcribers(worker, pcm)
            requests = {name: partial(check_transcript, send, text) for name, send in transcribers.items()}
            yield from _compare_with_first(f"{label} ({len(pcm) // SAMPLE_RATE} s)", round_count, requests)


def _build_synthesizers(worker: Worker, text: str) -> dict[str, Callable[[], object]]:
    def post_json(path: str, body: dict) -> None:
        worker.http.post(path, json=body).raise_for_status()

    def exchange_message(path: str, message: dict, last_type: str) -> None:
        list(exchanges.exchange_json(worker.get_websocket_url(path), [message], last_type))

    item = {"type": "message", "role": "user", "content": [{"type": "input_text", "text": text}]}
    return {
        **{
            f"OpenAI, {name}": partial(
                post_json, "/v1/audio/speech", {"input": text, "response_format": name}
            )
            for name in ("pcm", "mp3", "opus", "aac", "flac")
        },
        "Captioned speech": partial(post_json, "/dev/captioned_speech", {"input": text}),
        "Kyutai POST": partial(post_json, kyutai.TTS_PATH, {"text": text}),
        **{
            f"Kyutai socket, {name}": partial(kyutai.stream_text, worker, text, format=name)
            for name in ("PcmMessagePack", "OggOpus")
        },
        "Multiplexed socket": partial(
            exchange_message, "/v1/tts/stream", {"type": "speak", "context_id": "a", "text": text}, "end"
        ),
        "Realtime socket": partial(
            exchange_message,
            "/v1/realtime",
            {"type": "response.create", "response": {"input": [item]}},
            "response.done",
        ),
        "Wyoming": partial(exchanges.exchange_wyoming, worker, [Synthesize(text).event()], "audio-stop"),
    }


def measure_speech_protocols(context: BenchmarkContext) -> Iterator[Measurement]:
    texts = SENTENCES["short"], " ".join(clip.text.capitalize() + "." for clip in context.clips[-12:])
    with context.create_gateway(_CONFIG) as worker:
        for text, round_count in zip(texts, (5, 1), strict=True):
            yield from _compare_with_first(
                f"{len(text)} characters", round_count, _build_synthesizers(worker, text)
            )


def measure_metadata_routes(context: BenchmarkContext) -> Iterator[Measurement]:
    with context.create_gateway(None) as worker:
        for path in _METADATA_PATHS:
            times = [time_call(lambda path=path: worker.http.get(path).raise_for_status()) for _ in range(21)]
            yield Measurement(
                f"GET {path}", "ms", 1000 * statistics.median(times), details={"first_ms": 1000 * times[0]}
            )
