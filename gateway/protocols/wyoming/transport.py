"""Reads and writes events, within limits of size and time.

The package's own reader accepts any length, and treats a malformed event as a disconnect.
"""

import asyncio
import io
from contextlib import suppress
from typing import Any

from pydantic_core import from_json
from wyoming.error import Error
from wyoming.event import Event, Eventable, async_write_event, write_event

from gateway.config.worker import LimitsConfig
from gateway.errors import BadInput, GatewayError, IdleTimeoutError, PayloadTooLargeError

MAX_HEADER_BYTES = 1 << 16  # the `limit` of the StreamReader
_EVENT_TIMEOUT_SECONDS = 10.0  # from an event's header to its last byte
_LINGER_SECONDS = 10.0


class EventTransport:
    def __init__(
        self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter, limits: LimitsConfig
    ) -> None:
        self._reader, self._writer, self._limits = reader, writer, limits
        writer.transport.set_write_buffer_limits(0)  # so that the kernel has all that `send` has sent

    @property
    def is_congested(self) -> bool:
        return self._writer.transport.get_write_buffer_size() > 0

    async def receive(self) -> Event | None:
        """Return None if the client has closed its side between two events."""
        timeout_seconds, expected = self._limits.idle_s, "no event"
        try:
            async with asyncio.timeout(timeout_seconds):
                line = await self._reader.readuntil()
            event, data_length, payload_length = self._parse_header(line)
            timeout_seconds, expected = min(timeout_seconds, _EVENT_TIMEOUT_SECONDS), "an incomplete event"
            async with asyncio.timeout(timeout_seconds):
                body = await self._reader.readexactly(data_length + payload_length)
        except TimeoutError:
            raise IdleTimeoutError(f"{expected} for {timeout_seconds:g} s") from None
        except asyncio.LimitOverrunError:
            raise PayloadTooLargeError(f"the header is over the limit of {MAX_HEADER_BYTES} bytes") from None
        except asyncio.IncompleteReadError as error:
            if error.partial or error.expected:
                raise BadInput("the input ended within an event") from None
            return None
        if data_length:
            event.data |= _parse_object(body[:data_length], "the data")
        event.payload = body[data_length:]
        return event

    async def send(self, message: Eventable) -> None:
        """Raise ConnectionError if the client has disconnected, or reads nothing for `limits.idle_s`."""
        if self._writer.is_closing():
            raise ConnectionResetError
        try:
            async with asyncio.timeout(self._limits.idle_s):
                await async_write_event(message.event(), self._writer)
        except TimeoutError:
            self._writer.transport.abort()
            raise ConnectionAbortedError from None

    def send_droppable(self, message: Eventable) -> None:
        """Never block: Home Assistant reads nothing until it has sent all of its audio."""
        if not (self.is_congested or self._writer.is_closing()):
            write_event(message.event(), buffer := io.BytesIO())
            self._writer.write(buffer.getvalue())

    async def send_error(self, error: GatewayError) -> None:
        """End the output, since Home Assistant would otherwise wait for a result.

        Input is discarded for a while, because closing with unread input resets the connection, and the
        client may then lose the error.
        """
        with suppress(OSError):
            await self.send(Error(error.message, error.code))
            if not self._writer.is_closing():
                self._writer.write_eof()
            async with asyncio.timeout(min(_LINGER_SECONDS, self._limits.idle_s)):
                while await self._reader.read(MAX_HEADER_BYTES):
                    pass

    def _parse_header(self, line: bytes) -> tuple[Event, int, int]:
        header = _parse_object(line, "the header")
        event_type, data = header.get("type"), header.get("data") or {}
        if not (isinstance(event_type, str) and isinstance(data, dict)):
            raise BadInput("the header must have a string as `type`, and an object as `data` if it has any")
        data_length, payload_length = (
            _get_length(header, name) for name in ("data_length", "payload_length")
        )
        if data_length + payload_length > (limit := self._limits.message_bytes):
            raise PayloadTooLargeError(f"the event is over the limit of {limit} bytes")
        return Event(event_type, data), data_length, payload_length


def _get_length(header: dict[str, Any], name: str) -> int:
    length = header.get(name) or 0
    if type(length) is not int or length < 0:
        raise BadInput(f"{name}: must be a non-negative integer", name)
    return length


def _parse_object(data: bytes, description: str) -> dict[str, Any]:
    try:
        value = from_json(data, allow_inf_nan=False)
    except ValueError as error:
        raise BadInput(f"{description} is not valid JSON: {error}") from error
    if not isinstance(value, dict):
        raise BadInput(f"{description} must be a JSON object")
    return value
