"""Runs a frame engine in the calling process, for exact control over which streams share a step."""

from collections import deque

from gateway.config.registry import find_module_type
from gateway.engines.base import EngineContext
from gateway.streams import StreamOptions, Transcript
from testing.tiny_kyutai import parse_module_config


def build_engine(engine_class, toml, log_dir=None, device="auto"):
    section = parse_module_config(toml)
    config = find_module_type(section["type"]).config.model_validate(section)
    return engine_class(
        config, EngineContext("tiny", device, config.threads, log_dir and str(log_dir), "test")
    )


def extract_words(events):
    """Return the words of the last revision of each utterance."""
    transcripts = {event.utterance_id: event for event in events if isinstance(event, Transcript)}
    return [word for transcript in transcripts.values() for word in transcript.words]


class RecordingStream:
    """An `EngineStream` that is opened on `engine`, and records its events."""

    is_writable = True

    def __init__(self, engine, *inputs, slot=0, **options):
        self.options, self.inbox = StreamOptions(**options), deque(inputs)
        self.events, self.is_ended, self.error = [], False, None
        self.state = engine.open_stream(self, slot)

    def recv_nowait(self):
        return self.inbox.popleft()

    def send_nowait(self, message):
        if not self.is_ended:
            self.events.append(message)

    def end(self, error=None):
        self.is_ended, self.error = True, error

    @property
    def words(self):
        return extract_words(self.events)

    def get_events(self, *event_types):
        return [event for event in self.events if isinstance(event, event_types)]


def run_streams(engine, *streams, max_steps=1000):
    """Run up to `max_steps` steps of the streams that are ready, and return the first stream."""
    for _ in range(max_steps):
        if states := [
            stream.state for stream in streams if not stream.is_ended and engine.prepare_step(stream.state)
        ]:
            engine.step(states)
    return streams[0]


def run_stream(engine, *inputs, **options):
    return run_streams(engine, RecordingStream(engine, *inputs, **options))
