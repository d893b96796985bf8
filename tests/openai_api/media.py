"""Builds files with several tracks, chosen timestamps, or damage, from samples at 24 kHz."""

import io
from collections.abc import Callable
from dataclasses import dataclass

import av
import numpy as np
from av.stream import Disposition

from testing.kyutai import SAMPLE_RATE


@dataclass
class Track:
    pcm: np.ndarray
    shift: Callable[[float], float] = lambda seconds: 0  # added to the timestamp of the packet at `seconds`
    language: str | None = None
    disposition: int = 0


def mux_tracks(container, codec, *tracks, video_seconds=0, options=None):
    data, packets = io.BytesIO(), []
    with av.open(data, "w", format=container, options=options) as output:
        if video_seconds:
            video = output.add_stream("mpeg4", 5)
            video.cctx.width, video.cctx.height, video.cctx.pix_fmt = 64, 64, "yuv420p"
        streams = [output.add_stream(codec, 48_000, layout="mono") for _ in tracks]
        for stream, track in zip(streams, tracks, strict=True):
            stream.disposition = Disposition(track.disposition)
            if track.language:
                stream.metadata["language"] = track.language
            if codec == "vorbis":
                stream.cctx.layout, stream.cctx.options = "stereo", {"strict": "experimental"}
        for stream, track in zip(streams, tracks, strict=True):
            frame = av.AudioFrame.from_ndarray(track.pcm[None].astype(np.float32), "fltp", "mono")
            frame.sample_rate, frame.pts = SAMPLE_RATE, 0
            for packet in (*stream.encode(frame), *stream.encode(None)):
                time_base = float(packet.time_base)
                packet.pts = packet.dts = packet.pts + round(track.shift(packet.pts * time_base) / time_base)
                packets.append(packet)
        if video_seconds:
            pixels = np.full((64, 64, 3), 99, np.uint8)
            video_frames = [av.VideoFrame.from_ndarray(pixels) for _ in range(5 * video_seconds)]
            packets += [
                packet for video_frame in (*video_frames, None) for packet in video.encode(video_frame)
            ]
        output.mux(sorted(packets, key=lambda packet: packet.pts * float(packet.time_base)))
    return data.getvalue()


def insert_gap(start, duration):
    return lambda seconds: duration if seconds >= start else 0


def zero_tenth(data, fraction=0.45):
    start, size = int(len(data) * fraction), len(data) // 10
    return data[:start] + bytes(size) + data[start + size :]
