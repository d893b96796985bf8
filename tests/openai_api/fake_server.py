"""The real API process around fake recognizers, which read one word from each second's amplitude."""

import asyncio
import io
import wave
from contextlib import contextmanager
from types import SimpleNamespace

import numpy as np
from starlette.routing import Router
from starlette.testclient import TestClient

from gateway.config.context import EngineContext
from gateway.config.modules.whisper import WhisperConfig
from gateway.config.registry import get_module_type
from gateway.config.worker import ApiKeyConfig, LimitsConfig, WorkerConfig
from gateway.ipc.messages import Credit, EngineProcessArgs, StreamEnd
from gateway.server.app import create_app
from gateway.server.key_ring import KeyRing
from gateway.services.container import Services
from gateway.streams import (
    SAMPLE_RATE,
    Audio,
    Capabilities,
    EndOfInput,
    StreamOptions,
    Transcript,
    TranscriptSegment,
    Word,
)
from gateway.supervisor.metrics import Metrics
from gateway.supervisor.module_handle import ModuleHandle
from gateway.utils.log_config import LogSettings
from testing.worker import API_KEY

CONFIDENCE = 0.87654


def encode_channels(*channels):
    """Return a WAV file. A channel has one digit per second: 0 is silence, and N is the word wN."""
    levels = np.array([[int(digit) for digit in channel] for channel in channels])
    data = io.BytesIO()
    with wave.open(data, "wb") as file:
        file.setparams((len(channels), 2, SAMPLE_RATE, 0, "NONE", ""))
        file.writeframes((3277 * levels.T).repeat(SAMPLE_RATE, 0).astype("<i2").tobytes())
    return data.getvalue()


class FakeRecognizer(ModuleHandle):
    """Each run of words without silence is a segment."""

    def __init__(self, name, limits, metrics, capabilities=None, **config_fields):
        config = WhisperConfig(type="Whisper", path=f"/{name}", model="unused", **config_fields)
        args = EngineProcessArgs("", config, EngineContext(name, "cpu", 1, None, ""), LogSettings(), 1)
        super().__init__(get_module_type(config), args, limits, metrics)
        self.received_options, self.peak_stream_count, self._chunks = [], 0, {}
        self._capabilities = capabilities or Capabilities(segments=True)
        self._process = SimpleNamespace(connection=SimpleNamespace(send_nowait=self._queue_input))
        self._set_state("ready")

    def _queue_input(self, stream_id, message):
        asyncio.get_running_loop().call_soon(self._handle_input, stream_id, message)

    def _handle_input(self, stream_id, message):
        self.peak_stream_count = max(self.peak_stream_count, self.get_status().used_slots)
        match message:
            case StreamOptions():
                self.received_options.append(message)
                self._chunks[stream_id] = []
            case Audio(pcm):
                self._chunks[stream_id].append(pcm)
                self._on_message(stream_id, Credit(64 + pcm.nbytes))
            case EndOfInput():
                for index, segment in enumerate(_decode_segments(np.concatenate(self._chunks[stream_id]))):
                    words = segment.words
                    self._on_message(stream_id, Transcript(index, words, True, len(words), [segment]))
                self._on_message(stream_id, StreamEnd())


def _decode_segments(pcm):
    runs = [[]]
    for second, amplitude in enumerate(pcm[SAMPLE_RATE // 2 :: SAMPLE_RATE]):
        if level := round(10 * float(amplitude)):
            runs[-1].append(Word(f"w{level}", second, second + 1, confidence=CONFIDENCE))
        else:
            runs.append([])
    return [
        TranscriptSegment(" ".join(word.text for word in words), words[0].start, words[-1].end, words, "en")
        for words in filter(None, runs)
    ]


@contextmanager
def serve_recognizers(*module_fields, max_streams=None, **limit_fields):
    """Yield an HTTP client, then one recognizer for each of `module_fields`."""
    limits, metrics = LimitsConfig(**limit_fields), Metrics()
    keys = {"test": ApiKeyConfig(key=API_KEY, max_streams=max_streams)}
    modules = [
        FakeRecognizer(f"stt{index}", limits, metrics, **fields) for index, fields in enumerate(module_fields)
    ]
    app = create_app(
        Services(WorkerConfig(authorized_ids=[], keys=keys, limits=limits), modules, metrics),
        KeyRing(metrics),
    )
    # TestClient needs a lifespan, which the router provides, to run all requests on one event loop.
    with TestClient(Router(default=app), headers={"Authorization": f"Bearer {API_KEY}"}) as http:
        yield http, *modules
        assert not any(module.get_status().used_slots for module in modules)
        assert "gateway_spool_bytes 0.0" in http.get("/metrics").text


def post_upload(http, file, route="transcriptions", **fields):
    return http.post(f"/v1/audio/{route}", files={"file": file}, data=fields)
