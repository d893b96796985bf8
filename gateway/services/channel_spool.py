"""The decoded channels of an upload, in temporary files, so that each can be read at its own rate."""

import asyncio
from collections.abc import AsyncIterator

import numpy as np

from gateway.errors import PayloadTooLargeError
from gateway.services.uploads import Upload
from gateway.streams import Pcm

_READ_BYTES = 1 << 18


class ChannelSpool:
    def __init__(self, files: list[Upload], max_bytes: int) -> None:
        """`files` has one empty file for each channel. `max_bytes` limits their total size."""
        self.channel_count = len(files)
        self._files, self._max_bytes = files, max_bytes
        self._is_complete = False
        self._write_event = asyncio.Event()

    def write_samples(self, samples: Pcm) -> None:
        """`samples` has the shape [time, channels]."""
        if sum(file.size_bytes for file in self._files) + samples.nbytes > self._max_bytes:
            raise PayloadTooLargeError(
                f"multichannel: the decoded channels are over the {self._max_bytes} bytes "
                "that limits.spool_bytes leaves for them",
                "multichannel",
            )
        for file, pcm in zip(self._files, samples.T, strict=True):
            file.write(pcm.tobytes())
        self._write_event.set()

    def mark_complete(self) -> None:
        self._is_complete = True
        self._write_event.set()

    async def iter_channel(self, channel: int) -> AsyncIterator[Pcm]:
        """Yield the samples of `channel` from its start, and wait for more until the spool is complete."""
        file, offset = self._files[channel], 0
        while offset < file.size_bytes or not self._is_complete:
            if data := file.read_range(offset, _READ_BYTES):
                offset += len(data)
                yield np.frombuffer(data, np.float32).copy()  # an engine may modify its input
            else:
                self._write_event.clear()
                await self._write_event.wait()
