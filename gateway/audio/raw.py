"""Decodes headerless audio: linear PCM, G.711, or single Opus packets."""

import functools
import struct
from collections.abc import Iterator
from dataclasses import dataclass

import av
import numpy as np
import soxr

from gateway.audio.media.mixing import Downmixer, sanitize_samples
from gateway.errors import BadInput
from gateway.streams import Pcm

MIN_SAMPLE_RATE, MAX_SAMPLE_RATE = 1000, 384_000
MAX_CHUNK_SECONDS = 10  # a longer message is decoded in parts, which bounds memory
# By FFmpeg's codec name: the bytes of one sample, and WAV's format tag.
_ENCODINGS = {
    "pcm_u8": (1, 1),
    "pcm_s16le": (2, 1),
    "pcm_s24le": (3, 1),
    "pcm_s32le": (4, 1),
    "pcm_f32le": (4, 3),
    "pcm_alaw": (1, 6),
    "pcm_mulaw": (1, 7),
}
_OPUS_SAMPLE_RATE = 48_000


@dataclass(frozen=True, slots=True)
class RawFormat:
    encoding: str  # an FFmpeg codec name
    sample_rate: int
    channel_count: int = 1

    def build_wav_header(self) -> bytes:
        """Return the header that makes such samples a WAV file of unknown length."""
        sample_bytes, format_tag = _ENCODINGS[self.encoding]
        block_bytes, unknown_size = sample_bytes * self.channel_count, b"\xff" * 4
        fields = (self.channel_count, self.sample_rate, block_bytes * self.sample_rate, block_bytes)
        format_chunk = struct.pack("<4sIHHIIHH", b"fmt ", 16, format_tag, *fields, 8 * sample_bytes)
        return b"RIFF" + unknown_size + b"WAVE" + format_chunk + b"data" + unknown_size


@functools.cache
def _build_sample_table(codec: str) -> Pcm:
    """Return the sample value of each of the 256 code words of an 8-bit encoding."""
    if codec == "pcm_u8":
        return np.arange(-128, 128, dtype=np.float32) / np.float32(128)
    decoder = av.CodecContext.create(codec, "r")
    assert isinstance(decoder, av.AudioCodecContext)
    decoder.sample_rate, decoder.layout = 8000, "mono"
    (frame,) = decoder.decode(av.Packet(bytes(range(256))))
    return np.asarray(frame.to_ndarray()[0] / 32768, np.float32)


class RawDecoder:
    def __init__(self, encoding: str, channel_count: int = 1) -> None:
        self._encoding = encoding  # an FFmpeg codec name
        self._sample_bytes = _ENCODINGS[encoding][0]
        self.block_bytes = self._sample_bytes * channel_count
        self._remainder = b""  # a message may end in the middle of a sample

    def decode(self, data: bytes) -> Pcm:
        """Return interleaved samples, equally many of each channel."""
        data = self._remainder + data
        end = len(data) - len(data) % self.block_bytes
        data, self._remainder = data[:end], data[end:]
        if self._encoding == "pcm_f32le":
            return sanitize_samples(np.frombuffer(data, "<f4").copy())
        if (sample_bytes := self._sample_bytes) == 1:
            return _build_sample_table(self._encoding)[np.frombuffer(data, np.uint8)]
        if sample_bytes == 3:  # NumPy has no such type, so a low byte is added
            data = np.pad(np.frombuffer(data, np.uint8).reshape(-1, 3), ((0, 0), (1, 0))).tobytes()
            sample_bytes = 4
        scale = np.float32(2.0 ** (1 - 8 * sample_bytes))
        return np.frombuffer(data, f"<i{sample_bytes}").astype(np.float32) * scale


class RawConverter:
    """Decodes and resamples a stream. Chunks have the shape [time, channels], with one channel if mixed."""

    def __init__(self, raw_format: RawFormat, sample_rate: int, *, separate_channels: bool = False) -> None:
        encoding, channel_count = raw_format.encoding, raw_format.channel_count
        source_rate = _OPUS_SAMPLE_RATE if encoding == "opus" else raw_format.sample_rate
        self._decoder = (
            _OpusPacketDecoder(channel_count) if encoding == "opus" else RawDecoder(encoding, channel_count)
        )
        self._max_chunk_bytes = MAX_CHUNK_SECONDS * source_rate * self._decoder.block_bytes
        self._input_channel_count = channel_count
        self._output_channel_count = channel_count if separate_channels else 1
        is_mixed = self._output_channel_count < channel_count
        self._downmixer = Downmixer(channel_count, source_rate) if is_mixed else None
        self._resampler = (
            soxr.ResampleStream(source_rate, sample_rate, self._output_channel_count)
            if source_rate != sample_rate
            else None
        )

    def convert_bytes(self, data: bytes) -> Iterator[Pcm]:
        for start in range(0, len(data), self._max_chunk_bytes):
            samples = self._decoder.decode(data[start : start + self._max_chunk_bytes])
            samples = samples.reshape(-1, self._input_channel_count)
            if self._downmixer:
                samples = self._downmixer.mix_channels(samples)[:, None]
            yield self._resampler.resample_chunk(samples) if self._resampler else samples

    def flush(self) -> Pcm:
        """Return the samples that the resampler holds. The stream can continue."""
        samples = np.zeros((0, self._output_channel_count), np.float32)
        if self._resampler:
            samples = self._resampler.resample_chunk(samples, last=True)
            self._resampler.clear()
        return samples


class _OpusPacketDecoder:
    block_bytes = 1  # so that no valid packet is split

    def __init__(self, channel_count: int) -> None:
        decoder = av.CodecContext.create("libopus", "r")
        assert isinstance(decoder, av.AudioCodecContext)
        decoder.sample_rate, decoder.layout = _OPUS_SAMPLE_RATE, "mono" if channel_count == 1 else "stereo"
        self._decoder = decoder

    def decode(self, data: bytes) -> Pcm:
        try:
            frames = [frame.to_ndarray()[0] for frame in self._decoder.decode(av.Packet(data))]
        except av.FFmpegError as error:
            raise BadInput(f"the message is not one Opus packet: {error.strerror}") from error
        return np.asarray(np.concatenate([[], *frames]) / 32768, np.float32)
