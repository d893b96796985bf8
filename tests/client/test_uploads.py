"""The inputs and the concurrency of `gateway transcribe`, and the requests that the client builds."""

import asyncio
import os
from pathlib import Path

import httpx
import pytest

from gateway.cli.file_uploads import AdaptiveLimiter, upload_files
from gateway.cli.input_files import find_input_files, map_output_paths
from gateway.client import Busy, Client, Lost
from gateway.streams import Capabilities
from testing.worker import API_KEY
from tests.openai_api.fake_server import encode_channels, serve_recognizers


def create_files(directory, *names):
    for name in names:
        (directory / name).parent.mkdir(parents=True, exist_ok=True)
        (directory / name).write_text(name)


def list_outputs(*arguments):
    stems = find_input_files([Path(argument) for argument in arguments], pytest.fail)
    return [(str(file), str(output)) for file, output in map_output_paths(stems, Path(), ".txt").items()]


def test_directory_is_mirrored_in_order_without_collisions(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    create_files(
        tmp_path / "in",
        "z.MP4",
        "b/c.1.flac",
        "a.wav.mp3",
        "a.wav",
        "a.mp3",
        "notes.txt",
        ".a.wav",
        ".git/a.wav",
    )
    os.mkfifo("in/pipe.wav")
    Path("in/loop").symlink_to(".")
    assert list_outputs("in") == [
        *[(f"in/{name}", f"{name}.txt") for name in ("a.mp3", "a.wav", "a.wav.mp3")],
        ("in/b/c.1.flac", "b/c.1.txt"),
        ("in/z.MP4", "z.txt"),
    ]


def test_several_directories_are_mirrored_from_their_common_ancestor(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    create_files(tmp_path, "y/calls/a.wav", "x/calls/a.wav", "empty/notes.txt")
    assert list_outputs("y/calls", "x/calls", "x") == [
        (f"{name}/calls/a.wav", f"{name}/calls/a.txt") for name in "yx"
    ]
    errors = []
    assert find_input_files([Path("empty")], errors.append) == {}
    assert errors == ["empty: the directory has no audio or video files"]


class LimitedClient:
    """Serves `slot_count` uploads at once. A file's content selects its error."""

    def __init__(self, slot_count):
        self.slot_count, self.active_count, self.peak_count = slot_count, 0, 0

    async def transcribe(self, file, **_):
        if self.active_count == self.slot_count:
            raise Busy("no slot")
        self.active_count += 1
        self.peak_count = max(self.peak_count, self.active_count)
        await asyncio.sleep(0.001)
        self.active_count -= 1
        file.seek(0)
        if (name := file.read().decode()) in ("crash", "disconnect"):
            raise Lost(name, code="internal" if name == "crash" else None)
        return name


@pytest.mark.parametrize(("slot_count", "expected_peak_count"), [(64, 4), (2, 2), (1, 1)])
def test_uploads_are_concurrent_and_continue_after_a_failure(tmp_path, slot_count, expected_peak_count):
    names = ["crash", *"abcdefg"]
    create_files(tmp_path, *names)
    client, results = LimitedClient(slot_count), []
    asyncio.run(upload_files(client, [tmp_path / name for name in names], {}, 4, results.append))
    expected = {("crash", None, "crash"), *((name, name, None) for name in names[1:])}
    assert {(result.path.name, result.transcript, result.error) for result in results} == expected
    assert client.peak_count == expected_peak_count


def test_lost_connection_and_persistent_overload_are_raised(tmp_path):
    create_files(tmp_path, "disconnect")
    with pytest.raises(Lost):
        asyncio.run(upload_files(LimitedClient(1), [tmp_path / "disconnect"], {}, 4, pytest.fail))
    with pytest.raises(Busy):
        asyncio.run(AdaptiveLimiter(4).run_request(lambda: LimitedClient(0).transcribe(None)))


def run_with_app(http, operation):
    async def run_operation():
        async with Client(key=API_KEY) as client:
            client._http_client = httpx.AsyncClient(
                transport=httpx.ASGITransport(http.app),
                base_url=str(http.base_url),
                headers=dict(http.headers),
            )
            return await operation(client)

    return asyncio.run(run_operation())


def test_transcribe_sends_booleans_and_lists():
    form = {"multichannel": True, "keywords": ["Ann Lee", "Bo"], "timestamp_granularities": ("segment",)}
    with serve_recognizers({}) as (http, module):
        result = run_with_app(http, lambda client: client.transcribe(encode_channels("01", "20"), **form))
    assert ([segment["channel"] for segment in result["segments"]], "words" in result) == ([1, 0], False)
    assert module.received_options[0].keywords == ("Ann Lee", "Bo")


def test_live_stream_selects_the_first_module_with_its_language(monkeypatch):
    class ConnectCalled(Exception):
        pass

    def connect(url, **_):
        raise ConnectCalled(httpx.URL(url).path)

    async def list_paths(client):
        paths = []
        for query in (
            {},
            {"language": "en"},
            {"language": "ja-JP"},
            {"languages": ["en", "ja"]},
            {"language": "de"},
        ):
            with pytest.raises(ConnectCalled) as raised:
                await client.transcription(**query).__aenter__()
            paths.append(str(raised.value))
        return paths

    monkeypatch.setattr("gateway.client.api.connect", connect)
    modules = [{"capabilities": Capabilities(languages=languages)} for languages in [("en",), ("en", "ja")]]
    with serve_recognizers(*modules) as (http, *_):
        assert run_with_app(http, list_paths) == ["/stt0", "/stt0", "/stt1", "/stt1", "/stt0"]
