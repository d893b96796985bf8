"""The events of one connection, which runs one request at a time."""

import asyncio

from wyoming.event import Event
from wyoming.ping import Pong

from gateway.errors import BadInput
from gateway.protocols.common.json_websocket import validate_message
from gateway.protocols.wyoming.info import PROGRAM_NAME, build_info
from gateway.protocols.wyoming.schemas import (
    PingData,
    SynthesizeData,
    SynthesizeStartData,
    TextData,
    TranscribeData,
)
from gateway.protocols.wyoming.synthesis import StreamingSynthesis, synthesize_text
from gateway.protocols.wyoming.transcription import Transcription
from gateway.protocols.wyoming.transport import EventTransport
from gateway.services.container import Services

_REQUEST_EVENT_TYPES = {
    *("transcribe", "audio-start", "audio-chunk", "audio-stop"),
    *("synthesize", "synthesize-start", "synthesize-chunk", "synthesize-stop"),
}


class Session:
    def __init__(self, services: Services, transport: EventTransport) -> None:
        self._services, self._transport = services, transport
        self._tasks = asyncio.TaskGroup()
        self._transcribe_data = TranscribeData()  # for the next audio
        self._request: Transcription | StreamingSynthesis | None = None
        self._result_task: asyncio.Task[None] | None = None

    async def run(self) -> None:
        """Return when the input ends. Errors are raised in an `ExceptionGroup`."""
        try:
            async with self._tasks:
                while event := await self._transport.receive():
                    await self._handle_event(event)
                    if event.type != "audio-chunk":
                        await asyncio.sleep(0)  # buffered events would otherwise block other clients
                if self._result_task:
                    self._result_task.cancel()
        finally:
            if self._request:
                self._request.close()

    async def _handle_event(self, event: Event) -> None:
        """The protocol requires a server to ignore the types that it does not know."""
        services, transport, data = self._services, self._transport, event.data
        match event.type, self._request:
            case "audio-chunk", Transcription() as transcription:
                await transcription.add_audio(data, event.payload or b"")
            case "audio-start" | "audio-chunk" | "audio-stop", None:
                self._start_request(await Transcription.open(services, transport, self._transcribe_data))
                self._transcribe_data = TranscribeData()
                await self._handle_event(Event("audio-chunk", data) if event.type == "audio-start" else event)
            case ("audio-stop", Transcription()) | ("synthesize-stop", StreamingSynthesis()):
                await self._finish_request()
            case "transcribe", None:
                self._transcribe_data = validate_message(TranscribeData, data)
            case "synthesize", None:
                await synthesize_text(services, transport, validate_message(SynthesizeData, data))
            case "synthesize-start", None:
                start_data = validate_message(SynthesizeStartData, data)
                self._start_request(await StreamingSynthesis.open(services, transport, start_data))
            case "synthesize-chunk", StreamingSynthesis() as synthesis:
                await synthesis.add_text(validate_message(TextData, data).text)
            case "synthesize", StreamingSynthesis():
                pass  # it repeats the chunks, for servers that cannot stream
            case "describe", _:
                await transport.send(await build_info(services))
            case "ping", _:
                await transport.send(Pong(validate_message(PingData, data).text))
            case "select-program", _ if data.get("name") != PROGRAM_NAME:
                raise BadInput(f"name: the only program is {PROGRAM_NAME!r}", "name")
            case "synthesize-chunk" | "synthesize-stop", None:
                raise BadInput(f"{event.type} requires an earlier synthesize-start")
            case name, _ if name in _REQUEST_EVENT_TYPES:
                raise BadInput(f"{name} is not allowed before the open request has been stopped")

    def _start_request(self, request: Transcription | StreamingSynthesis) -> None:
        self._request, self._result_task = request, self._tasks.create_task(request.send_results())

    async def _finish_request(self) -> None:
        assert self._request and self._result_task
        await self._request.end_input()
        await asyncio.wait([self._result_task])
        self._request.close()
        self._request = self._result_task = None
