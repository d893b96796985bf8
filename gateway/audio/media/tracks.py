"""Decodes one audio track into chunks on the container's clock, and detects lost data."""

import math
from collections.abc import Callable

import av
import numpy as np
import soxr
from av.stream import Stream

from gateway.audio.media.clock import TimedFrame, TrackClock
from gateway.audio.media.mixing import Downmixer, PcmChunk, pad_channels, sanitize_samples
from gateway.errors import BadInput
from gateway.streams import Pcm

# Formats without a container. FFmpeg counts their timestamps itself, so a loss shows only in byte offsets.
ELEMENTARY_FORMATS = {"mp3", "aac", "ac3", "eac3", "dts", "loas"}
_SAMPLE_RATES = range(1000, 768_001)
_MAX_CHANNEL_COUNT = 64
# FFmpeg takes a backward jump of MPEG's 33-bit clock for a wrap, which turns it into a long forward jump.
_MAX_MPEG_GAP_SECONDS = 2**32 / 90_000
# A timestamp jump this soon after an error is that error's loss.
_ERROR_WINDOW_SECONDS = 1.5
_TAG_MAGIC = (b"ID3", b"TAG", b"APETAGEX", b"LYRICSBEGIN")


class _FrameConverter:
    """Resamples consecutive frames of one sample rate, layout and sample format."""

    def __init__(
        self, frame: av.AudioFrame, sample_rate: int, chunk_seconds: int, output_channel_count: int | None
    ) -> None:
        source_rate, channel_count = frame.sample_rate, frame.layout.nb_channels
        if source_rate not in _SAMPLE_RATES:
            raise BadInput(f"the file's sample rate, {source_rate} Hz, is out of range", "file")
        if channel_count > _MAX_CHANNEL_COUNT:
            raise BadInput(
                f"the file has {channel_count} channels; the limit is {_MAX_CHANNEL_COUNT}", "file"
            )
        self._to_float = av.AudioResampler("flt", frame_size=chunk_seconds * source_rate)
        self._downmixer = Downmixer(channel_count, source_rate)
        self._resampler = soxr.ResampleStream(source_rate, sample_rate, output_channel_count or 1)
        self._output_channel_count = output_channel_count

    def convert_frame(self, frame: av.AudioFrame | None) -> list[Pcm]:
        """None flushes, and ends the converter's use."""
        chunks, channel_count = [], self._output_channel_count
        for block in self._to_float.resample(frame):
            samples = np.asarray(block.to_ndarray(), np.float32).reshape(block.samples, -1)
            if channel_count:
                samples = pad_channels(sanitize_samples(samples), channel_count)
            else:
                samples = self._downmixer.mix_channels(samples)
            chunks.append(self._resampler.resample_chunk(samples))
        if frame is None:
            no_samples = np.zeros((0, channel_count) if channel_count else 0, np.float32)
            chunks.append(self._resampler.resample_chunk(no_samples, last=True))
        return chunks


class TrackDecoder:
    """Appends its output to `chunks`. `on_damage` gets each lost range, in seconds from the part's start.

    The output is mono, or has the shape [time, `channel_count`] if that is set.
    """

    def __init__(
        self,
        track: av.AudioStream,
        sample_rate: int,
        chunk_seconds: int,
        on_damage: Callable[[float, float], None],
        channel_count: int | None = None,
    ) -> None:
        self.track = track
        self.chunks: list[PcmChunk] = []
        self.position = 0.0  # seconds from the part's start to the end of the last released frame
        self.decoded_seconds = 0.0
        self.decoded_bytes = 0
        self.lost_bytes = 0
        self.seconds_per_lost_byte: float | None = None  # None: as the bytes decoded so far
        self.has_error = False  # since the last decoded frame
        self._sample_rate, self._chunk_seconds, self._on_damage = sample_rate, chunk_seconds, on_damage
        self._channel_count = channel_count
        format_name = track.container.format.name
        self._is_elementary = format_name in ELEMENTARY_FORMATS
        self._is_ogg = format_name == "ogg"
        self._resync_page_offset: int | None = None
        self._has_gapless_timestamps = format_name == "flac"
        is_mpeg = format_name in ("mpeg", "mpegts")
        self._clock = TrackClock(self._convert_frame, _MAX_MPEG_GAP_SECONDS if is_mpeg else math.inf)
        self._time_base = float(track.time_base)
        self._pending_lost_bytes = 0
        self._error_window_end = -1.0
        self._next_byte_offset: int | None = None
        self._converter: _FrameConverter | None = None
        self._frame_format: tuple[int, str, str] | None = None
        self._next_sample = 0

    def set_origin(self, timestamp: float) -> None:
        self._clock.expected_timestamp = timestamp

    def add_lost_bytes(self, size: int) -> None:
        self._pending_lost_bytes += size
        self.lost_bytes += size
        self.has_error = True

    def estimate_lost_seconds(self) -> float:
        """Return the duration of the bytes that were lost since the last decoded frame."""
        mean = self.decoded_seconds / self.decoded_bytes if self.decoded_bytes else 0
        return self._pending_lost_bytes * (self.seconds_per_lost_byte or mean)

    def decode_packet(self, packet: av.Packet[Stream] | None) -> None:
        """None drains the codec."""
        if packet is not None and self._is_elementary and (offset := packet.pos) is not None:
            if (
                self._next_byte_offset is not None and offset > self._next_byte_offset + 256
            ):  # larger than a tag
                self.add_lost_bytes(offset - self._next_byte_offset)
            self._next_byte_offset = offset + packet.size
        try:
            frames = self.track.decode(packet)
        except av.FFmpegError:
            if packet is not None and not bytes(packet).startswith(_TAG_MAGIC):
                self.add_lost_bytes(packet.size)
            return
        if packet is not None:
            self.decoded_bytes += packet.size
        # FFmpeg continues the old timestamps through the first Ogg page after a loss.
        page_offset = packet.pos if self._is_ogg and packet is not None else None
        if self.has_error and self.decoded_seconds:
            self._resync_page_offset = page_offset
        for frame in frames:
            if page_offset is not None and page_offset == self._resync_page_offset:
                frame.pts = None
            if frame.sample_rate > 0:
                self._add_frame(frame)
        if packet is not None and packet.is_corrupt:
            self.has_error = True

    def flush(self) -> None:
        """Convert all frames that are held. Decoding can continue."""
        self._clock.release_frames(flush=True)
        self._flush_converter()

    def _add_frame(self, frame: av.AudioFrame) -> None:
        seconds, pts = frame.samples / frame.sample_rate, frame.pts
        self.decoded_seconds += seconds
        timestamp = None if self._is_elementary or pts is None else pts * self._time_base
        if self.has_error:
            self._error_window_end = self.decoded_seconds + _ERROR_WINDOW_SECONDS
        timed_frame = TimedFrame(frame, seconds, timestamp, self.decoded_seconds <= self._error_window_end)
        if self.has_error and self._is_elementary:
            timed_frame.lost_seconds = self.estimate_lost_seconds()
        timed_frame.precedes_timestamp = self.has_error and self._is_ogg and timestamp is None
        self.has_error, self._pending_lost_bytes = False, 0
        frame.pts = None
        self._clock.add_frame(timed_frame)

    def _convert_frame(self, timed_frame: TimedFrame, gap_seconds: float) -> None:
        frame = timed_frame.frame
        # A stream capture starts inside a frame, which is not damage.
        is_loss = gap_seconds > (0 if self.position else 0.25)
        if is_loss and (timed_frame.follows_error or self._has_gapless_timestamps):
            self._on_damage(self.position, self.position + gap_seconds)
        self.position += gap_seconds
        frame_format = frame.sample_rate, frame.layout.name, frame.format.name
        if gap_seconds or frame_format != self._frame_format:
            self._flush_converter()
        if self._converter is None:
            self._converter = _FrameConverter(
                frame, self._sample_rate, self._chunk_seconds, self._channel_count
            )
            self._frame_format, self._next_sample = frame_format, round(self.position * self._sample_rate)
        self.position += timed_frame.seconds
        self._add_chunks(self._converter.convert_frame(frame))

    def _flush_converter(self) -> None:
        if self._converter:
            self._add_chunks(self._converter.convert_frame(None))
            self._converter = None

    def _add_chunks(self, outputs: list[Pcm]) -> None:
        for pcm in outputs:
            self.chunks.append(PcmChunk(self._next_sample, pcm))
            self._next_sample += len(pcm)
