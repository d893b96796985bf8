"""Decodes a container, such as WebM or Ogg, whose bytes arrive in messages."""

import asyncio
import io
import math
import queue
import re
import threading
from collections.abc import AsyncIterator
from contextlib import closing, suppress
from typing import IO, cast

import numpy as np

from gateway.audio.files import decode_file
from gateway.audio.media.timeline import Timeline
from gateway.audio.raw import MAX_CHUNK_SECONDS
from gateway.errors import BadInput
from gateway.streams import Pcm

CONTAINER_SIGNATURE_BYTES = 12
_CONTAINER_SIGNATURE = re.compile(rb"(?s)RIFF....WAVE|OggS\x00|fLaC|\x1a\x45\xdf\xa3")
_MAX_BYTES_WITHOUT_AUDIO = 4 << 20  # enough for a cover image or a video key frame


def has_container_signature(data: bytes) -> bool:
    """Return whether `data` starts a WAV, Ogg, FLAC or WebM file. Raw samples practically never do."""
    return bool(_CONTAINER_SIGNATURE.match(data))


class ContainerStreamDecoder:
    """FFmpeg pulls its input, so it runs on a thread, which is blocked except during `decode`.

    Chunks have the shape [time, channels], with one channel unless `separate_channels` is set.
    """

    def __init__(self, sample_rate: int, *, separate_channels: bool) -> None:
        self.timeline = Timeline()
        self._sample_rate, self._separate_channels = sample_rate, separate_channels
        self._loop = asyncio.get_running_loop()
        self._requests = queue.SimpleQueue[bytes | None]()  # the next input; None stops the thread
        # The decoded chunks, and whether the input is used up. An exception ends the stream.
        self._responses = asyncio.Queue[tuple[list[Pcm], bool | Exception]]()
        self._chunks: list[Pcm] = []
        self._input = io.BytesIO()
        self._is_input_complete = self._is_closed = False
        self._bytes_without_audio = 0
        threading.Thread(target=self._run_decoder, name="container-decoder", daemon=True).start()

    async def decode(self, data: bytes) -> AsyncIterator[Pcm]:
        """Yield the audio that `data` completes, or raise `BadInput`. Empty `data` ends the input."""
        while True:
            self._requests.put(data)
            chunks, outcome = await self._responses.get()
            if chunks:
                yield np.concatenate(chunks)
            if isinstance(outcome, Exception):
                raise outcome
            if outcome:
                return

    def close(self) -> None:
        self._requests.put(None)

    # The methods below run on the thread, where this object is the file that FFmpeg reads.

    def seekable(self) -> bool:
        return False

    def read(self, size: int) -> bytes:
        while not (data := self._input.read(size)) and not (self._is_input_complete or self._is_closed):
            self._send_response(True)
            self._receive_input()
        self._bytes_without_audio += len(data)
        return b"" if self._is_closed or self._bytes_without_audio > _MAX_BYTES_WITHOUT_AUDIO else data

    def _receive_input(self) -> None:
        data = self._requests.get()
        self._input, self._is_input_complete, self._is_closed = (
            io.BytesIO(data or b""),
            not data,
            data is None,
        )

    def _send_response(self, outcome: bool | Exception) -> None:
        chunks, self._chunks = self._chunks, []
        with suppress(RuntimeError):  # the event loop is closed
            self._loop.call_soon_threadsafe(self._responses.put_nowait, (chunks, outcome))

    def _run_decoder(self) -> None:
        self._receive_input()
        try:
            self._decode_input()
        except Exception as error:
            self._send_response(error)
        else:
            self._send_response(True)

    def _decode_input(self) -> None:
        file, sample_rate, sample_count = cast(IO[bytes], self), self._sample_rate, 0
        chunks = decode_file(
            file, sample_rate, math.inf, self.timeline, separate_channels=self._separate_channels
        )
        with closing(chunks):
            for pcm in chunks:
                if self._is_closed or self._bytes_without_audio > _MAX_BYTES_WITHOUT_AUDIO:
                    break
                sample_count = len(pcm) + (sample_count if self._chunks else 0)
                self._chunks.append(pcm.reshape(len(pcm), -1))
                self._bytes_without_audio = 0
                if sample_count >= MAX_CHUNK_SECONDS * sample_rate:
                    self._send_response(False)
                    self._is_closed = self._requests.get() is None
        if not self._is_input_complete:
            raise BadInput(f"the stream has no decodable audio in {_MAX_BYTES_WITHOUT_AUDIO} bytes")
