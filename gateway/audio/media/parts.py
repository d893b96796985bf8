"""Splits a byte stream into the media files that it concatenates, and finds where each one's audio ends.

FFmpeg trusts a WAV or AIFF header's size, and keeps the first file's parameters through a chained Ogg or
concatenated FLAC or MP3 files. Opening each part separately avoids both.
"""

import io
import re
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import IO, Literal

from gateway.errors import PayloadTooLargeError

_MAX_PART_COUNT = 20_000
_READ_BYTES = 1 << 16
_MAX_METADATA_BYTES = 1 << 24
_MIN_PLACEHOLDER_SIZE = 0x7F00_0000  # sox, arecord and FFmpeg write a size above this to a pipe
_CHUNK_ID = re.compile(rb"[\w ]{4}")
_FILE_MAGIC = (b"RIFF", b"FORM", b"OggS", b"fLaC", b"ID3", b"TAG", b"APETAGEX")
_MAX_SIGNATURE_BYTES = 16


@dataclass(frozen=True, slots=True)
class _Signature:
    """The start of a file, specific enough not to occur in audio data."""

    prefixes: tuple[bytes, ...]
    pattern: re.Pattern[bytes]


@dataclass(frozen=True, slots=True)
class _IffFormat:
    signature: _Signature
    byte_order: Literal["little", "big"]
    format_id: bytes
    data_id: bytes
    unknown_size: bytes  # makes FFmpeg read the data chunk to the end of its input


_OGG = _Signature((b"OggS",), re.compile(rb"OggS\x00\x02\x00{8}"))
_FLAC = _Signature((b"fLaC",), re.compile(rb"fLaC[\x00\x80]\x00\x00\x22"))
_TAG = _Signature(
    (b"ID3", b"APET"),
    re.compile(rb"ID3[\x02-\x04]\x00[\x00\x10\x40\x80][\x00-\x7f]{4}[A-Z\x00]{2}|APETAGEX\xd0\x07"),
)
_WAV = _IffFormat(
    _Signature((b"RIFF",), re.compile(rb"(?s)RIFF....WAVE")), "little", b"fmt ", b"data", b"\xff\xff\xff\xff"
)
_AIFF = _IffFormat(
    _Signature((b"FORM",), re.compile(rb"(?s)FORM....AIF[FC]")), "big", b"COMM", b"SSND", b"\x7f\xff\xff\xf0"
)


class _LookaheadReader:
    """Sequential reads with lookahead. Tracks its own offset, because a `_FileSlice` moves the file's."""

    def __init__(self, file: IO[bytes]) -> None:
        self.offset = 0
        self._file = file
        self._buffer = bytearray()

    def peek_bytes(self, size: int) -> bytes:
        while len(self._buffer) < size and self._fill_buffer():
            pass
        return bytes(self._buffer[:size])

    def read(self, size: int) -> bytes:
        """Return up to `size` bytes. Blocks only while none is available."""
        if not self._buffer:
            self._fill_buffer()
        data = bytes(self._buffer[:size])
        del self._buffer[:size]
        self.offset += len(data)
        return data

    def iter_bytes(self, size: int) -> Iterator[bytes]:
        while size and (data := self.read(min(size, _READ_BYTES))):
            size -= len(data)
            yield data

    def skip_bytes(self, size: int) -> None:
        for _ in self.iter_bytes(size):
            pass

    def iter_until(self, signature: _Signature | None) -> Iterator[bytes]:
        """Yield the bytes before the next `signature`, or before the end of the input."""
        while signature and self.peek_bytes(1):
            if match := signature.pattern.search(self._buffer):
                yield from self.iter_bytes(match.start())
                return
            if size := self._find_partial_match(signature):
                yield self.read(size)
            elif not self._fill_buffer():
                break
        while data := self.read(_READ_BYTES):
            yield data

    def _find_partial_match(self, signature: _Signature) -> int:
        """Return the index from which more input could complete `signature`, or the buffer's length."""
        for index in range(max(len(self._buffer) - _MAX_SIGNATURE_BYTES, 0), len(self._buffer)):
            tail = self._buffer[index:]
            if any(prefix.startswith(tail[: len(prefix)]) for prefix in signature.prefixes):
                return index
        return len(self._buffer)

    def _fill_buffer(self) -> bool:
        if self._file.seekable():
            self._file.seek(self.offset + len(self._buffer))
        data = self._file.read(_READ_BYTES)
        self._buffer += data
        return bool(data)


class _FileSlice(io.RawIOBase):
    """`size` bytes of `file` from `start`, of which the first are replaced by `header`."""

    def __init__(self, file: IO[bytes], start: int, size: int, header: bytes) -> None:
        self._file, self._start, self._size, self._header = file, start, size, header
        self._offset = 0

    def read(self, size: int = -1) -> bytes:
        remaining = max(self._size - self._offset, 0)
        size = remaining if size < 0 else min(size, remaining)
        if not size:
            return b""
        self._file.seek(self._start + self._offset)
        header = self._header[self._offset : self._offset + size]
        data = header + self._file.read(size)[len(header) :]
        self._offset += len(data)
        return data

    def seek(self, offset: int, whence: int = 0) -> int:
        if (target := offset + (0, self._offset, self._size)[whence]) < 0:
            return -1  # FFmpeg's error value; a damaged index can name a negative offset
        self._offset = target
        return target

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True


class _PipeReader:
    """Has no `seek` method, so that FFmpeg treats it as unseekable."""

    def __init__(self, chunks: Iterator[bytes]) -> None:
        self._chunks = chunks
        self._pending = b""

    def read(self, size: int) -> bytes:
        data = self._pending or next(self._chunks, b"")
        self._pending = data[size:]
        return data[:size]


@dataclass(slots=True)
class Part:
    """One media file within the input. From a pipe, the sizes are known once it has been read."""

    file: IO[bytes]
    start: int
    is_adts: bool = False
    header: bytes = b""  # replaces the first bytes
    size: int = 0
    stated_size: int = 0  # from a WAV or AIFF header; 0 if there is none
    tail: bytes = b""  # the last bytes
    chunks: Iterator[bytes] = field(default_factory=lambda: iter(()))

    def open(self) -> _FileSlice | _PipeReader:
        """A part of a seekable file can be opened any number of times, and a part of a pipe once."""
        if self.file.seekable():
            return _FileSlice(self.file, self.start, self.size, self.header)
        return _PipeReader(self.chunks)

    def record_chunks(self, chunks: Iterator[bytes]) -> Iterator[bytes]:
        """Yield `chunks`, updating `size` and `tail`."""
        for chunk in chunks:
            self.size += len(chunk)
            self.tail = (self.tail + chunk[-512:])[-512:]
            yield chunk

    def skip_remainder(self) -> None:
        for _ in self.chunks:
            pass


def iter_parts(file: IO[bytes]) -> Iterator[Part]:
    """`file` is seekable, or a pipe whose `read` returns the available bytes without waiting for more."""
    reader, part_count = _LookaheadReader(file), 0
    while magic := reader.peek_bytes(_MAX_SIGNATURE_BYTES):
        part_count += 1
        if part_count > _MAX_PART_COUNT and file.seekable():
            raise PayloadTooLargeError(f"the file concatenates over {_MAX_PART_COUNT} files and tags", "file")
        if tag_size := _get_tag_size(reader):
            reader.skip_bytes(tag_size)
            continue
        part = Part(file, reader.offset, is_adts=bool(re.match(rb"\xff[\xf0\xf1\xf8\xf9]", magic)))
        part.chunks = part.record_chunks(_iter_part_bytes(reader, part, magic))
        if file.seekable():
            part.skip_remainder()
        yield part
        part.skip_remainder()


def read_as_one_part(file: IO[bytes]) -> Part:
    """For headerless samples, in which a file signature can occur by coincidence."""
    part = Part(file, 0)
    part.chunks = part.record_chunks(_LookaheadReader(file).iter_until(None))
    if file.seekable():
        part.skip_remainder()
    return part


def _get_tag_size(reader: _LookaheadReader) -> int:
    """Return the size of the ID3 or APE tag at the reader's offset, or 0 if there is none."""
    header = reader.peek_bytes(_MAX_SIGNATURE_BYTES)
    if header.startswith(b"ID3") and len(header) > 10:
        size = sum((byte & 0x7F) << 7 * index for index, byte in enumerate(reversed(header[6:10])))
        return size + (20 if header[5] & 0x10 else 10)
    if header.startswith(b"APETAGEX"):
        header = reader.peek_bytes(32).ljust(32, b"\0")
        is_footer = not header[23] & 0x20
        return 32 if is_footer else 32 + int.from_bytes(header[12:16], "little")
    return 128 if header.startswith(b"TAG") else 0


def _iter_part_bytes(reader: _LookaheadReader, part: Part, magic: bytes) -> Iterator[bytes]:
    for iff in (_WAV, _AIFF):
        if iff.signature.pattern.match(magic):
            yield from _iter_iff_bytes(reader, part, iff)
            return
    signature = None
    if _OGG.pattern.match(magic):
        signature = _OGG
        # The first pages of a link's logical streams are adjacent, and all match the signature.
        while _OGG.pattern.match(header := reader.peek_bytes(27)) and len(header) == 27:
            yield from reader.iter_bytes(27 + header[26] + sum(reader.peek_bytes(27 + header[26])[27:]))
    elif _FLAC.pattern.match(magic):
        signature = _FLAC
        yield from reader.iter_bytes(4)
    elif re.match(rb"\xff[\xe0-\xff]", magic):  # the sync word of MPEG audio and ADTS
        signature = _TAG
    yield from reader.iter_until(signature)


def _iter_iff_bytes(reader: _LookaheadReader, part: Part, iff: _IffFormat) -> Iterator[bytes]:
    header, has_format = bytearray(reader.read(12)), False
    while len(chunk := reader.peek_bytes(8)) == 8 and chunk[:4] != iff.data_id:
        size = 8 + int.from_bytes(chunk[4:], iff.byte_order)
        if len(header) + size > _MAX_METADATA_BYTES:
            break
        has_format |= chunk[:4] == iff.format_id
        header += b"".join(reader.iter_bytes(size + size % 2))
    if not (has_format and len(chunk) == 8 and chunk[:4] == iff.data_id):  # an unusual layout: not rewritten
        yield bytes(header)
        yield from reader.iter_until(None)
        return
    reader.skip_bytes(8)
    part.header = bytes(header) + iff.data_id + iff.unknown_size
    yield part.header
    size = int.from_bytes(chunk[4:], iff.byte_order)
    if 0 < size < _MIN_PLACEHOLDER_SIZE:
        part.stated_size = len(part.header) + size
    if part.stated_size or (size and part.file.seekable() and size < 0xFFFF_FFFF):
        yield from reader.iter_bytes(size)
        if size % 2 and reader.peek_bytes(1) == b"\0" and _is_metadata(reader.peek_bytes(9)[1:], iff):
            reader.skip_bytes(1)
        if _is_metadata(reader.peek_bytes(8), iff):
            if not reader.peek_bytes(8).startswith(_FILE_MAGIC):
                for _ in reader.iter_until(iff.signature):
                    pass
            return
    yield from reader.iter_until(iff.signature)


def _is_metadata(data: bytes, iff: _IffFormat) -> bool:
    """Return whether `data`, which follows the stated end of the audio, is something other than samples."""
    if len(data) < 8 or data.startswith(_FILE_MAGIC):
        return True
    return bool(_CHUNK_ID.match(data)) and int.from_bytes(data[4:], iff.byte_order) < _MAX_METADATA_BYTES
