"""The Ogg container: its page header and checksum, and a reader for chunks of any size."""

import struct
import zlib
from collections.abc import Iterator

# Capture pattern, version, flags, granule position, serial number, sequence number, checksum, segment count.
PAGE_HEADER = struct.Struct("<4sBBqIIIB")
CHECKSUM_SLICE = slice(22, 26)
BEGINNING_OF_STREAM_FLAG = 2
_FLAGS_OFFSET = 5
_PAGE_START = b"OggS\0"
_FULL_SEGMENT_BYTES = 255
_MAX_PACKET_BYTES = 1 << 20  # a comment header may hold cover art
_MAX_SKIPPED_BYTES = 4096  # of data between pages
_BIT_REVERSAL_TABLE = bytes(int(f"{byte:08b}"[::-1], 2) for byte in range(256))


def compute_checksum(page: bytearray) -> bytes:
    """The checksum field of `page` must be zero."""
    # Ogg's CRC is zlib's with the bit order reversed, and without the initial and final inversion.
    reflected_crc = zlib.crc32(page.translate(_BIT_REVERSAL_TABLE), 0xFFFFFFFF) ^ 0xFFFFFFFF
    return reflected_crc.to_bytes(4, "big").translate(_BIT_REVERSAL_TABLE)


class OggPacketReader:
    def __init__(self) -> None:
        self._buffer = bytearray()
        self._packet = b""  # continues on the next page
        self._skipped_bytes = 0

    @property
    def has_pending_data(self) -> bool:
        """Whether the data so far ends within a page or a packet."""
        return bool(self._buffer or self._packet)

    def iter_packets(self, data: bytes) -> Iterator[tuple[bytes, bool]]:
        """Yield each packet, and whether its page begins a stream. Raise `ValueError` for invalid data."""
        self._buffer += data
        while page := self._take_page():
            offset = PAGE_HEADER.size + page[PAGE_HEADER.size - 1]
            packet_start = offset
            for size in page[PAGE_HEADER.size : offset]:
                offset += size
                if size < _FULL_SEGMENT_BYTES:
                    packet, self._packet = self._packet + page[packet_start:offset], b""
                    packet_start = offset
                    yield packet, bool(page[_FLAGS_OFFSET] & BEGINNING_OF_STREAM_FLAG)
            self._packet += page[packet_start:]
            if len(self._packet) > _MAX_PACKET_BYTES:
                raise ValueError(f"a packet is over {_MAX_PACKET_BYTES} bytes")

    def _take_page(self) -> bytearray | None:
        buffer = self._buffer
        if (start := buffer.find(_PAGE_START)) < 0:
            start = max(len(buffer) - len(_PAGE_START) + 1, 0)
        del buffer[:start]
        self._skipped_bytes += start
        if self._skipped_bytes > _MAX_SKIPPED_BYTES:
            raise ValueError("no Ogg page was found")
        if len(buffer) < PAGE_HEADER.size:
            return None
        body_start = PAGE_HEADER.size + buffer[PAGE_HEADER.size - 1]
        if len(buffer) < (end := body_start + sum(buffer[PAGE_HEADER.size : body_start])):
            return None
        page, self._skipped_bytes = buffer[:end], 0
        del buffer[:end]
        checksum, page[CHECKSUM_SLICE] = page[CHECKSUM_SLICE], bytes(4)
        if checksum != compute_checksum(page):
            raise ValueError("a page has a wrong checksum")
        return page
