"""Property tests with seeded input: the parsers, a module's streams, and every documented route."""

import asyncio
import io
from contextlib import suppress

import msgpack
import numpy as np
import pytest
import schemathesis
from hypothesis import HealthCheck, Phase, given, settings
from hypothesis import strategies as st
from schemathesis.checks import not_a_server_error
from schemathesis.specs.openapi import checks

from gateway.audio.files import decode_file
from gateway.audio.ogg import OggOpusWriter
from gateway.audio.opus import OggOpusReader
from gateway.config.load import read_config
from gateway.errors import GatewayError
from gateway.server.module_set import create_modules
from gateway.server.options import WorkerOptions
from gateway.streams import Audio, EndOfInput, FrameProcessed, Marker, Reset, StreamOptions
from gateway.supervisor.metrics import Metrics
from gateway.utils.log_config import LogSettings
from gateway.wire import messages as wire
from testing.kyutai import FRAME_SAMPLES, encode_audio, pack_message
from testing.tiny_kyutai import generate_test_audio
from testing.worker import API_KEY, WHISPER_CONFIG
from tests.scripts import modules

SEEDED = settings(derandomize=True, deadline=None, database=None, suppress_health_check=list(HealthCheck))


@st.composite
def corrupt_bytes(draw, valid_data):
    data = bytearray(valid_data)
    for index, byte in draw(
        st.lists(st.tuples(st.integers(0, min(len(data), 400) - 1), st.integers(0, 255)), max_size=4)
    ):
        data[index] = byte
    return bytes(data[: draw(st.integers(0, 2 * len(data)))])


@settings(SEEDED, max_examples=300)
@given(st.binary(max_size=40) | corrupt_bytes(pack_message("Audio", pcm=[0.5] * 40)))
def test_messagepack_fast_path_matches_the_library(data):
    with suppress(GatewayError):
        message = wire.unpack_message(data)
        if message["type"] == "Audio":
            pcm = wire.get_float_array(message, "pcm")
            with np.errstate(all="ignore"):
                np.testing.assert_array_equal(pcm, np.array(msgpack.unpackb(data)["pcm"], np.float32))


def encode_test_ogg():
    writer = OggOpusWriter()
    return writer.headers + b"".join(map(writer.encode, generate_test_audio(0.4).reshape(-1, FRAME_SAMPLES)))


@settings(SEEDED, max_examples=150)
@given(corrupt_bytes(encode_test_ogg()))
def test_corrupt_ogg_yields_audio_or_a_gateway_error(data):
    with suppress(GatewayError):
        assert sum(map(len, OggOpusReader().decode(data))) <= 5 * FRAME_SAMPLES


FILE_FORMATS = [
    ("wav", "pcm_s16le"),
    ("flac", "flac"),
    ("mp3", "libmp3lame"),
    ("mp4", "aac"),
    ("webm", "libopus"),
]


@settings(SEEDED, max_examples=300)
@given(
    st.one_of(
        [corrupt_bytes(encode_audio(generate_test_audio(0.3), *file_format)) for file_format in FILE_FORMATS]
    )
)
def test_corrupt_file_yields_audio_or_a_gateway_error(data):
    with suppress(GatewayError):
        assert all(np.isfinite(chunk).all() for chunk in decode_file(io.BytesIO(data), 16_000, 10))


@pytest.fixture(scope="module", params=["frame_scheduler", "job_scheduler"])
def running_module(request, tmp_path_factory):
    """A module and its real engine process, without the HTTP server."""
    directory = tmp_path_factory.mktemp("module")
    script_config = f'authorized_ids = ["{API_KEY}"]' + modules.build_readout_config(directory)
    whisper_config = WHISPER_CONFIG.replace("$GATEWAY_API_KEY", API_KEY) + "batch_size = 4"
    (directory / "x.toml").write_text(
        "limits.max_load = 100\n" + (script_config if request.param == "frame_scheduler" else whisper_config)
    )
    with asyncio.Runner() as runner:
        (module,) = create_modules(
            read_config(directory / "x.toml")[0], WorkerOptions("", 0, True, LogSettings()), Metrics()
        )
        task = runner.get_loop().create_task(module.run())
        runner.run(module.wait_until_started())
        yield runner, module
        assert not task.done()


ACTIONS = st.sampled_from(["open", "open", "audio", "audio", "marker", "reset", "finish", "cancel", "wait"])


@settings(SEEDED, max_examples=40)
@given(st.lists(st.tuples(ACTIONS, st.integers(0, 3)), max_size=40))
def test_any_action_sequence_ends_each_stream_once_with_its_own_events(running_module, actions):
    runner, module = running_module

    async def run_actions():
        open_streams, ended_streams, marker_ids = [], [], {}
        for action, number in [*actions, *[("finish", 0)] * 4]:
            if action == "open" and module.get_status().used_slots < 4:
                open_streams.append(stream := await module.open_stream(StreamOptions()))
                marker_ids[stream] = []
            elif open_streams:
                stream = open_streams[number % len(open_streams)]
                match action:
                    case "audio":
                        stream.send_nowait(Audio(np.zeros(700 + number * FRAME_SAMPLES, np.float32)))
                    case "marker":
                        marker_ids[stream].append(100 * stream.id + len(marker_ids[stream]))
                        stream.send_nowait(Marker(marker_ids[stream][-1]))
                    case "reset":
                        stream.send_nowait(Reset())
                    case "wait":
                        await asyncio.sleep(0.002)
                    case "finish" | "cancel":
                        stream.send_nowait(EndOfInput()) if action == "finish" else stream.close()
                        open_streams.remove(stream)
                        ended_streams.append((stream, action))
        for stream, action in ended_streams:
            with stream:
                events = [event async for event in stream]
            echoed_ids = [event.id for event in events if isinstance(event, Marker)]
            assert echoed_ids == marker_ids[stream][: None if action == "finish" else len(echoed_ids)]
            assert all(isinstance(event, Marker | FrameProcessed) for event in events)
        assert not module.get_status().used_slots

    runner.run(asyncio.wait_for(run_actions(), 30))


def test_routes_conform_to_the_openapi_document(server):
    document = schemathesis.openapi.from_dict(server.http.get("/openapi.json").json())
    response_checks = [checks.status_code_conformance, checks.content_type_conformance]
    response_checks += [checks.response_schema_conformance, not_a_server_error]
    operations = [result.ok() for result in document.get_all_operations()]
    assert len(operations) > 15
    for operation in operations:

        @settings(SEEDED, max_examples=20, phases=[Phase.generate])
        @given(
            st.one_of([operation.as_strategy(generation_mode=mode) for mode in schemathesis.GenerationMode])
        )
        def check_operation(case):
            case.call_and_validate(
                server.url, headers={"Authorization": f"Bearer {API_KEY}"}, checks=response_checks
            )

        check_operation()
