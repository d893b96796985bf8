"""The connection between the API process and one engine process.

Both ends are this package's code, joined by an unnamed socket pair, so messages are pickled.
The two that each frame needs are pickled as tuples, which is several times faster than as objects.
"""

import asyncio
import os
import pickle
import struct
import time
from collections.abc import Callable
from contextlib import suppress
from typing import Any

from gateway.ipc.audio_ring import AudioRingReader, AudioRingWriter
from gateway.streams import Audio, FrameProcessed

_LENGTH_PREFIX = struct.Struct("<I")
# The first item of a batch's entry. The second is the stream id, or None.
_OBJECT, _FRAME_PROCESSED, _RING_AUDIO, _RING_RELEASE = range(4)
# A batch is written at this size, which fits the socket's buffer. A tuple counts as 1.
_MAX_BATCH_SIZE, _OBJECT_SIZE = 128, 8
# The minimum interval between writes of nothing but the audio of different streams.
_COALESCING_SECONDS = 0.004
_FULL_READ_BYTES = 64 * 1024  # after a read of this size, the sender may have been blocked
# How long `drain` waits for input that is in transit: for each read, and in total.
_READ_TIMEOUT_SECONDS, _DRAIN_TIMEOUT_SECONDS = 0.01, 0.04


class IpcConnection(asyncio.Protocol):
    """Sends messages in batches: after each event loop iteration, and within a long one.

    With many live streams, a batch of only audio may wait `_COALESCING_SECONDS` for the frames of others.

    It writes to the socket directly. An asyncio transport retries a full buffer only once per iteration,
    which limits it to 27 frames per iteration for any number of streams.
    """

    def __init__(
        self,
        on_message: Callable[[int, Any], None],
        *,
        ring_writer: AudioRingWriter | None = None,
        ring_reader: AudioRingReader | None = None,
    ) -> None:
        """If one end has a `ring_writer`, the other needs a `ring_reader` of the same file."""
        self._on_message = on_message
        self._ring_writer, self._ring_reader = ring_writer, ring_reader
        self._loop = asyncio.get_running_loop()
        self._batch: list[tuple[Any, ...]] = []
        self._batch_size = 0
        self._flush_handle: asyncio.Handle | None = None
        self._is_flush_immediate = False  # for the end of this iteration, not by a timer
        self._last_flush_time = 0.0
        self._last_audio_stream_id: int | None = None
        self._write_buffer = bytearray()
        self._read_buffer = bytearray()
        self._is_input_pending = False
        self._read_event = asyncio.Event()
        self._written_event = asyncio.Event()
        self._written_event.set()
        self.closed = self._loop.create_future()

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        self._transport = transport
        self._descriptor = os.dup(transport.get_extra_info("socket").fileno())

    def connection_lost(self, exc: Exception | None) -> None:
        self._loop.remove_writer(self._descriptor)
        os.close(self._descriptor)
        self._ring_writer = self._ring_reader = None  # unmaps the ring
        self._written_event.set()
        if not self.closed.done():
            self.closed.set_result(None)

    def data_received(self, data: bytes) -> None:
        buffer = self._read_buffer
        buffer += data
        while len(buffer) >= _LENGTH_PREFIX.size:
            end = _LENGTH_PREFIX.size + _LENGTH_PREFIX.unpack_from(buffer)[0]
            if len(buffer) < end:
                break
            batch = pickle.loads(buffer[_LENGTH_PREFIX.size : end])
            del buffer[:end]
            self._dispatch_batch(batch)
        if self._ring_reader and (position := self._ring_reader.release_samples()):
            self._batch.append((_RING_RELEASE, None, position))
            self.flush()
        self._is_input_pending = bool(buffer) or len(data) > _FULL_READ_BYTES
        self._read_event.set()

    def _dispatch_batch(self, batch: list[tuple[Any, ...]]) -> None:
        on_message = self._on_message
        for entry in batch:
            kind = entry[0]
            if kind == _FRAME_PROCESSED:
                on_message(entry[1], FrameProcessed(entry[2], entry[3], entry[4]))
            elif kind == _RING_AUDIO:
                assert self._ring_reader
                on_message(entry[1], Audio(self._ring_reader.read_samples(entry[2], entry[3]), entry[4]))
            elif kind == _RING_RELEASE:
                assert self._ring_writer
                self._ring_writer.released_position = entry[2]
            else:
                on_message(entry[1], entry[2])

    def send_nowait(self, stream_id: int, message: object) -> None:
        batch, is_urgent = self._batch, True
        if type(message) is FrameProcessed:
            probabilities = message.pause_probabilities
            batch.append(
                (_FRAME_PROCESSED, stream_id, message.index, probabilities, message.buffered_samples)
            )
            self._batch_size += 1
        elif (
            type(message) is Audio
            and self._ring_writer
            and (position := self._ring_writer.try_write(message.pcm)) is not None
        ):
            batch.append((_RING_AUDIO, stream_id, position, len(message.pcm), message.speech_probabilities))
            self._batch_size += 1
            is_urgent, self._last_audio_stream_id = stream_id == self._last_audio_stream_id, stream_id
        else:
            batch.append((_OBJECT, stream_id, message))
            self._batch_size += _OBJECT_SIZE
        if self._batch_size >= _MAX_BATCH_SIZE:
            self.flush()
        elif not self._is_flush_immediate and (is_urgent or len(batch) == 1):
            self._schedule_flush(is_urgent)

    def _schedule_flush(self, is_urgent: bool) -> None:
        delay = 0 if is_urgent else self._last_flush_time + _COALESCING_SECONDS - time.monotonic()
        if self._flush_handle:
            self._flush_handle.cancel()
        self._is_flush_immediate = delay <= 0
        self._flush_handle = (
            self._loop.call_soon(self.flush) if delay <= 0 else self._loop.call_later(delay, self.flush)
        )

    def flush(self) -> None:
        if self._flush_handle:
            self._flush_handle.cancel()
        batch, self._batch, self._batch_size = self._batch, [], 0
        self._flush_handle, self._is_flush_immediate = None, False
        if batch and not self._transport.is_closing():
            self._last_flush_time = time.monotonic()
            data = pickle.dumps(batch, pickle.HIGHEST_PROTOCOL)
            self._write_buffer += _LENGTH_PREFIX.pack(len(data))
            self._write_buffer += data
            self._write()

    def _write(self) -> None:
        try:
            del self._write_buffer[: os.write(self._descriptor, self._write_buffer)]
        except BlockingIOError:
            pass
        except ConnectionError:  # reported by connection_lost
            self._write_buffer.clear()
        if self._write_buffer and self._written_event.is_set():
            self._written_event.clear()
            self._loop.add_writer(self._descriptor, self._write)
        elif not (self._write_buffer or self._written_event.is_set()):
            self._written_event.set()
            self._loop.remove_writer(self._descriptor)

    async def drain(self) -> None:
        """Write all output and read the queued input, after which the caller may stop the event loop."""
        self.flush()
        await asyncio.sleep(0)
        await self._written_event.wait()
        deadline = self._loop.time() + _DRAIN_TIMEOUT_SECONDS
        while self._is_input_pending and self._loop.time() < deadline:
            self._is_input_pending = False
            self._read_event.clear()
            with suppress(TimeoutError):
                await asyncio.wait_for(self._read_event.wait(), _READ_TIMEOUT_SECONDS)

    def close(self) -> None:
        self._transport.close()
