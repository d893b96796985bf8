"""The wyoming package's client against a real worker, with the event sequences of Home Assistant."""

import asyncio
import re
import signal
import sys

import pytest
from wyoming.audio import AudioChunk
from wyoming.client import AsyncClient
from wyoming.info import Describe, Info
from wyoming.tts import Synthesize, SynthesizeChunk, SynthesizeStart, SynthesizeStop, SynthesizeVoice

from testing.kyutai import count_word_errors
from testing.worker import CONFIG_HEADER, Worker
from tests.conftest import SENTENCE
from tests.openai_api.snippets import extract_snippet, run_command

CONFIG = f"""{CONFIG_HEADER}speech_characters = 200
[wyoming]
listen = "127.0.0.1:0"
[modules.whisper]
type = "Whisper"
path = "/api/whisper"
model = "openai/whisper-tiny"
[modules.hibari]
type = "Hibari"
path = "/api/tts_streaming"
"""


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    with Worker(tmp_path_factory.mktemp("wyoming"), CONFIG) as worker:
        worker.wyoming_uri = re.search(r"tcp://\S+", worker.output)[0]
        yield worker
    assert "Traceback" not in worker.output and "market" not in worker.output, worker.output


async def exchange(client, inputs, last_type):
    for item in inputs:
        await client.write_event(item.event())
    events = [await client.read_event()]
    while events[-1].type != last_type:
        events.append(await client.read_event())
    return events


def run_exchange(server, inputs, last_type):
    async def run():
        async with AsyncClient.from_uri(server.wyoming_uri, read_timeout=60) as client:
            return await exchange(client, inputs, last_type)

    return asyncio.run(run())


def get_seconds(events):
    return sum(AudioChunk.from_event(event).seconds for event in events if event.type == "audio-chunk")


def test_describe_lists_models_and_voices_that_work(server):
    info = Info.from_event(*run_exchange(server, [Describe()], "info"))
    ((model,),), (program,) = [program.models for program in info.asr], info.tts
    assert model.name == "whisper" and {"en", "de", "ja"} < set(model.languages)
    assert {voice.name for voice in program.voices} == set(server.http.get("/health").json()["voices"])
    assert program.supports_synthesize_streaming and program.voices[0].languages == ["en"]
    events = run_exchange(
        server, [Synthesize("Hello.", SynthesizeVoice(program.voices[0].name))], "audio-stop"
    )
    assert events[0].type == "audio-start" and 0.3 < get_seconds(events) < 2


def test_documented_example_runs(server, tmp_path):
    code = extract_snippet(server, "wyoming.md", "Python").replace(
        "tcp://127.0.0.1:10300", server.wyoming_uri
    )
    assert count_word_errors(SENTENCE, run_command(tmp_path, sys.executable, "-c", code)) <= 2
    assert 'asr_connect{handler="all"} 1.0' in server.http.get("/metrics").text


@pytest.mark.parametrize(
    ("inputs", "code"),
    [
        ([Synthesize("Hi.", SynthesizeVoice("nobody"))], "invalid_request"),
        ([SynthesizeStart(SynthesizeVoice(speaker="3"))], "invalid_request"),
        ([Synthesize("Hallo.", SynthesizeVoice(language="de"))], "invalid_request"),
        ([Synthesize("a" * 201)], "invalid_request"),
        ([SynthesizeStart(), SynthesizeChunk("Hi."), SynthesizeChunk("a" * 199)], "invalid_request"),
    ],
)
def test_invalid_synthesis_is_refused(server, inputs, code):
    assert run_exchange(server, inputs, "error")[-1].data["code"] == code
    server.wait_until(lambda: 'gateway_slots_used{module="hibari"} 0.0' in server.http.get("/metrics").text)


def test_empty_text_completes(server):
    events = run_exchange(server, [SynthesizeStart(), SynthesizeStop()], "synthesize-stopped")
    assert [event.type for event in events] == ["audio-start", "audio-stop", "synthesize-stopped"]
    assert not get_seconds(run_exchange(server, [Synthesize("")], "audio-stop"))


def test_streaming_synthesis_starts_early_and_outlasts_sigterm(server):
    """It stops the worker, so it is the last test."""
    text = f"{SENTENCE} Then they went home."
    expected_seconds = get_seconds(run_exchange(server, [Synthesize(text)], "audio-stop"))
    chunks = [SynthesizeChunk(text[start : start + 7]) for start in range(0, len(text), 7)]

    async def run():
        async with AsyncClient.from_uri(server.wyoming_uri, read_timeout=60) as client:
            events = await exchange(client, [SynthesizeStart(), *chunks[:-1]], "audio-chunk")
            server.process.send_signal(signal.SIGTERM)
            server.wait_until(lambda: server.get_module_health("hibari")["state"] == "draining")
            refusal = await asyncio.to_thread(run_exchange, server, [Synthesize("Hi.")], "error")
            assert refusal[0].data["code"] == "unavailable"
            inputs = [chunks[-1], Synthesize(text), SynthesizeStop()]
            return events + await exchange(client, inputs, "synthesize-stopped")

    assert get_seconds(asyncio.run(run())) == pytest.approx(expected_seconds, rel=0.2)
    assert server.process.wait(10) == 0
