"""Opens connections and aborts them at random offsets, for the leak tests and the soak test."""

import asyncio
import random
import socket
import struct
from contextlib import suppress
from urllib.parse import urlsplit

from websockets.frames import Frame, Opcode

from testing.kyutai import encode_audio, make_silence, pack_message
from testing.worker import API_KEY

ABORT_MODES = ("close", "reset", "half-close", "idle")


def _build_request_head(method, path, *headers):
    lines = [f"{method} {path} HTTP/1.1", "Host: x", f"kyutai-api-key: {API_KEY}", *headers, "", ""]
    return "\r\n".join(lines).encode()


def build_websocket_request(path, *messages):
    """Return the head of a WebSocket upgrade request, and `messages` as binary frames."""
    upgrade = ["Upgrade: websocket", "Connection: Upgrade", "Sec-WebSocket-Version: 13"]
    head = _build_request_head("GET", path, *upgrade, "Sec-WebSocket-Key: AAAAAAAAAAAAAAAAAAAAAA==")
    return head, b"".join(Frame(Opcode.BINARY, message).serialize(mask=True) for message in messages)


def _build_post_request(path, body, content_type="application/json"):
    return _build_request_head(
        "POST", path, f"Content-Length: {len(body)}", f"Content-Type: {content_type}"
    ), body


def build_sample_requests(asr_path, tts_path):
    """Return a (head, payload) pair for each route."""
    wav = encode_audio(make_silence(1))
    form = b'--b\r\nContent-Disposition: form-data; name="file"; filename="a"\r\n\r\n%b\r\n--b--\r\n'
    return [
        build_websocket_request(
            asr_path, *[pack_message("Audio", pcm=[0.0] * 1920)] * 4, pack_message("Marker", id=1)
        ),
        build_websocket_request(
            f"{tts_path}?format=PcmMessagePack",
            pack_message("Text", text="the quick brown fox."),
            pack_message("Eos"),
        ),
        build_websocket_request("/v1/realtime?intent=transcription"),
        build_websocket_request("/v1/tts/stream"),
        _build_post_request(asr_path, wav),
        _build_post_request("/v1/audio/transcriptions", form % wav, "multipart/form-data; boundary=b"),
        _build_post_request(tts_path, b'{"text": "the dog runs."}'),
        _build_post_request("/v1/audio/speech", b'{"input": "the dog runs."}'),
    ]


async def run_aborted_connections(url, requests, connection_count, seed=0):
    """Send a random prefix of a random request on each connection, then abort it.

    Return the sockets that were left open and unread. The caller closes them.
    """
    rng, open_sockets, semaphore = random.Random(seed), [], asyncio.Semaphore(32)
    loop = asyncio.get_running_loop()

    async def send_and_abort(head, payload, sent_bytes, abort_mode, delay_seconds):
        async with semaphore:
            connection = socket.socket()
            connection.setblocking(False)
            with suppress(OSError):
                await loop.sock_connect(connection, ("127.0.0.1", urlsplit(url).port))
                await loop.sock_sendall(connection, head[:sent_bytes])
                if sent_bytes >= len(head):
                    if b"Upgrade" in head:
                        await loop.sock_recv(connection, 64)
                    await loop.sock_sendall(connection, payload[: sent_bytes - len(head)])
                await asyncio.sleep(delay_seconds)
                if abort_mode == "reset":
                    connection.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 0))
                elif abort_mode == "half-close":
                    connection.shutdown(socket.SHUT_WR)
            open_sockets.append(connection) if abort_mode in ("idle", "half-close") else connection.close()

    async with asyncio.TaskGroup() as tasks:
        for _ in range(connection_count):
            head, payload = rng.choice(requests)
            total_bytes = len(head) + len(payload)
            sent_bytes = rng.choice(
                [rng.randrange(len(head)), rng.randint(len(head), total_bytes), total_bytes]
            )
            (abort_mode,) = rng.choices(ABORT_MODES, [45, 45, 5, 5])
            tasks.create_task(
                send_and_abort(head, payload, sent_bytes, abort_mode, rng.choice([0, 0, 0.002, 0.02]))
            )
    return open_sockets
