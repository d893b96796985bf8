"""A ring buffer in shared memory, for the audio that the API process sends to an engine process.

An engine reads its socket only between steps, and the socket's buffer holds 27 frames. The ring holds those
of every slot, so a step never waits for the API process to write the rest of its batch.
"""

import ctypes
import mmap
import os
import sys
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress

import numpy as np

from gateway.streams import FRAME_SAMPLES, Pcm

_FRAMES_PER_SLOT = 4
_MIN_SLOT_COUNT = 16
_PCM_DTYPE = np.dtype(np.float32)
_MFD_CLOEXEC = 1


@contextmanager
def create_ring_file(slot_count: int) -> Iterator[int | None]:
    """Yield the descriptor of an unnamed file in memory, or None if the system cannot create one."""
    with ExitStack() as stack:
        descriptor = None
        # Through ctypes, because some builds of Python, such as conda's, have no `os.memfd_create`.
        if (
            sys.platform == "linux"
            and (created := ctypes.CDLL(None).memfd_create(b"audio", _MFD_CLOEXEC)) >= 0
        ):
            stack.callback(os.close, created)
            sample_count = max(slot_count, _MIN_SLOT_COUNT) * _FRAMES_PER_SLOT * FRAME_SAMPLES
            with suppress(OSError):  # the size may exceed RLIMIT_FSIZE
                os.ftruncate(created, sample_count * _PCM_DTYPE.itemsize)
                descriptor = created
        yield descriptor


def _map_samples(descriptor: int) -> Pcm:
    return np.frombuffer(mmap.mmap(descriptor, 0), _PCM_DTYPE)


class AudioRingWriter:
    """A position counts samples from the start of the connection, and never wraps."""

    def __init__(self, descriptor: int) -> None:
        self._samples = _map_samples(descriptor)
        self._size = len(self._samples)
        self._write_position = 0
        self.released_position = 0  # the reader has copied everything before it

    def try_write(self, pcm: Pcm) -> int | None:
        """Return the position of `pcm`, or None if it must be sent through the socket."""
        if pcm.dtype is not _PCM_DTYPE or pcm.ndim != 1:
            return None
        position, size, length = self._write_position, self._size, len(pcm)
        offset = position % size
        if offset + length > size:
            position, offset = position + size - offset, 0
        if position + length - self.released_position > size:
            return None
        self._samples[offset : offset + length] = pcm
        self._write_position = position + length
        return position


class AudioRingReader:
    def __init__(self, descriptor: int) -> None:
        self._samples = _map_samples(descriptor)
        self._size = len(self._samples)
        self._read_position = self._released_position = 0

    def read_samples(self, position: int, length: int) -> Pcm:
        """Call it in the order of the writes."""
        offset, self._read_position = position % self._size, position + length
        return self._samples[offset : offset + length].copy()

    def release_samples(self) -> int | None:
        """Return the writer's next `released_position` once a quarter of the ring has been read."""
        if self._read_position - self._released_position < self._size // 4:
            return None
        self._released_position = self._read_position
        return self._released_position
