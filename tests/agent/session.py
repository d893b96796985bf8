"""Drives an agent's session through the OpenAI SDK, and checks each event against the SDK's types."""

import threading
import time
from contextlib import contextmanager
from queue import SimpleQueue

import numpy as np
from openai.types.realtime import RealtimeServerEvent
from pydantic import TypeAdapter

from testing.kyutai import SAMPLE_RATE, make_silence
from tests.openai_api.realtime import append_audio, encode_s16

_EVENT_ADAPTER = TypeAdapter(RealtimeServerEvent)


class AgentSession:
    def __init__(self, socket):
        self.socket, self.events = socket, []

    def send(self, event_type, **fields):
        self.socket.send({"type": event_type, **fields})

    def receive_until(self, event_type):
        """Return the event. `events` gets it, and those before it."""
        while True:
            self.events.append(event := self.socket.recv())
            _EVENT_ADAPTER.validate_python(event.to_dict())
            if event.type == event_type:
                return event
            assert event.type != "error", event

    def filter_events(self, *event_types):
        return [event for event in self.events if event.type in event_types]

    def update(self, **fields):
        self.send("session.update", session={"type": "realtime", **fields})
        return self.receive_until("session.updated").session

    def add_text(self, text, role="user", **fields):
        content = [{"type": "output_text" if role == "assistant" else "input_text", "text": text}]
        self.send(
            "conversation.item.create", item={"type": "message", "role": role, "content": content}, **fields
        )
        return self.receive_until("conversation.item.done").item

    def request_response(self, **fields):
        self.send("response.create", response=fields)
        return self.receive_until("response.done").response

    def send_speech(self, pcm, silence_seconds=2.2):
        """Faster than real time."""
        append_audio(
            self.socket, encode_s16(np.concatenate([make_silence(0.4), pcm, make_silence(silence_seconds)]))
        )

    @contextmanager
    def open_microphone(self):
        """Send silence in real time. The function that it yields queues audio in place of the silence."""
        chunks, stop_event, chunk_samples = SimpleQueue(), threading.Event(), SAMPLE_RATE // 25

        def send_chunks():
            deadline = time.monotonic()
            while not stop_event.wait((deadline := deadline + 1 / 25) - time.monotonic()):
                append_audio(
                    self.socket, encode_s16(make_silence(1 / 25) if chunks.empty() else chunks.get())
                )

        def play_audio(pcm):
            for start in range(0, len(pcm), chunk_samples):
                chunks.put(pcm[start : start + chunk_samples])

        (thread := threading.Thread(target=send_chunks)).start()
        try:
            yield play_audio
        finally:
            stop_event.set()
            thread.join()


@contextmanager
def open_session(client, model="agent", turn_detection="default", **fields):
    if turn_detection != "default":
        fields["audio"] = {"input": {"turn_detection": turn_detection}}
    with client.realtime.connect(model=model) as socket:
        session = AgentSession(socket)
        session.receive_until("session.created")
        if fields:
            session.update(**fields)
        yield session


def get_transcript(response):
    return response.output[0].content[0].transcript


def list_messages(request):
    return [(message["role"], message["content"]) for message in request["messages"]]
