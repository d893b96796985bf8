"""Wyoming's events, limits and errors, on a loopback server with a fake recognizer."""

import asyncio
import json
import socket
from contextlib import asynccontextmanager, suppress

import numpy as np
import pytest
import uvloop
from pydantic import ValidationError
from wyoming.asr import Transcribe
from wyoming.audio import AudioChunk, AudioStart, AudioStop
from wyoming.event import Event, async_read_event, async_write_event
from wyoming.info import Describe, Info
from wyoming.ping import Ping
from wyoming.tts import Synthesize, SynthesizeStop
from zeroconf import ServiceStateChange
from zeroconf.asyncio import AsyncServiceBrowser, AsyncZeroconf

from gateway.config.worker import LimitsConfig, WorkerConfig, WyomingConfig
from gateway.protocols.wyoming import PROTOCOL
from gateway.protocols.wyoming.discovery import SERVICE_TYPE
from gateway.services.container import Services
from gateway.streams import SAMPLE_RATE, Capabilities
from gateway.supervisor.metrics import Metrics
from tests.deepgram_api.fakes import LiveRecognizer, build_samples

FORMAT = SAMPLE_RATE, 2, 1
START, STOP = AudioStart(*FORMAT), AudioStop()


def build_chunk(*channels, sample_rate=SAMPLE_RATE):
    return AudioChunk(
        sample_rate, 2, len(channels), build_samples(*channels, sample_rate=sample_rate).tobytes()
    )


@asynccontextmanager
async def serve(capabilities=None, wyoming=None, **limit_fields):
    """Yield the server's address and its recognizer, which has one slot."""
    limits = LimitsConfig(**limit_fields)
    config = WorkerConfig(authorized_ids=[], limits=limits, wyoming=wyoming or WyomingConfig())
    module = LiveRecognizer("stt", limits, Metrics(), capabilities, batch_size=1)
    module._started_event.set()
    with socket.create_server(("127.0.0.1", 0)) as server_socket:
        task = asyncio.create_task(PROTOCOL.serve(Services(config, [module], Metrics()), server_socket))
        async with asyncio.timeout(20):
            yield server_socket.getsockname(), module
            await wait_until(lambda: not module.get_status().used_slots)
        task.cancel()
        with suppress(asyncio.CancelledError):
            await task


async def wait_until(condition):
    while not condition():  # noqa: ASYNC110
        await asyncio.sleep(0.01)


async def send_events(address, inputs):
    reader, writer = await asyncio.open_connection(*address)
    for item in inputs:
        if isinstance(item, bytes):
            writer.write(item)
        else:
            await async_write_event(item if isinstance(item, Event) else item.event(), writer)
    return reader, writer


async def receive_all(reader, writer):
    events = []
    while event := await async_read_event(reader):
        events.append(event)
    writer.close()
    return events


async def exchange(address, inputs, ends_input=True):
    reader, writer = await send_events(address, inputs)
    if ends_input:
        writer.write_eof()
    return await receive_all(reader, writer)


def run_exchange(inputs, ends_input=True, **server_options):
    async def run():
        async with serve(**server_options) as (address, module):
            return await exchange(address, inputs, ends_input), module

    return uvloop.run(run())


def get_texts(events, event_type):
    return [event.data["text"] for event in events if event.type == event_type]


@pytest.mark.parametrize("capabilities", [None, Capabilities()], ids=["utterances", "frames"])
def test_requests_follow_each_other_on_one_connection(capabilities):
    request = Transcribe("stt", "de", transcript_names=["Anna"], transcript_terms=["lamp"])
    first = [request, START, build_chunk("1110"), build_chunk("1110", "3330", sample_rate=16_000), STOP]
    events, module = run_exchange(
        [*first, Event("unknown"), build_chunk("333"), STOP, STOP], capabilities=capabilities
    )
    assert get_texts(events, "transcript") == ["W1 W2", "W3", ""]
    types = [event.type for event in events]
    end = types.index("transcript")
    assert (types[0], types[end + 1], events[end].data["language"]) == (
        "transcript-start",
        "transcript-stop",
        "de",
    )
    chunks = get_texts(events[:end], "transcript-chunk")
    assert (chunks[0], chunks[-1]) == ("W1", "W1 W2")
    assert [(options.language, options.keywords) for options in module.received_options[:2]] == [
        ("de", ("lamp", "Anna")),
        (None, ()),
    ]


def test_describe_and_ping():
    inputs = [Event("select-program", {"name": "gateway"}), Describe(), Ping("x")]
    (info, pong), _ = run_exchange(inputs, wyoming=WyomingConfig(languages=["en-US", "fr"]))
    ((model,),) = [program.models for program in Info.from_event(info).asr]
    assert (model.name, model.languages, info.data["tts"], pong.data) == (
        "stt",
        ["en", "fr"],
        [],
        {"text": "x"},
    )


@pytest.mark.parametrize(
    ("inputs", "code", "text"),
    [
        ([b"GET / HTTP/1.1\r\n\r\n"], "invalid_request", "not valid JSON"),
        ([b"[]\n"], "invalid_request", "JSON object"),
        ([b'{"type": 1}\n'], "invalid_request", "type"),
        ([b'{"type": "x", "payload_length": -1}\n'], "invalid_request", "payload_length"),
        ([b'{"type": "x", "data_length": 1}\n\xff'], "invalid_request", "the data"),
        ([START, b'{"type": "x", "payload_length": 99999999999}\n'], "too_large", "over the limit"),
        ([START, bytes(1 << 20)], "too_large", "header"),
        ([START, build_chunk("1" * 30)], "too_large", "longer than"),
        ([AudioStart(0, 2, 1)], "invalid_request", "rate"),
        ([START, AudioChunk(16_000, 5, 1, b"x")], "invalid_request", "width"),
        ([START, Event("audio-chunk")], "invalid_request", "rate"),
        ([START, START], "invalid_request", "not allowed"),
        ([SynthesizeStop()], "invalid_request", "synthesize-start"),
        ([Event("select-program", {"name": "x"})], "invalid_request", "only program"),
        ([Transcribe("other"), START], "model_not_found", "unknown model"),
        ([Synthesize("Hi.")], "model_not_found", "text to speech"),
        ([Synthesize("<speak/>", text_format="ssml")], "invalid_request", "text_format"),
        ([], "idle", "no event"),
        ([START, build_chunk("111")], "idle", "no event"),
        ([START, b'{"type": "audio-chunk", "payload_length": 9}\nabc'], "idle", "incomplete"),
    ],
)
def test_bad_input_gets_an_error_and_the_connection_ends(inputs, code, text):
    idle_s = 0.1 if code == "idle" else 60
    events, _ = run_exchange(inputs, ends_input=False, idle_s=idle_s, upload_seconds=2)
    assert (events[-1].type, events[-1].data["code"]) == ("error", code)
    assert text in events[-1].data["text"] and not get_texts(events, "transcript")


def test_mutated_events_never_cause_an_internal_error():
    values = [None, True, -1, 0, 2, 16_000, 1.5, 10**30, "", "x", [], ["x"], {}, {"name": 1}]
    fields = ["rate", "width", "channels", "name", "language", "text", "voice", "transcript_names"]
    types = [
        "audio-start",
        "audio-chunk",
        "audio-stop",
        "transcribe",
        "synthesize",
        "synthesize-start",
        "ping",
    ]
    rng = np.random.default_rng(0)

    def build_event():
        data = START.event().data | {str(rng.choice(fields)): values[rng.integers(len(values))]}
        line = bytearray(json.dumps({"type": rng.choice(types), "data": data, "payload_length": 3}).encode())
        if rng.random() < 0.1:
            line[rng.integers(len(line))] = rng.integers(256)
        return bytes(line) + b"\nabc"

    async def run():
        async with serve() as (address, _):
            return [await exchange(address, [build_event() for _ in range(4)]) for _ in range(150)]

    codes = {event.data["code"] for events in uvloop.run(run()) for event in events if event.type == "error"}
    assert codes == {"invalid_request", "model_not_found"}


def test_full_module_refuses_and_a_disconnect_releases_the_slot():
    async def run():
        async with serve(queue_s=0.05) as (address, module):
            _, writer = await send_events(address, [START])
            await wait_until(lambda: module.get_status().used_slots)
            (error,) = await exchange(address, [START])
            writer.transport.abort()
            return error

    assert uvloop.run(run()).data["code"] == "overloaded"


def test_transcription_that_a_drain_cuts_short_is_an_error():
    async def run():
        async with serve() as (address, module):
            connection = await send_events(address, [START, build_chunk("111")])
            await wait_until(lambda: module.get_status().used_slots)
            module.finish_live_transcriptions()
            return await receive_all(*connection)

    events = uvloop.run(run())
    assert (events[-1].data["code"], get_texts(events, "transcript")) == ("unavailable", [])


def test_zeroconf_announces_and_withdraws_the_service_on_loopback():
    async def run():
        changes = asyncio.Queue()
        async with AsyncZeroconf(interfaces=["127.0.0.1"]) as zeroconf, asyncio.timeout(20):
            handlers = [lambda name, state_change, **_: changes.put_nowait((name, state_change))]
            async with AsyncServiceBrowser(zeroconf.zeroconf, SERVICE_TYPE, handlers=handlers):
                async with serve(wyoming=WyomingConfig(listen="127.0.0.1:0", zeroconf=True)) as (address, _):
                    name, _ = await changes.get()
                    service = await zeroconf.async_get_service_info(SERVICE_TYPE, name)
                    assert (*service.parsed_addresses(), service.port) == address
                while await changes.get() != (name, ServiceStateChange.Removed):
                    pass

    uvloop.run(run())


@pytest.mark.parametrize(
    "fields", [{"listen": "10300"}, {"listen": "a:70000"}, {"listen": "::1:5"}, {"zeroconf": True}]
)
def test_invalid_config(fields):
    with pytest.raises(ValidationError, match=r"HOST:PORT|requires listen"):
        WyomingConfig(**fields)


def test_it_is_off_by_default():
    assert PROTOCOL.get_address(WorkerConfig(authorized_ids=[])) is None
