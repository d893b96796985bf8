"""A minimal client of moshi-server's protocols, which shares no code with the gateway."""

import io
import re

import av
import jiwer
import msgpack
import numpy as np
from websockets.sync.client import connect

SAMPLE_RATE, FRAME_SAMPLES = 24_000, 1920
ASR_PATH, TTS_PATH = "/api/asr-streaming", "/api/tts_streaming"


def pack_message(message_type, **fields):
    return msgpack.packb({"type": message_type, **fields}, use_single_float=True)


def receive_message(socket, timeout=60):
    return msgpack.unpackb(socket.recv(timeout))


def receive_all(socket):
    """Return all messages until the server closes the WebSocket normally."""
    return [msgpack.unpackb(data) for data in socket]


def send_audio(socket, pcm, chunk_samples=FRAME_SAMPLES):
    for start in range(0, len(pcm), chunk_samples):
        socket.send(pack_message("Audio", pcm=pcm[start : start + chunk_samples].tolist()))


def receive_until_marker(socket):
    """Return the messages up to and including the next Marker."""
    received = [receive_message(socket)]
    while received[-1]["type"] != "Marker":
        received.append(receive_message(socket))
    return received


def stream_audio(worker, pcm, *, path=ASR_PATH, chunk_samples=FRAME_SAMPLES, trailing_pcm=(), **query):
    """Send `pcm`, a Marker and the audio `trailing_pcm`. Return the messages up to the Marker's echo."""
    with connect(worker.get_websocket_url(path, **query), max_queue=None, ssl=worker.ssl_context) as socket:
        send_audio(socket, pcm, chunk_samples)
        socket.send(pack_message("Marker", id=1))
        send_audio(socket, trailing_pcm)
        return receive_until_marker(socket)


def stream_text(worker, text, *, path=TTS_PATH, format="PcmMessagePack", **query):
    """Send one word per message, then Eos. Return all messages, unpacked if they are MessagePack."""
    with connect(worker.get_websocket_url(path, format=format, **query), max_queue=None) as socket:
        for word in text.split():
            socket.send(pack_message("Text", text=word))
        socket.send(pack_message("Eos"))
        return [msgpack.unpackb(data) if "MessagePack" in format else data for data in socket]


def filter_by_type(messages, message_type):
    return [message for message in messages if message["type"] == message_type]


def extract_audio(messages):
    return np.array([message["pcm"] for message in filter_by_type(messages, "Audio")], np.float32).ravel()


def extract_text(messages):
    return " ".join(message["text"] for message in filter_by_type(messages, "Word"))


def normalize_transcript(text):
    """Lowercase `text` and remove its punctuation."""
    return " ".join(re.findall(r"[\w']+", text.lower()))


def make_silence(seconds):
    return np.zeros(round(seconds * SAMPLE_RATE), np.float32)


def decode_audio(data, sample_rate=SAMPLE_RATE):
    """Decode an audio file of any format to mono samples with PyAV."""
    resampler = av.AudioResampler("flt", "mono", sample_rate)
    with av.open(io.BytesIO(data)) as container:
        frames = [*container.decode(audio=0), None]
        return np.concatenate(
            [resampled.to_ndarray()[0] for frame in frames for resampled in resampler.resample(frame)]
        )


def encode_audio(pcm, container="wav", codec="pcm_s16le", sample_rate=SAMPLE_RATE, options=None):
    """Encode 24 kHz `pcm`, [samples] or [2, samples], as a file."""
    planes = np.atleast_2d(pcm).astype(np.float32)
    layout = "mono" if len(planes) == 1 else "stereo"
    frame = av.AudioFrame.from_ndarray(planes, "fltp", layout)
    frame.sample_rate, frame.pts = SAMPLE_RATE, 0
    data = io.BytesIO()
    with av.open(data, "w", format=container, options=options) as output:
        track = output.add_stream(codec, sample_rate, layout=layout)
        output.mux([*track.encode(frame), *track.encode(None)])
    return data.getvalue()


def count_word_errors(reference, hypothesis):
    """Return the word edit distance. Piper is stochastic, so Whisper base has occasional errors."""
    counts = jiwer.process_words(normalize_transcript(reference), normalize_transcript(hypothesis))
    return counts.substitutions + counts.deletions + counts.insertions
