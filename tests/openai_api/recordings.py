"""Encodes samples at 24 kHz in the formats of phones, browsers and telephony systems."""

import io

import av
import numpy as np

from testing.kyutai import SAMPLE_RATE, encode_audio


class _UnseekableBuffer(io.BytesIO):
    def seekable(self):
        return False


def _mux_audio(output, pcm, stream):
    frame = av.AudioFrame.from_ndarray(pcm[None].astype(np.float32), "fltp", "mono")
    frame.sample_rate, frame.pts = SAMPLE_RATE, 0
    output.mux([*stream.encode(frame), *stream.encode(None)])


def _add_video_stream(output, codec, pixel_format):
    stream = output.add_stream(codec, 1)
    stream.cctx.width, stream.cctx.height, stream.cctx.pix_fmt = 64, 64, pixel_format
    return stream


def _mux_video_frames(output, stream, frame_count):
    frames = [av.VideoFrame.from_ndarray(np.full((64, 64, 3), 99, np.uint8)) for _ in range(frame_count)]
    output.mux([packet for frame in (*frames, None) for packet in stream.encode(frame)])


def encode_to_pipe(pcm, container, codec, sample_rate=48_000, options=None):
    """The output is unseekable, so the header has no duration or sizes."""
    data = _UnseekableBuffer()
    with av.open(data, "w", format=container, options=options) as output:
        _mux_audio(output, pcm, output.add_stream(codec, sample_rate, layout="mono"))
    return data.getvalue()


def encode_video(pcm):
    data = io.BytesIO()
    with av.open(data, "w", format="mp4") as output:
        video_stream = _add_video_stream(output, "mpeg4", "yuv420p")
        audio_stream = None if pcm is None else output.add_stream("aac", 44_100, layout="mono")
        _mux_video_frames(output, video_stream, 5)
        if audio_stream:
            _mux_audio(output, pcm, audio_stream)
    return data.getvalue()


def encode_mp3_with_cover(pcm):
    data = io.BytesIO()
    with av.open(data, "w", format="mp3") as output:
        audio_stream = output.add_stream("libmp3lame", 44_100, layout="mono")
        output.metadata["title"] = "Café"
        _mux_video_frames(output, _add_video_stream(output, "png", "rgb24"), 1)
        _mux_audio(output, pcm, audio_stream)
    assert b"APIC" in data.getvalue()
    return data.getvalue()


def encode_streamed_wav(pcm):
    data = encode_to_pipe(pcm, "wav", "pcm_s16le")
    assert data[4:8] == b"\xff" * 4
    return data


def encode_unfinalized_wav(pcm):
    """A recorder that did not finalize the header leaves its sizes at zero."""
    return encode_streamed_wav(pcm).replace(b"\xff" * 4, bytes(4), 2)


def encode_wav_with_latin1_tags(pcm):
    """Windows recorders write tags in the system's code page."""
    data = encode_audio(pcm)
    assert b"Lavf" in data
    return data.replace(b"Lavf", b"Caf\xe9")


RECORDING_ENCODERS = {
    "browser webm": lambda pcm: encode_to_pipe(pcm, "webm", "libopus", options={"live": "1"}),
    "safari mp4": lambda pcm: encode_to_pipe(
        pcm, "mp4", "aac", options={"movflags": "empty_moov", "frag_duration": "1000000"}
    ),
    "video": encode_video,
    "mp3 with cover": encode_mp3_with_cover,
    "voice note": lambda pcm: encode_audio(pcm, "ogg", "libopus", 48_000),
    "mu-law": lambda pcm: encode_audio(pcm, "wav", "pcm_mulaw", 8000),
    "24-bit": lambda pcm: encode_audio(pcm, "wav", "pcm_s24le", 96_000),
    "float": lambda pcm: encode_audio(pcm, "wav", "pcm_f32le", 44_100),
    "streamed wav": encode_streamed_wav,
    "unfinished wav": encode_unfinalized_wav,
    "latin-1 tags": encode_wav_with_latin1_tags,
    "right channel": lambda pcm: encode_audio(np.stack([0 * pcm, pcm])),
}
