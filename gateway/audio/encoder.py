"""Encodes audio incrementally as a file, at any speed and sample rate."""

import io
from dataclasses import dataclass, field

import av
import numpy as np
import soxr

from gateway.audio.muxer import AudioMuxer
from gateway.audio.pcm import build_wav_header, encode_s16, make_silence
from gateway.audio.time_stretch import TimeStretcher
from gateway.errors import BadInput
from gateway.streams import FRAME_SAMPLES, SAMPLE_RATE, Pcm


@dataclass(frozen=True)
class AudioFileFormat:
    media_type: str
    encoding: str
    container: str | None = None  # None: raw 16-bit samples, written without FFmpeg
    codec: str = ""
    bit_rate: int = 0  # at 24 kHz
    options: dict[str, str] = field(default_factory=dict)  # of the container


FORMATS = {
    "mp3": AudioFileFormat("audio/mpeg", "mp3", "mp3", "libmp3lame", 80_000, {"id3v2_version": "0"}),
    # The muxer emits an Ogg page only once the next is full, so short pages reduce latency.
    "opus": AudioFileFormat(
        "audio/ogg; codecs=opus", "opus", "ogg", "libopus", 48_000, {"page_duration": "40000"}
    ),
    "aac": AudioFileFormat("audio/aac", "aac", "adts", "aac", 64_000),
    "flac": AudioFileFormat("audio/flac", "flac", "flac", "flac", options={"metadata_header_padding": "0"}),
    "wav": AudioFileFormat("audio/wav", "pcm_s16le"),
    "pcm": AudioFileFormat("audio/pcm", "pcm_s16le"),
    "pcmu": AudioFileFormat("audio/pcmu", "pcm_mulaw", "mulaw", "pcm_mulaw"),
    "pcma": AudioFileFormat("audio/pcma", "pcm_alaw", "alaw", "pcm_alaw"),
}


class _UnseekableBuffer(io.BytesIO):
    def seekable(self) -> bool:
        return False


class AudioEncoder:
    """With `is_buffered`, `finish` returns the complete file, whose header has the exact length."""

    def __init__(
        self,
        format_name: str,
        sample_rate: int = SAMPLE_RATE,
        speed: float = 1,
        is_buffered: bool = False,
        gain: float | None = None,
    ) -> None:
        self.format = FORMATS[format_name]
        supported_rates = av.Codec(self.format.codec, "w").audio_rates if self.format.codec else None
        if supported_rates and sample_rate not in supported_rates:
            rates = ", ".join(map(str, sorted(supported_rates)))
            raise BadInput(f"sample_rate: {format_name} supports {rates}", "sample_rate")
        self.sample_rate = sample_rate
        self.needs_thread = bool(self.format.container) or speed != 1  # too slow for the event loop
        self._sample_count = 0
        self._speed, self._is_buffered, self._gain = speed, is_buffered, gain
        self._is_wav_header_pending = format_name == "wav"
        self._buffer = io.BytesIO() if is_buffered else _UnseekableBuffer()

    @property
    def encoded_seconds(self) -> float:
        return self._sample_count / self.sample_rate

    def start(self) -> None:
        """Initialize the codec. It takes a few milliseconds, so call it while the engine is working."""
        file_format, sample_rate = self.format, self.sample_rate
        self._stretcher = TimeStretcher(self._speed) if self._speed != 1 else None
        self._resampler = (
            soxr.ResampleStream(SAMPLE_RATE, sample_rate, 1) if sample_rate != SAMPLE_RATE else None
        )
        if file_format.container:
            bit_rate = file_format.bit_rate * min(sample_rate, SAMPLE_RATE) // SAMPLE_RATE
            self._muxer = AudioMuxer(
                self._buffer,
                file_format.container,
                file_format.codec,
                sample_rate,
                bit_rate,
                file_format.options,
            )

    def encode(self, pcm: Pcm) -> bytes:
        self._write_pcm(pcm, is_last=False)
        return b"" if self._is_buffered else self._drain_buffer()

    def finish(self) -> bytes:
        self._write_pcm(make_silence(0), is_last=True)
        if self.format.container:
            self._muxer.close()
        return self._drain_buffer()

    def _write_pcm(self, pcm: Pcm, is_last: bool) -> None:
        if self._gain is not None:
            pcm = pcm * np.float32(self._gain)
        if self._stretcher:
            pcm = self._stretcher.stretch_chunk(pcm, is_last)
        if self._resampler:
            pcm = self._resampler.resample_chunk(pcm, is_last)
        if not self.format.container:
            self._buffer.write(encode_s16(pcm))
        else:
            if is_last and not self._sample_count + len(pcm):  # players reject a file without a packet
                pcm = make_silence(FRAME_SAMPLES)
            if len(pcm):
                self._muxer.write(np.clip(pcm, -1, 1))
        self._sample_count += len(pcm)

    def _drain_buffer(self) -> bytes:
        data = self._buffer.getvalue()
        self._buffer.seek(0)
        self._buffer.truncate()
        if self._is_wav_header_pending:
            self._is_wav_header_pending = False
            sample_count = self._sample_count if self._is_buffered else None
            return build_wav_header(sample_count, self.sample_rate) + data
        return data
