"""Raw samples: framing, 16-bit conversion and the WAV header."""

import struct

import numpy as np

from gateway.streams import FRAME_SAMPLES, SAMPLE_RATE, Pcm

_UNKNOWN_SIZE = 0xFFFFFFFF


def make_silence(sample_count: int) -> Pcm:
    return np.zeros(sample_count, np.float32)


class Framer:
    """Buffers chunks of any length into complete frames."""

    def __init__(self) -> None:
        self._remainder = make_silence(0)

    def add_samples(self, pcm: Pcm) -> Pcm:
        """Return the frames that `pcm` completes, with the shape [frames, FRAME_SAMPLES]."""
        if len(self._remainder):
            pcm = np.concatenate([self._remainder, pcm])
        frames_end = len(pcm) - len(pcm) % FRAME_SAMPLES
        self._remainder = pcm[frames_end:]
        return pcm[:frames_end].reshape(-1, FRAME_SAMPLES)

    def flush(self) -> Pcm:
        """Return the remainder padded with silence, with the shape [0 or 1, FRAME_SAMPLES]."""
        return self.add_samples(make_silence(-len(self._remainder) % FRAME_SAMPLES))


def encode_s16(pcm: Pcm) -> bytes:
    return (pcm.clip(-1, 1) * 32767).astype("<i2").tobytes()


def build_wav_header(sample_count: int | None, sample_rate: int = SAMPLE_RATE) -> bytes:
    """Return a header for 16-bit mono. `sample_count` is None for a stream of unknown length."""
    data_size = _UNKNOWN_SIZE if sample_count is None else 2 * sample_count
    riff_header = struct.pack("<4sI4s", b"RIFF", min(data_size + 36, _UNKNOWN_SIZE), b"WAVE")
    format_chunk = struct.pack("<4sIHHIIHH", b"fmt ", 16, 1, 1, sample_rate, 2 * sample_rate, 2, 16)
    return riff_header + format_chunk + struct.pack("<4sI", b"data", data_size)
