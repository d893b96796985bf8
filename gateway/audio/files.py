"""Decodes an audio or video file, or a pipe, into PCM. The format is detected from the content."""

from collections.abc import Generator, Iterator
from contextlib import suppress
from itertools import chain
from typing import IO

import av
import numpy as np

from gateway.audio.media.containers import get_channel_count, iter_packets, open_container, select_tracks
from gateway.audio.media.decoder import PartDecoder
from gateway.audio.media.mixing import PcmChunk, pad_channels
from gateway.audio.media.parts import Part, iter_parts, read_as_one_part
from gateway.audio.media.timeline import MAX_GAP_SECONDS, Timeline
from gateway.errors import BadInput, PayloadTooLargeError
from gateway.streams import Pcm

# An engine may start the word after a gap early, so most of the silence counts as the end of the gap.
_SILENCE_BEFORE_OMISSION_SECONDS = 0.5
_MIN_WAV_BYTES_PER_SECOND = 500
_MAX_TRAILER_BYTES = 4096  # after a part, a shorter remainder without audio is padding


def decode_file(
    file: IO[bytes],
    sample_rate: int,
    max_seconds: float,
    timeline: Timeline | None = None,
    raw_sample_rate: int | None = None,
    channel_count: int | None = None,
    *,
    separate_channels: bool = False,
) -> Generator[Pcm]:
    """Yield at least one chunk, with channels and tracks mixed, or raise BadInput.

    `max_seconds` limits the output. Without `timeline`, gaps in the audio are left out. With it,
    each becomes up to MAX_GAP_SECONDS of silence, and `timeline` records the remainder and any damage.
    With `raw_sample_rate`, `file` holds headerless 16-bit mono samples.
    With `channel_count`, from `count_channels`, nothing is mixed: chunks have the shape [time, channels].
    `separate_channels` does the same for a pipe, with the channel count of its first part.
    """
    sample_count = position = 0
    separate_channels |= bool(channel_count)
    for chunk in _iter_chunks(file, sample_rate, timeline or Timeline(), raw_sample_rate, separate_channels):
        if separate_channels and not channel_count:
            channel_count = chunk.pcm.shape[1]
        pcm = pad_channels(chunk.pcm, channel_count) if channel_count else chunk.pcm
        gap = chunk.start - position
        position = chunk.end
        if timeline:
            timeline.duration = position / sample_rate
        if timeline and gap > 0:
            silence_samples = min(gap, round(MAX_GAP_SECONDS * sample_rate)) if sample_count else 0
            if silence_samples < gap:
                stream_time = sample_count / sample_rate + (
                    _SILENCE_BEFORE_OMISSION_SECONDS if silence_samples else 0
                )
                timeline.omit_seconds(stream_time, (gap - silence_samples) / sample_rate)
            pcm = np.concatenate([np.zeros((silence_samples, *pcm.shape[1:]), np.float32), pcm])
        sample_count += len(pcm)
        _check_duration_limit(sample_count / sample_rate, max_seconds)
        yield pcm
    if not sample_count:
        raise BadInput("the file holds no audio that can be decoded", "file")


def decode_clip(file: IO[bytes], max_seconds: float) -> tuple[Pcm, int]:
    """Return all samples, and their rate: that of `file`, clamped to between 8 and 48 kHz."""
    with open_container(next(_iter_input_parts(file))) as container:
        track_rates = [track.cctx.sample_rate for track in container.streams.audio if track.cctx]
    sample_rate = min(max([*track_rates, 8000]), 48_000)
    return np.concatenate(list(decode_file(file, sample_rate, max_seconds))), sample_rate


def count_channels(file: IO[bytes]) -> int:
    """Return the channel count of the selected tracks together, in the part of `file` that has the most."""
    channel_count = 1
    for part in iter_parts(file):
        with suppress(BadInput), open_container(part) as container:  # decode_file() reports the error
            channel_count = max(channel_count, sum(map(get_channel_count, select_tracks(container, part))))
    return channel_count


def check_duration(file: IO[bytes], max_seconds: float) -> None:
    """Raise PayloadTooLargeError, without decoding, if the seekable `file` exceeds `max_seconds`."""
    seconds = 0.0
    for part in iter_parts(file):
        with suppress(BadInput):  # decode_file() reports it
            seconds += _measure_seconds(part, max_seconds - seconds)
        # Packet durations include the codec's padding. Within 1 s of the limit, decode_file() decides.
        _check_duration_limit(seconds - 1, max_seconds)


def _measure_seconds(part: Part, max_seconds: float) -> float:
    """A stated duration over `max_seconds` is verified: it may be wrong, or include gaps and video."""
    if part.header and part.size < max_seconds * _MIN_WAV_BYTES_PER_SECOND:
        return 0  # within the limit, and FFmpeg takes tens of milliseconds to probe a WAV file
    with open_container(part) as container:
        if 0 < (stated_seconds := (container.duration or 0) / av.time_base) <= max_seconds:
            return stated_seconds
        time_bases = {track.index: float(track.time_base) for track in container.streams.audio}
        seconds: dict[int, float] = dict.fromkeys(time_bases, 0.0)
        for packet in filter(None, iter_packets(container)):
            if (index := packet.stream_index) in time_bases:
                # In MP4, the packet before a gap lasts until the gap ends.
                seconds[index] += min((packet.duration or 0) * time_bases[index], 1)
                if seconds[index] > max_seconds + 1:
                    break
        return max(seconds.values())


def _check_duration_limit(seconds: float, max_seconds: float) -> None:
    if seconds > max_seconds:
        raise PayloadTooLargeError(f"the audio is longer than the limit of {max_seconds:g} s", "file")


def _iter_input_parts(file: IO[bytes]) -> Iterator[Part]:
    parts = iter_parts(file)
    if (first_part := next(parts, None)) is None:
        raise BadInput("the file is empty, or holds only tags", "file")
    return chain([first_part], parts)


def _iter_chunks(
    file: IO[bytes],
    sample_rate: int,
    timeline: Timeline,
    raw_sample_rate: int | None,
    separate_channels: bool,
) -> Iterator[PcmChunk]:
    """Yield the chunks of all parts. Each part starts where the previous one ends."""
    part_start = output_end = 0

    def add_damage(start: float, end: float) -> None:
        timeline.add_damage(part_start / sample_rate + start, part_start / sample_rate + end)

    for part in [read_as_one_part(file)] if raw_sample_rate else _iter_input_parts(file):
        part_start = output_end
        try:
            container = open_container(part, raw_sample_rate)
        except BadInput:
            if not output_end:
                raise
            part.skip_remainder()
            if part.size > _MAX_TRAILER_BYTES:
                add_damage(0, 0)
            continue
        with container:
            try:
                decoder = PartDecoder(part, container, sample_rate, add_damage, separate_channels)
                for chunk in decoder.iter_chunks():
                    chunk.start += part_start
                    output_end = chunk.end
                    yield chunk
            except av.FFmpegError as error:
                raise BadInput(f"the file is damaged: {error.strerror}", "file") from error
