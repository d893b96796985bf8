"""Encodes mono audio into a container with FFmpeg."""

from typing import IO

import av

from gateway.audio.time_stretch import build_audio_frame
from gateway.streams import Pcm


class AudioMuxer:
    """Writes each packet to `file` at once. If `file` is seekable, `close` puts the length in its header."""

    def __init__(
        self,
        file: IO[bytes],
        container_format: str,
        codec: str,
        sample_rate: int,
        bit_rate: int,
        container_options: dict[str, str],
    ) -> None:
        options = container_options | {"flush_packets": "1"}
        self._container = av.open(file, "w", format=container_format, container_options=options)
        track = self._container.add_stream(codec, sample_rate, layout="mono")
        assert isinstance(track, av.AudioStream)
        track.cctx.bit_rate = bit_rate
        self._track = track
        self._sample_rate = sample_rate
        self._sample_count = 0
        self._container.start_encoding()

    def write(self, pcm: Pcm) -> None:
        self._container.mux(self._track.encode(build_audio_frame(pcm, self._sample_rate, self._sample_count)))
        self._sample_count += len(pcm)

    def close(self) -> None:
        with self._container:
            self._container.mux(self._track.encode(None))
