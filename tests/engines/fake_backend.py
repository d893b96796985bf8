"""A loopback fake of the servers that the Remote engines call, with fault injection."""

import json
import select
import socket
import struct
import threading
from contextlib import suppress
from email import message_from_bytes
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import msgpack
import numpy as np

SAMPLE_RATE = 44_100
RESPONSE_SAMPLES = SAMPLE_RATE // 4 + 7  # not a whole number of periods, or of samples at 24 kHz


def generate_tone(offset, sample_count, sample_rate=SAMPLE_RATE):
    return 0.5 * np.sin(2 * np.pi * 440 * (offset + np.arange(sample_count)) / sample_rate)


def build_wav_header(size, sample_rate=SAMPLE_RATE):
    format_chunk = struct.pack("<IHHIIHH", 16, 1, 1, sample_rate, 2 * sample_rate, 2, 16)
    return b"RIFF\xff\xff\xff\xffWAVEfmt " + format_chunk + b"data" + struct.pack("<I", size)


def has_valid_fish_sampling(fields):
    ranges = {"temperature": (0.1, 1.0), "top_p": (0.1, 1.0), "repetition_penalty": (0.9, 2.0)}
    return all(low <= fields.get(name, 1.0) <= high for name, (low, high) in ranges.items())


class FakeBackend:
    """Consecutive responses continue one tone. Each POST request consumes one entry of `faults`."""

    def __init__(self, is_speaches=False):
        self.is_speaches = is_speaches
        # Bound permanently, so that no other process takes the port while the server is stopped.
        self._reserved_socket = socket.socket()
        self._reserved_socket.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEPORT, 1)
        self._reserved_socket.bind(("127.0.0.1", 0))
        self.url = "http://{}:{}".format(*self._reserved_socket.getsockname())
        self.voices = []
        self.reset()

    def reset(self):
        self.requests, self.faults, self.sample_offset = [], [], 0
        self.stalled, self.disconnected = threading.Event(), threading.Event()

    def start(self):
        self.voices = [{"id": "plain", "ref_lang": None}, {"id": "Asha", "ref_lang": "hi"}]
        self._server = _Server(self._reserved_socket.getsockname(), _Handler)
        self._server.backend = self
        threading.Thread(target=self._server.serve_forever, args=[0.02], daemon=True).start()
        return self

    def stop(self):
        self._server.shutdown()
        self._server.server_close()


class _Server(ThreadingHTTPServer):
    allow_reuse_port = True
    request_queue_size = 64


class _Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"

    def log_message(self, *_):
        pass

    def start_response(self, status, **headers):
        self.send_response(status)
        for name, value in {"Transfer-Encoding": "chunked", "Connection": "close", **headers}.items():
            self.send_header(name, value)
        self.end_headers()

    def write_chunk(self, data):
        self.wfile.write(b"%x\r\n%b\r\n" % (len(data), data))

    def send_body(self, status, body, **headers):
        self.start_response(status, **headers)
        self.write_chunk(body if isinstance(body, bytes) else json.dumps(body).encode())
        self.write_chunk(b"")

    def wait_for_disconnect(self):
        backend = self.server.backend
        backend.stalled.set()
        if select.select([self.connection], [], [], 60)[0]:
            backend.disconnected.set()

    def read_fields(self):
        data, content_type = (
            self.rfile.read(int(self.headers["Content-Length"])),
            self.headers["Content-Type"],
        )
        if content_type.startswith("multipart"):
            parts = message_from_bytes(f"Content-Type: {content_type}\r\n\r\n".encode() + data).get_payload()
            return {
                part.get_param("name", header="content-disposition"): part.get_payload() for part in parts
            }
        return msgpack.unpackb(data) if content_type == "application/msgpack" else json.loads(data)

    def do_GET(self):
        path, voices = self.path.partition("?")[0], self.server.backend.voices
        if self.server.backend.is_speaches:
            lists = {
                "/v1/models/owner/kokoro": voices,
                "/v1/audio/voices": [{"name": "other model's"}, *voices],
            }
            self.send_body(
                *(200, {"voices": lists[path]}) if path in lists else (404, {"detail": "Not Found"})
            )
        else:
            self.send_body(200, {"voices": voices})

    def do_DELETE(self):
        backend = self.server.backend
        backend.voices = [voice for voice in backend.voices if f"/v1/voices/{voice['id']}" != self.path]
        self.send_body(200, {"deleted": True})

    def do_POST(self):
        backend, fields = self.server.backend, self.read_fields()
        backend.requests.append({"path": self.path, "key": self.headers["Authorization"], **fields})
        fault = backend.faults.pop(0) if backend.faults else None
        with suppress(ConnectionError):
            if isinstance(fault, int):
                body = {"error": {"message": f"no, {self.headers['Authorization']}"}}
                self.send_body(fault, body, Location=f"{backend.url}/elsewhere")
            elif fault == "no response":
                self.wait_for_disconnect()
            elif fault == "html":
                self.send_body(200, b"<html>Sign in to continue</html>")
            elif self.path == "/v1/voices":
                backend.voices.append({"id": fields["voice_id"]})
                self.send_body(201, {"id": fields["voice_id"]})
            elif self.path == "/v1/tts" and not has_valid_fish_sampling(fields):
                self.send_body(422, {"statusCode": 422, "message": "out of range", "error": "Unprocessable"})
            elif fault == "fish error":
                self.send_body(
                    400, {"statusCode": 400, "message": "Text is too long", "error": "Bad Request"}
                )
            elif backend.is_speaches and not {"model", "voice"} <= fields.keys():
                self.send_body(422, {"detail": [{"type": "missing", "msg": "Field required"}]})
            elif self.path in ("/v1/tts", "/v1/audio/speech"):
                self.send_speech(backend, fault)
            elif self.path != "/v1/audio/transcriptions":
                self.send_body(404, {"detail": "Not Found"})
            elif fields["response_format"] != "json":  # as vLLM does for models without timestamps
                self.send_body(400, {"message": "verbose_json is not supported"})
            else:
                self.send_body(200, {} if fault == "empty" else {"text": "Fresh bread, please."})

    def send_speech(self, backend, fault):
        sample_rate = 16_000 if fault == "other rate" else SAMPLE_RATE
        sample_count = 0 if fault == "empty" else RESPONSE_SAMPLES * sample_rate // SAMPLE_RATE
        data = (
            (generate_tone(backend.sample_offset, sample_count, sample_rate) * 32767).astype("<i2").tobytes()
        )
        backend.sample_offset += sample_count
        # fish-speech's streams declare a data size of 0, and the others the maximum.
        size = 2 * len(data) if fault == "truncated" else 0 if self.path == "/v1/tts" else 0xFFFFFFFF
        self.start_response(200, **{"Content-Type": "audio/wav"})
        if fault != "no header":  # as in some releases of fish-speech
            self.write_chunk(build_wav_header(size, sample_rate))
        if fault != "abort after header":
            for start in range(0, len(data), 4001):  # an odd size splits samples
                self.write_chunk(data[start : start + 4001])
            if fault == "stall":
                self.wait_for_disconnect()
            elif fault != "abort":
                self.write_chunk(b"")
