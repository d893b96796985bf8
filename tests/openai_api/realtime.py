"""Helpers for the realtime connection of the OpenAI SDK."""

import base64
from contextlib import contextmanager

TRANSCRIPTION_COMPLETED = "conversation.item.input_audio_transcription.completed"


@contextmanager
def open_transcription_session(client, **settings):
    with client.realtime.connect(extra_query={"intent": "transcription"}) as socket:
        assert socket.recv().type == "session.created"
        update_input_settings(socket, **settings)
        yield socket


def update_input_settings(socket, **settings):
    socket.session.update(session={"type": "transcription", "audio": {"input": settings}})
    return receive_until(socket, "session.updated")[-1].session.audio.input


def encode_s16(pcm):
    return (pcm.clip(-1, 1) * 32767).astype("<i2").tobytes()


def append_audio(socket, data, chunk_bytes=4800):
    for start in range(0, len(data), chunk_bytes):
        socket.input_audio_buffer.append(audio=base64.b64encode(data[start : start + chunk_bytes]).decode())


def receive_until(socket, event_type):
    events = []
    while not events or events[-1].type != event_type:
        events.append(event := socket.recv())
        assert event.type == event_type or not event.type.endswith(("error", "failed")), event
    return events


def filter_events(events, event_type):
    return [event for event in events if event.type == event_type]


def request_response(socket, text, **fields):
    message = {"type": "message", "role": "user", "content": [{"type": "input_text", "text": text}]}
    socket.response.create(response={"conversation": "none", "input": [message], **fields})


def extract_audio(events):
    deltas = filter_events(events, "response.output_audio.delta")
    return b"".join(base64.b64decode(event.delta) for event in deltas)
