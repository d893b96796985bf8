"""Incremental WAV decoding for responses, and WAV encoding for requests."""

import struct

import numpy as np

from gateway.audio.pcm import build_wav_header, encode_s16, make_silence
from gateway.engines.remote.http_engine import make_backend_error
from gateway.streams import Pcm

_MAX_HEADER_BYTES = 1 << 16
_WAVE_FORMAT_EXTENSIBLE = 0xFFFE
# (format tag, bits per sample) -> (dtype, full scale)
_SAMPLE_TYPES = {(1, 16): ("<i2", 2**15), (1, 32): ("<i4", 2**31), (3, 32): ("<f4", 1)}
_VALID_DATA_SIZES = range(1, 0x7FFF0000)  # streaming servers write 0, or a placeholder near 2 or 4 GiB


def encode_wav(pcm: Pcm, sample_rate: int) -> bytes:
    return build_wav_header(len(pcm), sample_rate) + encode_s16(pcm)


class WavReader:
    def __init__(self, headerless_sample_rate: int | None = None) -> None:
        """With `headerless_sample_rate`, data without a header is 16-bit mono."""
        self._headerless_sample_rate = headerless_sample_rate
        self.sample_rate = 0  # until the header is complete
        self._buffer = b""
        self._remaining_bytes: int | None = None  # of the data chunk, if its size is valid

    def feed(self, data: bytes) -> Pcm:
        self._buffer += data
        if not (self.sample_rate or self._parse_header()):
            return make_silence(0)
        size = len(self._buffer)
        if self._remaining_bytes is not None:
            size = min(size, self._remaining_bytes)
        size -= size % (self._dtype.itemsize * self._channel_count)
        samples = np.frombuffer(self._buffer[:size], self._dtype).reshape(-1, self._channel_count)
        self._buffer = self._buffer[size:]
        if self._remaining_bytes is not None:
            self._remaining_bytes -= size
            self._buffer = self._buffer[: self._remaining_bytes]  # metadata may follow
        pcm: Pcm = np.nan_to_num(samples.mean(1, np.float32) / np.float32(self._full_scale))
        return pcm

    def finish(self) -> None:
        if self._buffer or self._remaining_bytes:
            raise make_backend_error("sent truncated audio")

    def _parse_header(self) -> bool:
        data, offset, format_chunk = self._buffer, 12, b""
        if len(data) >= offset and (data[:4], data[8:12]) != (b"RIFF", b"WAVE"):
            if not self._headerless_sample_rate:
                raise make_backend_error("sent something other than WAV audio")
            self._buffer = build_wav_header(None, self._headerless_sample_rate) + data
            return self._parse_header()
        while offset + 8 <= len(data):
            chunk_id, size = struct.unpack_from("<4sI", data, offset)
            offset += 8
            if chunk_id == b"data":
                self._parse_format_chunk(format_chunk.ljust(26, b"\0"))
                self._buffer = data[offset:]
                self._remaining_bytes = size if size in _VALID_DATA_SIZES else None
                return True
            if chunk_id == b"fmt ":
                format_chunk = data[offset : offset + size]
            offset += size + size % 2
        if offset > _MAX_HEADER_BYTES:
            raise make_backend_error("sent an invalid WAV header")
        return False

    def _parse_format_chunk(self, format_chunk: bytes) -> None:
        format_tag, self._channel_count, sample_rate, bits, subformat_tag = struct.unpack_from(
            "<HHI6xH8xH", format_chunk
        )
        sample_type = _SAMPLE_TYPES.get(
            (subformat_tag if format_tag == _WAVE_FORMAT_EXTENSIBLE else format_tag, bits)
        )
        if not (sample_type and self._channel_count and 4000 <= sample_rate <= 384_000):
            raise make_backend_error(
                f"sent an unsupported WAV encoding (format {format_tag}, {bits} bits, {sample_rate} Hz)"
            )
        dtype, self._full_scale = sample_type
        self.sample_rate, self._dtype = sample_rate, np.dtype(dtype)
