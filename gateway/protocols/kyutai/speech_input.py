"""The input handling that the Py and Tts modules share."""

from collections.abc import Callable
from dataclasses import replace

from pydantic import BaseModel, Field
from starlette.websockets import WebSocket

from gateway.errors import PayloadTooLargeError
from gateway.protocols.common.speech_fields import Speed
from gateway.protocols.common.websocket import accept_websocket, iter_messages
from gateway.protocols.kyutai.speech_output import SpeechWriter
from gateway.services.container import Services
from gateway.services.synthesis.job import SynthesisJob
from gateway.services.synthesis.request import SynthesisRequest, TextTooLongError, VoiceLookup
from gateway.streams import Input, StreamOptions, Text
from gateway.supervisor.module_handle import ModuleHandle
from gateway.utils.asyncio_utils import run_until_first_complete
from gateway.wire import messages as wire

END_OF_TEXT = b"\0"


class SpeechOptions(BaseModel):
    """The gateway's additions to the fields of moshi-server."""

    language: str | None = Field(None, max_length=35)
    speed: Speed = 1
    normalize: bool | None = Field(None, description="Absent: on, except for Kyutai's models and scripts.")


class SpeechQuery(SpeechOptions):
    format: str = "OggOpus"
    voice: str | None = None
    deltas: bool = Field(False, description="Join the text messages without a space between them.")


async def serve_speech_socket(
    websocket: WebSocket,
    services: Services,
    module: ModuleHandle,
    query: SpeechQuery,
    build_options: Callable[[], StreamOptions],
    lookup: VoiceLookup,
    parse_message: Callable[[bytes | str], Input | None],
    *,
    sends_ready: bool,
) -> None:
    """A message that is parsed as None is ignored."""
    module.require_ready()
    writer = SpeechWriter(websocket, query.format)

    async def forward_input() -> None:
        async for data in iter_messages(websocket):
            if message := parse_message(data):
                await stream.send(message)

    async with accept_websocket(websocket, wire.pack_error if writer.is_msgpack else None):
        request = replace(_build_request([], build_options(), query, lookup), has_deltas=query.deltas)
        modules = services.models.list_with_fallback(module)
        with await services.synthesis.open_stream(modules, request) as stream:
            if sends_ready and writer.is_msgpack:
                await websocket.send_bytes(wire.READY_MESSAGE)
            await run_until_first_complete(forward_input(), writer.send_events(stream))


async def create_post_job(
    services: Services,
    module: ModuleHandle,
    turns: list[Text],
    options: StreamOptions,
    fields: SpeechOptions,
    lookup: VoiceLookup,
) -> SynthesisJob:
    request = _build_request(turns, options, fields, lookup)
    try:
        return await services.synthesis.create_job(services.models.list_with_fallback(module), request)
    except TextTooLongError as error:
        raise PayloadTooLargeError(f"{error.message}; the WebSocket has no limit", error.param) from error


def _build_request(
    turns: list[Text], options: StreamOptions, fields: SpeechOptions, lookup: VoiceLookup
) -> SynthesisRequest:
    """As on moshi-server, a request queues however many are pending."""
    return SynthesisRequest(
        turns,
        replace(options, language=fields.language, speed=fields.speed),
        normalize=fields.normalize,
        is_moshi_route=True,
        is_tracked=False,
        voice_lookup=lookup,
    )
