import asyncio
import socket
import subprocess
import sys

import numpy as np
import pytest

from gateway.client import (
    Audio,
    Client,
    Mark,
    Opus,
    Partial,
    Rejected,
    Segment,
    Spoken,
    Step,
    Text,
    Unreachable,
    Word,
    WrongKey,
)
from testing import kyutai
from testing.worker import API_KEY
from tests.conftest import SENTENCE


def run_with_client(worker, operation, key=API_KEY):
    async def run_operation():
        async with Client(worker.url, key) as client:
            return await operation(client)

    return asyncio.run(run_operation())


def filter_events(event_type, events):
    return [event for event in events if isinstance(event, event_type)]


def test_import_loads_neither_torch_nor_the_server():
    code = "import sys, gateway.client; print({'torch', 'fastapi', 'starlette', 'av'} & set(sys.modules))"
    assert subprocess.check_output([sys.executable, "-c", code], text=True).strip() == "set()"


def test_live_transcription_ends_after_its_last_word(worker, speech):
    async def run_session(client):
        async with client.transcription(language="en") as stream:
            await stream.ready()
            await stream.send(speech)
            await stream.mark(7)
            await stream.finish()
            return [event async for event in stream]

    events = run_with_client(worker, run_session)
    assert kyutai.normalize_transcript(
        " ".join(word.text for word in filter_events(Word, events))
    ) == kyutai.normalize_transcript(SENTENCE)
    assert filter_events(Mark, events) == [Mark(7)]
    assert len(filter_events(Step, events)) >= len(speech) // kyutai.FRAME_SAMPLES


def test_live_transcription_yields_partials_confidence_and_segments(worker, speech):
    async def run_session(client):
        async with client.transcription(partials=True, confidence=True) as stream:
            has_partial = asyncio.Event()

            async def send_speech():
                """Repeat the sentence in real time, because a busy machine delays the first partial."""
                for _ in range(10):
                    for frame in speech.reshape(-1, kyutai.FRAME_SAMPLES):
                        await stream.send(frame)
                        await asyncio.sleep(0 if has_partial.is_set() else 0.08)
                    if has_partial.is_set():
                        break
                await stream.finish()

            send_task, events = asyncio.create_task(send_speech()), []
            async for event in stream:
                events.append(event)
                if isinstance(event, Partial):
                    has_partial.set()
            await send_task
            return events

    events = run_with_client(worker, run_session)
    first, *_, last = filter_events(Partial, events)
    assert first.words and first.text == " ".join(word.text for word in first.words)
    assert last == Partial("", [])
    words, segments = filter_events(Word, events), filter_events(Segment, events)
    assert all(0 <= word.confidence <= 1 for word in words)
    assert " ".join(segment.text for segment in segments) == " ".join(word.text for word in words)
    assert {segment.language for segment in segments} == {"en"}


@pytest.mark.parametrize("name", ["partials", "confidence"])
def test_a_flag_that_is_not_a_boolean_is_rejected(worker, name):
    async def run_session(client):
        async with client.transcription(**{name: "maybe"}):
            pass

    with pytest.raises(Rejected, match=f"{name}: expected true or false"):
        run_with_client(worker, run_session)


def test_post_route_takes_keywords_and_confidence(worker, speech):
    query = {"confidence": "true", "keywords[]": ["Fresh Bread"], "prompt": "At the market."}
    *messages, segment = worker.http.post(
        kyutai.ASR_PATH, params=query, content=kyutai.encode_audio(speech)
    ).json()
    assert all(0 <= message["confidence"] <= 1 for message in messages if message["type"] == "Word")
    assert (segment["type"], segment["language"]) == ("Segment", "en")
    assert kyutai.normalize_transcript(segment["text"]) == kyutai.normalize_transcript(SENTENCE)


def test_speech_with_an_explicit_path_yields_audio_and_timestamps(worker):
    async def run_session(client):
        async with client.speech(path=kyutai.TTS_PATH) as stream:
            await stream.send("Good morning.")
            await stream.finish()
            return [event async for event in stream]

    events = run_with_client(worker, run_session)
    assert [word.text for word in filter_events(Spoken, events)] == ["Good", "morning."]
    assert np.abs(np.concatenate([audio.pcm for audio in filter_events(Audio, events)])).max() > 0.1


def test_post_audio_returns_word_messages(worker, speech):
    words = run_with_client(
        worker, lambda client: client.post_audio(kyutai.ASR_PATH, kyutai.encode_audio(speech))
    )
    assert kyutai.normalize_transcript(kyutai.extract_text(words)) == kyutai.normalize_transcript(SENTENCE)


def test_room_listener_receives_sender_audio_and_text(worker):
    async def run_session(client):
        async with client.room_listener() as listener, client.room_sender("lobby") as sender:
            await sender.send([1] * 8)
            await sender.send_text("olá")
            events = []
            async for event in listener:
                events.append(event)
                if isinstance(event, Text):
                    break
            return events

    *pages, text = run_with_client(worker, run_session)
    assert text == Text("olá")
    assert len(filter_events(Opus, pages)) == 2
    assert pages[0].pages.startswith(b"OggS")


@pytest.mark.parametrize(
    ("open_session", "key", "error_type", "message", "code"),
    [
        (lambda client: client.speech(), "wrong-é", WrongKey, "wrong", "invalid_api_key"),
        (lambda client: client.speech(), "", WrongKey, "missing", "invalid_api_key"),
        (lambda client: client.speech(voice="ljspeach"), API_KEY, Rejected, "ljspeech", "invalid_request"),
        (lambda client: client.speech("whisper"), API_KEY, Rejected, "available: hibari, piper", None),
        (lambda client: client.conversation(), API_KEY, Rejected, "no module for duplex", None),
        (lambda client: client.room_sender("attic"), API_KEY, Rejected, "unknown room", "invalid_request"),
    ],
)
def test_rejection_has_a_type_a_message_and_a_code(worker, open_session, key, error_type, message, code):
    async def run_session(client):
        async with open_session(client) as stream:
            return [event async for event in stream]

    with pytest.raises(error_type, match=message) as raised:
        run_with_client(worker, run_session, key)
    assert raised.value.code == code


def test_closed_port_raises_unreachable():
    async def check_requests(url):
        async with Client(url) as client:
            with pytest.raises(Unreachable, match="Connection refused"):
                await client.health()
            with pytest.raises(Unreachable, match="Connection refused"):
                async with client.speech(path="/tts"):
                    pass

    with socket.socket() as unused_socket:
        unused_socket.bind(("127.0.0.1", 0))
        asyncio.run(check_requests(f"127.0.0.1:{unused_socket.getsockname()[1]}"))


@pytest.mark.parametrize(
    ("input_url", "expected"),
    [
        ("localhost:8080", "http://localhost:8080"),
        ("wss://speech.example/eu/", "https://speech.example/eu"),
        ("HTTP://[::1]:9/v1", "http://[::1]:9"),
        ("http://127.0.0.1:8080/console/#key=abc", "http://127.0.0.1:8080"),
    ],
)
def test_base_url_is_normalized(input_url, expected):
    assert Client(input_url).url == expected


@pytest.mark.parametrize("input_url", ["", "ftp://host", "host:port", "host:99999"])
def test_malformed_url_raises_unreachable(input_url):
    with pytest.raises(Unreachable, match="HOST:PORT"):
        Client(input_url)
