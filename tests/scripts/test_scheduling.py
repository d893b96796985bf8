"""The script hosts under `FrameScheduler` in this process, for cases that no Kyutai route can trigger."""

import asyncio
import re
from collections import defaultdict
from pathlib import Path

import numpy as np
import pytest

from gateway.config.modules.scripts import PyBatchedAsrConfig, PyConfig, PyPostConfig
from gateway.engines.base import EngineContext
from gateway.engines.scripts import tts
from gateway.engines.scripts.post import ScriptPost
from gateway.engines.scripts.stt import ScriptStt
from gateway.errors import SetupError
from gateway.executor.frame_scheduler import FrameScheduler
from gateway.ipc.messages import Cancel, StreamEnd
from gateway.streams import (
    FRAME_SAMPLES,
    Audio,
    EndOfInput,
    FrameProcessed,
    Marker,
    StreamOptions,
    Text,
    Transcript,
    WordTimestamp,
)
from testing.in_process import extract_words
from testing.tiny_kyutai import parse_module_config
from tests.scripts import modules
from tests.scripts.modules import encode_words, get_token_id

CONTEXT = EngineContext("test", "cpu", 1, None, "test")


class FakeConnection:
    """Records messages, grants no credit, and closes after `max_iterations` scheduler iterations."""

    def __init__(self, loop, max_iterations):
        self.closed, self.sent_messages = loop.create_future(), defaultdict(list)
        self._remaining_iterations = max_iterations

    def send_nowait(self, stream_id, message):
        self.sent_messages[stream_id].append(message)

    async def drain(self):
        self._remaining_iterations -= 1
        if self._remaining_iterations <= 0 and not self.closed.done():
            self.closed.set_result(None)


def run_scheduler(engine, *streams, max_iterations=100):
    """Each of `streams` is a `StreamOptions` followed by inputs. Return the events of each."""
    loop = asyncio.new_event_loop()
    connection = FakeConnection(loop, max_iterations)
    scheduler = FrameScheduler("test", engine, connection, slot_count=4, max_load=0.9)
    for stream_id, messages in enumerate(streams, 1):
        for message in messages:
            scheduler.on_message(stream_id, message)

    def wake_scheduler():  # with a message for an unknown stream, so that it never blocks
        scheduler.on_message(-1, Cancel())
        loop.call_soon(wake_scheduler)

    loop.call_soon(wake_scheduler)
    scheduler.run(loop)
    loop.close()
    return [connection.sent_messages[index + 1] for index in range(len(streams))]


def filter_events(events, event_type):
    return [event for event in events if isinstance(event, event_type)]


@pytest.fixture
def tts_engine(tmp_path):
    return tts.ScriptTts(
        PyConfig.model_validate(parse_module_config(modules.build_tones_config(tmp_path))), CONTEXT
    )


@pytest.fixture
def stt_engine(tmp_path):
    return ScriptStt(
        PyBatchedAsrConfig.model_validate(parse_module_config(modules.build_readout_config(tmp_path))),
        CONTEXT,
    )


def test_tts_host_passes_voice_and_times_words(tts_engine):
    (events,) = run_scheduler(
        tts_engine, [StreamOptions(voice="high"), Text("the"), Text("dog"), EndOfInput()]
    )
    frame_headers = [np.rint(100 * audio.pcm[:2]).tolist() for audio in filter_events(events, Audio)]
    assert frame_headers == [[1, 75], [get_token_id("▁the"), 75], [get_token_id("▁dog"), 75]]
    assert filter_events(events, WordTimestamp) == [
        WordTimestamp("the", 0.08, 0.24),
        WordTimestamp("dog", 0.24, 0.32),
    ]
    assert events[-1] == StreamEnd()


def test_max_frames_ends_stream(tts_engine):
    (events,) = run_scheduler(
        tts_engine, [StreamOptions(live=False, max_frames=3), Text("zigzag"), EndOfInput()]
    )
    assert (len(filter_events(events, Audio)), events[-1]) == (3, StreamEnd())


def test_word_without_tokens_is_skipped(tts_engine):
    (events,) = run_scheduler(tts_engine, [StreamOptions(), Text("() the ▁ dog"), EndOfInput()])
    assert [word.text for word in filter_events(events, WordTimestamp)] == ["the", "dog"]


def test_slow_client_applies_backpressure_to_words(tts_engine):
    tts_engine.get_poll_timeout = lambda: 0  # simulates other streams that keep the script running
    (events,) = run_scheduler(
        tts_engine, [StreamOptions(), Text("zigzag " * 5000), EndOfInput()], max_iterations=3000
    )
    credit_frames = (4 << 20) // (4 * FRAME_SAMPLES)
    assert credit_frames - 10 < len(filter_events(events, Audio)) < credit_frames + 7 * 70


def test_script_is_not_polled_without_streams(tts_engine, stt_engine):
    run_scheduler(tts_engine, [StreamOptions()], [StreamOptions(), Text("the"), EndOfInput()])
    run_scheduler(stt_engine, [StreamOptions(), Audio(encode_words("the")), EndOfInput()])
    assert (tts_engine.get_poll_timeout(), stt_engine.get_poll_timeout()) == (None, None)


def test_end_of_input_sends_pending_words_and_markers_without_extra_frame_events(stt_engine):
    first, second = encode_words("the fox"), encode_words("dog")
    live, upload = run_scheduler(
        stt_engine,
        [StreamOptions(), Audio(first), Audio(second), Marker(4), EndOfInput()],
        [StreamOptions(live=False), Audio(first), Audio(second), EndOfInput()],
    )
    assert extract_words(live) == extract_words(upload)
    assert [
        event if isinstance(event, Marker) else event.words[0].text
        for event in filter_events(live, Transcript | Marker)
    ] == ["the", "fox", "dog", Marker(4)]
    assert (len(filter_events(live, FrameProcessed)), filter_events(upload, FrameProcessed)) == (6, [])
    assert live[-1] == upload[-1] == StreamEnd()


@pytest.mark.parametrize(
    ("source", "expected_message"),
    [
        ("def init(config):\n    return config['key']\n", "script.txt, line 2: KeyError: 'key'"),
        ("import sys\nsys.exit('no GPU')\n", "script.txt, line 2: SystemExit: no GPU"),
        ("def init(:\n", "SyntaxError: invalid syntax (script.txt, line 1)"),
        ("x = 1\n", "has no function `init`"),
        ("def init(config): pass\n", "must return an object with a method `run_one`"),
    ],
)
def test_script_load_error_reports_location(tmp_path, source, expected_message):
    (file := tmp_path / "script.txt").write_text(source)
    with pytest.raises(SetupError, match=re.escape(expected_message)):
        ScriptPost(PyPostConfig(type="PyPost", path="/", script=str(file)), CONTEXT)


def test_documented_example_emits_one_frame_per_word(tmp_path):
    page = (Path(__file__).parents[2] / "docs/scripts.md").read_text()
    (file := tmp_path / "beeps.py").write_text(re.search(r"```python\n(.*?)```", page, re.DOTALL)[1])
    section = parse_module_config(modules.build_tones_config(tmp_path, hertz=500)) | {"script": str(file)}
    engine = tts.ScriptTts(PyConfig.model_validate(section), CONTEXT)
    (events,) = run_scheduler(engine, [StreamOptions(), Text("the lazy dog"), EndOfInput()])
    assert [word.text for word in filter_events(events, WordTimestamp)] == ["the", "lazy", "dog"]
    assert (len(filter_events(events, Audio)), events[-1]) == (3, StreamEnd())
