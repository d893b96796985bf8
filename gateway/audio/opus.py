"""Reads the Ogg/Opus streams that moshi-server's clients send."""

import ctypes
import functools
from collections.abc import Iterator

import av.codec.codec
import numpy as np

from gateway.audio.ogg_pages import OggPacketReader
from gateway.errors import BadInput
from gateway.streams import FRAME_SAMPLES, SAMPLE_RATE, Pcm

_MAX_PACKET_SAMPLES = SAMPLE_RATE * 120 // 1000
_HEADER_PREFIXES = (b"OpusHead", b"OpusTags")


@functools.cache
def _load_libopus() -> ctypes.PyDLL:
    """Return the libopus that PyAV links. FFmpeg's wrapper of it decodes only at 48 kHz."""
    library = ctypes.PyDLL(av.codec.codec.__file__)  # a call is too short to be worth releasing the GIL
    integer, pointer = ctypes.c_int, ctypes.c_void_p
    library.opus_decoder_init.argtypes = pointer, integer, integer
    library.opus_decode_float.argtypes = pointer, ctypes.c_char_p, integer, pointer, integer, integer
    return library


class OggOpusReader:
    """As moshi-server does, it skips the header packets, and does not apply their pre-skip."""

    def __init__(self) -> None:
        self._packets, self._library = OggPacketReader(), _load_libopus()
        self._state = ctypes.create_string_buffer(self._library.opus_decoder_get_size(1))
        self._library.opus_decoder_init(self._state, SAMPLE_RATE, 1)
        self._output = np.empty(FRAME_SAMPLES + _MAX_PACKET_SAMPLES, np.float32)
        self._output_address = self._output.ctypes.data

    def decode(self, data: bytes) -> Iterator[Pcm]:
        """`data` may end at any byte. Decoding is lazy, because a few bytes can expand to many samples."""
        sample_count = 0
        try:
            for packet, is_first in self._packets.iter_packets(data):
                if is_first and not packet.startswith(b"OpusHead"):
                    raise ValueError("its first page has no OpusHead")
                if packet and not packet.startswith(_HEADER_PREFIXES):
                    sample_count += self._decode_packet(packet, sample_count)
                if sample_count >= FRAME_SAMPLES:
                    yield self._output[:sample_count].copy()
                    sample_count = 0
        except ValueError as error:
            raise BadInput(f"the Ogg/Opus stream cannot be decoded: {error}") from error
        if sample_count:
            yield self._output[:sample_count].copy()

    def _decode_packet(self, packet: bytes, offset: int) -> int:
        address = self._output_address + offset * self._output.itemsize
        sample_count: int = self._library.opus_decode_float(
            self._state, packet, len(packet), address, _MAX_PACKET_SAMPLES, 0
        )
        if sample_count < 0:
            raise ValueError(f"libopus rejected a packet, with error {sample_count}")
        return sample_count
