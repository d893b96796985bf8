"""The traffic of the soak test: a client for each protocol."""

import asyncio
import base64
import signal
import struct
from collections.abc import Callable

import numpy as np
from websockets.sync.client import connect
from wyoming.asr import Transcribe
from wyoming.tts import Synthesize

from bench.exchanges import exchange_json, exchange_wyoming, stream_to_deepgram, upload_to_deepgram
from gateway.audio.pcm import encode_s16
from gateway.cli.loadgen.workloads import SENTENCES
from testing import kyutai
from testing.churn import build_sample_requests, run_aborted_connections
from testing.worker import Worker

FORMATS = ("mp3", "opus", "aac", "flac", "wav", "pcm")


def build_clients(server: Worker) -> dict[str, tuple[Callable[[int], None], float]]:
    """Return each client's request function, and the seconds between its requests."""
    speech = [kyutai.extract_audio(kyutai.stream_text(server, sentence)) for sentence in SENTENCES]

    def check_transcript(iteration: int, transcript: str) -> None:
        reference = SENTENCES[iteration % len(SENTENCES)]
        assert kyutai.count_word_errors(reference, transcript) <= len(reference.split()) // 2, transcript

    def stream_transcription(iteration: int) -> None:
        messages = kyutai.stream_audio(server, speech[iteration % len(speech)], chunk_samples=997)
        check_transcript(iteration, kyutai.extract_text(messages))

    def upload_file(iteration: int) -> None:
        file = kyutai.encode_audio(speech[iteration % len(speech)], "mp3", "libmp3lame")
        response = server.http.post("/v1/audio/transcriptions", files={"file": file})
        check_transcript(iteration, response.json()["text"])

    def request_speech(iteration: int) -> None:
        body = {
            "input": f"Order {iteration} ships today.",
            "response_format": FORMATS[iteration % len(FORMATS)],
        }
        assert len(server.http.post("/v1/audio/speech", json=body).raise_for_status().content) > 2000
        assert kyutai.stream_text(server, f"Number {iteration}.", format="OggOpus")

    def broadcast_to_room(iteration: int) -> None:
        with (
            connect(server.get_websocket_url("/api/mimi/recv"), max_queue=None) as listener,
            connect(server.get_websocket_url("/api/mimi/send", room_id="lobby")) as producer,
        ):
            for message in [*[b"\x09" + struct.pack("<8I", *[iteration % 2048] * 8)] * 25, b"\x02end"]:
                producer.send(message)
            assert sum(message[0] == 1 for message in iter(lambda: listener.recv(60), b"\x02end")) > 1

    def abort_connections(iteration: int) -> None:
        requests = build_sample_requests(kyutai.ASR_PATH, kyutai.TTS_PATH)
        for connection in asyncio.run(run_aborted_connections(server.url, requests, 30, seed=iteration)):
            connection.close()

    def hold_conversation(iteration: int) -> None:
        pcm = np.pad(speech[iteration % len(speech)], (0, 3 * kyutai.SAMPLE_RATE))
        append = {"type": "input_audio_buffer.append", "audio": base64.b64encode(encode_s16(pcm)).decode()}
        *_, done = exchange_json(
            server.get_websocket_url("/v1/realtime", model="agent"), [append], "response.done"
        )
        assert done["response"]["status"] in ("completed", "cancelled"), (
            done
        )  # a pause may split the sentence
        with connect(server.get_websocket_url("/api/chat")) as socket:
            socket.send(b"\x01" + kyutai.encode_audio(pcm, "ogg", "libopus"))
            assert socket.recv(300) == bytes(9)

    def use_speech_socket(iteration: int) -> None:
        message = {"type": "speak", "context_id": "a", "text": f"Ticket {iteration}."}
        assert list(exchange_json(server.get_websocket_url("/v1/tts/stream"), [message], "end"))

    def use_deepgram(iteration: int) -> None:
        file = kyutai.encode_audio(speech[iteration % len(speech)], "webm", "libopus")
        transcript = upload_to_deepgram(server, file) if iteration % 2 else stream_to_deepgram(server, [file])
        check_transcript(iteration, transcript)

    def use_wyoming(iteration: int) -> None:
        text = SENTENCES[iteration % len(SENTENCES)]
        audio = exchange_wyoming(server, [Synthesize(text).event()], "audio-stop")
        *_, reply = exchange_wyoming(server, [Transcribe().event(), *audio], "transcript")
        check_transcript(iteration, reply.data["text"])

    return {
        "agent": (hold_conversation, 10),
        "multiplexed": (use_speech_socket, 5),
        "deepgram": (use_deepgram, 10),
        "wyoming": (use_wyoming, 10),
        "reload": (lambda iteration: server.process.send_signal(signal.SIGHUP), 10),
        "live": (stream_transcription, 8),
        "upload": (upload_file, 8),
        "speech": (request_speech, 3),
        "room": (broadcast_to_room, 3),
        "aborted": (abort_connections, 5),
    }
