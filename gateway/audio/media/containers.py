"""Opens a part with FFmpeg, reads its packets past errors, and selects its audio tracks."""

from collections.abc import Iterator
from contextlib import suppress

import av
import numpy as np
from av.container import InputContainer
from av.stream import Disposition, Stream

from gateway.audio.media.parts import Part
from gateway.errors import BadInput

# Containers that hold their own media. Playlists and scripts, which name other files, are left out.
_FORMATS = (
    "aac,ac3,aiff,amr,ape,asf,au,avi,caf,dts,eac3,flac,flv,loas,matroska,mov,mp3,mpeg,mpegts,"
    "nistsphere,nut,ogg,s16le,tta,voc,w64,wav,wv"
)
_MAX_CONSECUTIVE_ERRORS = 10_000  # after each, a demuxer skips up to 64 KiB in search of a sync word
_MAX_TRACK_COUNT = 64
_SILENCE_AMPLITUDE = 1e-3
_ALTERNATIVE_DISPOSITIONS = (
    Disposition.dub | Disposition.comment | Disposition.visual_impaired | Disposition.descriptions
)


def open_container(part: Part, raw_sample_rate: int | None = None) -> InputContainer:
    options = {"format_whitelist": _FORMATS, "protocol_whitelist": "none"}
    if not part.file.seekable():
        options["probesize"] = "2048"  # by default, FFmpeg reads several seconds before the first packet
        options["formatprobesize"] = "32768"  # and it reads 1 MiB before it rejects an unknown format
    if part.is_adts:
        options["fflags"] = "+noparse"  # the parser renumbers Packet.pos, which hides skipped bytes
    if raw_sample_rate:
        options["sample_rate"] = str(raw_sample_rate)
    try:
        container = av.open(part.open(), "r", "s16le" if raw_sample_rate else None, container_options=options)
    except av.FFmpegError as error:
        raise BadInput(
            "the file is not audio in a known format, or it is damaged; playlists and links are not followed",
            "file",
        ) from error
    if not container.streams.audio:
        container.close()
        raise BadInput("the file has no audio track", "file")
    return container


def iter_packets(container: InputContainer) -> Iterator[av.Packet[Stream] | None]:
    """Yield the packets of all streams, and None for each demuxer error."""
    error_count = 0
    while error_count < _MAX_CONSECUTIVE_ERRORS:
        try:
            for packet in container.demux():
                if packet.size:
                    error_count = 0
                    yield packet
            return
        except av.FFmpegError:
            error_count += 1
            yield None


def select_tracks(container: InputContainer, part: Part) -> list[av.AudioStream]:
    """Return the default track and those that complement it, such as one for each speaker."""
    tracks = [track for track in container.streams.audio if track.cctx]
    if len(tracks) > _MAX_TRACK_COUNT:
        raise BadInput(f"the file has {len(tracks)} audio tracks; the limit is {_MAX_TRACK_COUNT}", "file")
    selected = _exclude_alternatives(container, tracks)
    if len(selected) < len(tracks) and part.file.seekable():
        audible = _find_audible_tracks(part, {track.index for track in selected})
        if audible and not any(track.index in audible for track in selected):
            return _exclude_alternatives(container, [track for track in tracks if track.index in audible])
    return selected


def get_channel_count(track: av.AudioStream) -> int:
    """A track whose header states no layout counts as mono."""
    return max(track.cctx.channels, 1)


def _exclude_alternatives(container: InputContainer, tracks: list[av.AudioStream]) -> list[av.AudioStream]:
    if len(tracks) < 2:
        return tracks
    defaults = [track for track in tracks if track.disposition & Disposition.default]
    primary = min(defaults or tracks, key=lambda track: bool(track.disposition & _ALTERNATIVE_DISPOSITIONS))
    # Muxers flag the first track, or all of them, by default. Any other flag is the author's choice.
    if defaults and tracks[0] not in defaults:
        tracks = defaults
    for program in container.programs:
        if primary.index in (indices := {stream.index for stream in program.streams}):
            tracks = [track for track in tracks if track.index in indices]
            break
    return [track for track in tracks if track is primary or not _is_alternative(track, primary)]


def _is_alternative(track: av.AudioStream, primary: av.AudioStream) -> bool:
    languages = {track.language, primary.language} - {None, "", "und"}
    has_surround_mix = max(track.cctx.channels, primary.cctx.channels) >= 6
    has_other_role = bool((track.disposition | primary.disposition) & _ALTERNATIVE_DISPOSITIONS)
    return len(languages) > 1 or has_surround_mix or has_other_role


def _find_audible_tracks(part: Part, preferred: set[int]) -> set[int]:
    """Return the indices of tracks that are not silent. Stops at the first one that is in `preferred`."""
    audible: set[int] = set()
    with open_container(part) as container:
        for packet in iter_packets(container):
            if packet is None or not isinstance(track := packet.stream, av.AudioStream):
                continue
            with suppress(av.FFmpegError):
                if track.cctx and track.index not in audible and any(map(_is_audible, track.decode(packet))):
                    audible.add(track.index)
                    if track.index in preferred:
                        break
    return audible


def _is_audible(frame: av.AudioFrame) -> bool:
    samples = frame.to_ndarray()
    full_scale = 1 if samples.dtype.kind == "f" else 2 ** (8 * samples.itemsize - 1)
    return bool(np.ptp(samples.astype(np.float64)) > 2 * _SILENCE_AMPLITUDE * full_scale)
