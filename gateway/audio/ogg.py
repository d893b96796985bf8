"""Writes Ogg/Opus with the same headers and page layout as moshi-server, and joins several such streams."""

import itertools
import struct

import av

from gateway.audio.ogg_pages import (
    BEGINNING_OF_STREAM_FLAG,
    CHECKSUM_SLICE,
    PAGE_HEADER,
    OggPacketReader,
    compute_checksum,
)
from gateway.streams import SAMPLE_RATE, Pcm

_SERIAL_NUMBER = 42
_HEADER_PAGE_COUNT = 2
_PAGE_GRANULES = 1920  # a page holds 40 ms, and Opus counts time at 48 kHz
# Version, channels, pre-skip, input sample rate, output gain, channel mapping.
_OPUS_HEAD = b"OpusHead" + struct.pack("<BBHIhB", 1, 1, 2 * _PAGE_GRANULES, 48_000, 0, 0)
_OPUS_TAGS = b"OpusTags" + struct.pack("<I11sI", 11, b"KyutaiMoshi", 0)
# Equivalent to the libopus defaults that moshi-server uses.
_VOIP_OPTIONS = {"application": "voip", "b": "25500"}
# With these, libopus uses only CELT, which takes a fifth of the CPU time.
LOW_CPU_OPUS_OPTIONS = {"application": "audio", "b": "40000", "compression_level": "5"}


def _build_page(packet: bytes, sequence_number: int) -> bytes:
    """Return a page that holds only `packet`. Pages 0 and 1 are the headers."""
    full_segment_count, last_segment_size = divmod(len(packet), 255)
    segment_table = bytes([*[255] * full_segment_count, last_segment_size])
    flags = 0 if sequence_number else BEGINNING_OF_STREAM_FLAG
    granule_position = max(sequence_number - 1, 0) * _PAGE_GRANULES
    header = PAGE_HEADER.pack(
        b"OggS", 0, flags, granule_position, _SERIAL_NUMBER, sequence_number % 2**32, 0, len(segment_table)
    )
    page = bytearray(header + segment_table + packet)
    page[CHECKSUM_SLICE] = compute_checksum(page)
    return bytes(page)


class OggOpusWriter:
    """The header's pre-skip makes players discard the first frame."""

    headers = _build_page(_OPUS_HEAD, 0) + _build_page(_OPUS_TAGS, 1)

    def __init__(self, codec_options: dict[str, str] = _VOIP_OPTIONS) -> None:
        self._sequence_numbers = itertools.count(_HEADER_PAGE_COUNT)
        self._encoder = encoder = av.CodecContext.create("libopus", "w")
        encoder.sample_rate, encoder.layout, encoder.format = SAMPLE_RATE, "mono", "flt"
        encoder.options = {**codec_options, "frame_duration": "40"}

    def encode(self, frame: Pcm) -> bytes:
        av_frame = av.AudioFrame.from_ndarray(frame[None], "flt", "mono")
        av_frame.sample_rate = SAMPLE_RATE
        packets = self._encoder.encode(av_frame)
        return b"".join(_build_page(bytes(packet), next(self._sequence_numbers)) for packet in packets)


class OggPageResequencer:
    """Joins the pages of several writers. Each starts at granule 0, and players stall if that decreases."""

    def __init__(self) -> None:
        self._sequence_numbers = itertools.count(_HEADER_PAGE_COUNT)

    def resequence_pages(self, pages: bytes) -> bytes:
        """Return the complete audio `pages` with this stream's next sequence numbers and granules."""
        reader = OggPacketReader()
        packets = [packet for packet, _ in reader.iter_packets(pages)]
        if reader.has_pending_data:
            raise ValueError("the data ends with bytes that are not an Ogg page")
        return b"".join(_build_page(packet, next(self._sequence_numbers)) for packet in packets)
