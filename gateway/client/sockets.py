"""The WebSocket routes, which also work against moshi-server. Audio is mono float32 at 24 kHz.

Each instance is one connection. Send and iterate from separate tasks.
"""

import asyncio
import math
from collections.abc import AsyncIterator, Sequence
from contextlib import suppress
from typing import Any, ClassVar

import numpy as np
from numpy.typing import ArrayLike
from websockets.asyncio.client import ClientConnection
from websockets.exceptions import ConnectionClosed, ConnectionClosedOK

from gateway.audio.pcm import Framer, make_silence
from gateway.client.errors import ClientError, Lost, build_stream_error
from gateway.client.events import (
    FRAME,
    SAMPLE_RATE,
    Audio,
    Mark,
    Opus,
    Partial,
    Segment,
    Spoken,
    Step,
    Text,
    Word,
    WordEnd,
)
from gateway.client.responses import ModuleHealth
from gateway.errors import NO_FREE_CHANNELS
from gateway.streams import FRAME_SECONDS, Pcm
from gateway.wire import messages as wire
from gateway.wire import tags
from gateway.wire.error_codes import parse_close_reason

CLOSE_TIMEOUT_SECONDS = 2
_END_MARKER_ID = -(2**63)
_SILENT_FRAME_MESSAGE = wire.pack_audio(make_silence(FRAME))
_MAX_MESSAGE_SAMPLES = 25 * FRAME  # far below the server's limit on the message size
_TRAILING_SILENCE_FRAMES = 6  # a frame model emits a word only after it has processed the following audio


class WebSocketSession:
    # Received messages that are buffered before backpressure applies. None: no limit.
    max_queued_messages: ClassVar[int | None] = 16

    def __init__(self, connection: ClientConnection) -> None:
        self.connection = connection

    async def send_message(self, message: bytes | str) -> None:
        """Send a message that is already encoded."""
        try:
            await self.connection.send(message)
        except ConnectionClosed as closed:
            raise _build_close_error(closed) from closed

    async def messages(self) -> AsyncIterator[bytes]:
        """Yield the received messages without decoding them, until a normal close."""
        try:
            while True:
                yield await self.connection.recv(decode=False)
        except ConnectionClosed as closed:
            if not isinstance(closed, ConnectionClosedOK) or (closed.rcvd and closed.rcvd.reason):
                raise _build_close_error(closed) from closed

    async def close(self) -> None:
        # The server's Close frame is queued behind the unread messages.
        discard_task = asyncio.create_task(self._discard_messages())
        try:
            await self.connection.close()
        finally:
            discard_task.cancel()

    async def _build_error(self, message: str) -> ClientError:
        """An error message is only text. Its code is in the Close frame that follows it."""
        if message != NO_FREE_CHANNELS:  # which may come from moshi-server, and needs no code
            with suppress(TimeoutError):
                async with asyncio.timeout(CLOSE_TIMEOUT_SECONDS):
                    await self._discard_messages()
        return build_stream_error(message, parse_close_reason(self.connection.close_reason or "")[1])

    async def _discard_messages(self) -> None:
        with suppress(ConnectionClosed, RuntimeError):  # RuntimeError: another task is already receiving
            async for _ in self.connection:
                pass


def _validate_pcm(pcm: ArrayLike) -> Pcm:
    samples = np.asarray(pcm)
    # Integer or multichannel samples would be decoded as noise, and give a wrong transcript without an error.
    if samples.ndim != 1 or samples.dtype.kind != "f":
        raise ValueError(f"expected mono floats from -1 to 1; got {samples.dtype} of shape {samples.shape}")
    return samples.astype(np.float32, copy=False)


def _build_close_error(closed: ConnectionClosed) -> ClientError:
    if closed.rcvd is None:
        return Lost("the connection to the server was lost")
    if not closed.rcvd.reason:
        return Lost("the server closed the connection")
    return build_stream_error(*parse_close_reason(closed.rcvd.reason), closed.rcvd.code)


class _MessagePackSession(WebSocketSession):
    async def _unpack_or_raise(self, data: bytes) -> dict[str, Any]:
        """Decode a message, and raise it if it is an `Error`."""
        message = wire.unpack_message(data)
        if message["type"] == "Error":
            raise await self._build_error(message["message"])
        return message

    async def ready(self) -> None:
        """Wait for the `Ready` message, which grants a slot. Optional: Asr and Tts modules never send it."""
        async for data in self.messages():
            await self._unpack_or_raise(data)
            return
        raise Lost("the server closed the connection")


class Transcription(_MessagePackSession):
    """Streaming speech to text. After `finish`, iteration ends with the last word."""

    max_queued_messages = None  # a caller may send all of its audio before it reads an event
    _padding_task: asyncio.Task[None] | None = None
    _prefix_seconds = 0.0

    async def send_silence_prefix(self, module: ModuleHealth) -> None:
        """Send the leading silence that `module` requires, before any audio. Word times exclude it."""
        frame_count = math.ceil(round(module.details.get("silence_prefix_s", 0) * SAMPLE_RATE) / FRAME)
        self._prefix_seconds = frame_count * FRAME_SECONDS
        await self.send(make_silence(frame_count * FRAME))

    async def send(self, pcm: ArrayLike) -> None:
        """Send any number of samples."""
        samples = _validate_pcm(pcm)
        for start in range(0, len(samples), _MAX_MESSAGE_SAMPLES):
            await self.send_message(wire.pack_audio(samples[start : start + _MAX_MESSAGE_SAMPLES]))

    async def mark(self, id: int) -> None:
        """Request a `Mark` after the words of the audio so far. A frame model needs more audio to emit it."""
        await self.send_message(wire.pack_message("Marker", id=id))

    async def finish(self) -> None:
        for _ in range(_TRAILING_SILENCE_FRAMES):
            await self.send_message(_SILENT_FRAME_MESSAGE)
        await self.mark(_END_MARKER_ID)
        self._padding_task = asyncio.create_task(self._send_padding())

    async def _send_padding(self) -> None:
        """The protocol has no end-of-input message, so silence flushes the model's delay."""
        with suppress(ClientError):
            while True:
                await self.send_message(_SILENT_FRAME_MESSAGE)
                await asyncio.sleep(FRAME_SECONDS / 2)

    async def close(self) -> None:
        if self._padding_task:
            self._padding_task.cancel()
        await super().close()

    def _subtract_prefix(self, time: float) -> float:
        return max(time - self._prefix_seconds, 0.0)

    def _parse_word(self, fields: dict[str, Any]) -> Word:
        return Word(fields["text"], self._subtract_prefix(fields["start_time"]), fields.get("confidence"))

    async def __aiter__(self) -> AsyncIterator[Word | WordEnd | Partial | Segment | Step | Mark]:
        async for data in self.messages():
            message = await self._unpack_or_raise(data)
            match message["type"]:
                case "Step":
                    yield Step(message["step_idx"], message["prs"], message["buffered_pcm"])
                case "Word":
                    yield self._parse_word(message)
                case "EndWord":
                    yield WordEnd(self._subtract_prefix(message["stop_time"]))
                case "Partial":
                    yield Partial(message["text"], list(map(self._parse_word, message["words"])))
                case "Segment":
                    start, stop = map(self._subtract_prefix, (message["start_time"], message["stop_time"]))
                    yield Segment(message["text"], start, stop, message.get("language"))
                case "Marker" if message["id"] == _END_MARKER_ID:
                    return
                case "Marker":
                    yield Mark(message["id"])
        raise Lost("the server ended the stream before the end of the audio")


class Speech(_MessagePackSession):
    """Streaming text to speech. After `finish`, iteration ends with the last audio."""

    async def send(self, text: str) -> None:
        """Send whole words or, if the session has `deltas=True`, pieces of any size."""
        await self.send_message(text)

    async def finish(self) -> None:
        await self.send_message(b"\0")

    async def __aiter__(self) -> AsyncIterator[Audio | Spoken]:
        async for data in self.messages():
            message = await self._unpack_or_raise(data)
            match message["type"]:
                case "Audio":
                    yield Audio(wire.get_float_array(message, "pcm"))
                case "Text":
                    yield Spoken(message["text"], message["start_s"], message["stop_s"])


class _TaggedSession(WebSocketSession):
    async def __aiter__(self) -> AsyncIterator[Opus | Text]:
        async for data in self.messages():
            match data[:1]:
                case tags.AUDIO:
                    yield Opus(data[1:])
                case tags.TEXT:
                    yield Text(data[1:].decode(errors="replace"))
                case tags.ERROR:
                    raise await self._build_error(data[1:].decode(errors="replace"))

    async def decoded(self) -> AsyncIterator[Audio | Text]:
        """Iterate with each `Opus` event decoded to `Audio`."""
        from gateway.audio.opus import OggOpusReader

        opus_reader = OggOpusReader()
        async for event in self:
            if isinstance(event, Text):
                yield event
            else:
                for pcm in opus_reader.decode(event.pages):
                    yield Audio(pcm)


class RoomListener(_TaggedSession):
    """Receives a room's audio and text from the time of connection."""


class RoomSender(_TaggedSession):
    """A room's only producer. The server broadcasts each frame on arrival, so the caller paces the frames.

    Iteration yields nothing, and raises if the server rejects the producer.
    """

    async def send(self, codes: Sequence[int]) -> None:
        """Send one Mimi frame."""
        await self.send_message(tags.pack_codes(codes))

    async def send_text(self, text: str) -> None:
        await self.send_message(tags.TEXT + text.encode())


class Conversation(_TaggedSession):
    """A full-duplex model, which runs one step for each input frame."""

    def __init__(self, connection: ClientConnection) -> None:
        from gateway.audio.ogg import OggOpusWriter

        super().__init__(connection)
        self._framer, self._opus_writer = Framer(), OggOpusWriter()
        self._unsent_headers = OggOpusWriter.headers

    async def send(self, pcm: ArrayLike) -> None:
        for frame in self._framer.add_samples(_validate_pcm(pcm)):
            headers, self._unsent_headers = self._unsent_headers, b""
            await self.send_message(tags.AUDIO + headers + self._opus_writer.encode(frame))
