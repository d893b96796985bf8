"""Request and reply exchanges on the socket protocols, for benchmarks that use several of them."""

import asyncio
import json
import re
from collections.abc import Iterable, Iterator

from websockets.sync.client import connect
from wyoming.client import AsyncClient
from wyoming.event import Event

from testing.worker import API_KEY, Worker

DEEPGRAM_HEADERS = {"Authorization": f"Token {API_KEY}"}
WYOMING_CONFIG = 'wyoming.listen = "127.0.0.1:0"\n'


def get_wyoming_uri(worker: Worker) -> str:
    return re.findall(r"tcp://\S+", worker.output)[0]


def exchange_json(url: str, messages: Iterable[dict], last_type: str) -> Iterator[dict]:
    """Yield the JSON messages up to the first of `last_type`."""
    with connect(url, max_queue=None) as socket:
        for message in messages:
            socket.send(json.dumps(message))
        for data in iter(lambda: socket.recv(300), None):
            if isinstance(data, str):
                yield (message := json.loads(data))
                assert message["type"] != "error", message
                if message["type"] == last_type:
                    return


def exchange_wyoming(worker: Worker, events: Iterable[Event], last_type: str) -> list[Event]:
    """Return the replies up to the first of `last_type`."""

    async def exchange_events() -> list[Event]:
        async with AsyncClient.from_uri(get_wyoming_uri(worker)) as client:
            for event in events:
                await client.write_event(event)
            replies = [await client.read_event()]
            while replies[-1].type != last_type:
                assert replies[-1].type != "error", replies[-1]
                replies.append(await client.read_event())
            return replies

    return asyncio.run(exchange_events())


def _join_deepgram_transcripts(channels: Iterable[dict]) -> str:
    return " ".join(channel["alternatives"][0]["transcript"] for channel in channels)


def upload_to_deepgram(worker: Worker, file: bytes) -> str:
    response = worker.http.post("/v1/listen", headers=DEEPGRAM_HEADERS, content=file).raise_for_status()
    return _join_deepgram_transcripts(response.json()["results"]["channels"])


def stream_to_deepgram(worker: Worker, chunks: Iterable[bytes], **query: str | int) -> str:
    url = worker.get_websocket_url("/v1/listen", auth_id=None, **query)
    with connect(url, additional_headers=DEEPGRAM_HEADERS, max_queue=None) as socket:
        for chunk in chunks:
            socket.send(chunk)
        socket.send(json.dumps({"type": "CloseStream"}))
        messages = [json.loads(data) for data in socket]
    return _join_deepgram_transcripts(item["channel"] for item in messages if item["type"] == "Results")
