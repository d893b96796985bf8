"""Decodes one part: demuxes it, mixes its tracks, and detects the losses that only the container shows."""

from collections.abc import Callable, Iterator

import av
from av.container import InputContainer
from av.stream import Disposition, Stream

from gateway.audio.media.containers import get_channel_count, iter_packets, open_container, select_tracks
from gateway.audio.media.mixing import PcmChunk, TrackMixer, TrackStacker
from gateway.audio.media.parts import Part
from gateway.audio.media.tracks import ELEMENTARY_FORMATS, TrackDecoder

_CHUNK_SECONDS = 4
_MAX_INTERLEAVE_SECONDS = 30  # that one track is buffered while another has no packets
_MIN_TAIL_LOSS_SECONDS = 0.25  # less is codec padding, or a recording that stopped inside a frame
_MAX_FRAMING_BYTES = 600  # between two packets of a _DENSE_FORMATS container
_MAX_LEADING_BYTES = 6000  # before the first frame of an elementary stream: tag padding and a partial frame
_DENSE_FORMATS = {"matroska", "ogg", "flv"}  # their demuxers skip damage without an error
_INSPECTED_FORMATS = {*_DENSE_FORMATS, "mpeg", "mpegts", "aac"}
_MPEG_PACK_BYTES = 2048
_MAX_HEADER_BYTES = 1 << 20  # searched for zeroed data
_TRACK_DURATION_FORMATS = {"mp3", "flac", "mov", "wv", "ape", "tta", "avi"}
_FILE_DURATION_FORMATS = {"matroska", "flv"}


class PartDecoder:
    """Positions are relative to the start of the part, which is that of its earliest audio or video."""

    def __init__(
        self,
        part: Part,
        container: InputContainer,
        sample_rate: int,
        on_damage: Callable[[float, float], None],
        separate_channels: bool = False,
    ) -> None:
        self._part, self._container = part, container
        self._sample_rate, self._on_damage = sample_rate, on_damage
        self._format = container.format.name.partition(",")[0]
        chunk_seconds = _CHUNK_SECONDS if part.file.seekable() else 0
        tracks = select_tracks(container, part)
        if len(tracks) > 1 and part.file.seekable() and not separate_channels:
            from gateway.audio.media.dubs import exclude_dubs  # loads ONNX Runtime

            tracks = exclude_dubs(part, tracks)
        self._decoders = {
            track.index: TrackDecoder(
                track,
                sample_rate,
                chunk_seconds,
                on_damage,
                get_channel_count(track) if separate_channels else None,
            )
            for track in tracks
        }
        self._mixer = (
            TrackStacker([get_channel_count(track) for track in tracks], sample_rate)
            if separate_channels
            else TrackMixer(len(tracks), sample_rate)
        )
        self._time_bases = {stream.index: float(stream.time_base or 0) for stream in container.streams}
        self._end_timestamp = 0.0  # of all streams
        self._has_origin = False
        self._byte_offset: int | None = None
        self._payload_bytes = 0  # of the packets at _byte_offset

    def iter_chunks(self) -> Iterator[PcmChunk]:
        if not self._decoders:
            return
        max_queued_samples = _MAX_INTERLEAVE_SECONDS * self._sample_rate
        is_inspected, is_calibrated = self._format in _INSPECTED_FORMATS, False
        for packet in iter_packets(self._container):
            if packet is None or (is_inspected and self._inspect_packet(packet)):
                for decoder in self._decoders.values():
                    decoder.has_error = True
            if packet is None or packet.stream_index not in self._decoders:
                continue
            decoder = self._decoders[packet.stream_index]
            if not self._has_origin:
                self._set_origin(packet, decoder)
            decoder.decode_packet(packet)
            if decoder.lost_bytes and not is_calibrated:
                is_calibrated = True
                decoder.seconds_per_lost_byte = self._measure_seconds_per_lost_byte(decoder.track)
            if decoder.chunks:
                self._queue_chunks()
                if self._mixer.max_queued_samples > max_queued_samples:
                    self._flush_stalled_tracks()
                yield from self._mixer.pop_chunks(max_queued_samples)
        for decoder in self._decoders.values():
            decoder.decode_packet(None)
            decoder.flush()
        self._queue_chunks()
        yield from self._mixer.pop_chunks(0)
        self._report_tail_loss()

    def _flush_stalled_tracks(self) -> None:
        """Flush the tracks with no queued samples, because the mixer is about to pass their positions."""
        for index, decoder in enumerate(self._decoders.values()):
            if not self._mixer.has_queued_samples(index):
                decoder.flush()
        self._queue_chunks()

    def _queue_chunks(self) -> None:
        for index, decoder in enumerate(self._decoders.values()):
            for chunk in decoder.chunks:
                self._mixer.add_chunk(index, chunk)
            decoder.chunks.clear()

    def _inspect_packet(self, packet: av.Packet[Stream]) -> bool:
        """Record where `packet` ends. Return whether the demuxer skipped bytes before it."""
        if (pts := packet.pts) is not None:
            end = (pts + (packet.duration or 0)) * self._time_bases.get(packet.stream_index, 0)
            self._end_timestamp = max(self._end_timestamp, end)
        skipped_bytes = 0
        if (offset := packet.pos) is not None and offset != self._byte_offset:
            if self._byte_offset is not None:
                skipped_bytes = offset - self._byte_offset - self._payload_bytes
            # An Ogg packet that continues on this page was counted with the page where it starts.
            carried_bytes = max(-skipped_bytes, 0) if self._format == "ogg" else 0
            self._byte_offset, self._payload_bytes = offset, carried_bytes
        self._payload_bytes += packet.size
        return skipped_bytes > _MAX_FRAMING_BYTES and self._format in _DENSE_FORMATS

    def _set_origin(self, packet: av.Packet[Stream], decoder: TrackDecoder) -> None:
        """`packet` is the first of the audio."""
        self._has_origin = True
        videos = [
            video
            for video in self._container.streams.video
            if not video.disposition & Disposition.attached_pic
        ]
        starts = [
            stream.start_time * self._time_bases[stream.index]
            for stream in (*videos, *(other.track for other in self._decoders.values()))
            if stream.start_time is not None
        ]
        if decoder.track.start_time is None:
            starts.append((packet.pts or 0) * self._time_bases[packet.stream_index])
        origin, stated_seconds = min(starts), self._get_stated_seconds(decoder.track)
        if self._format == "flac" and origin < (stated_seconds or 0):  # whole files number frames from 0
            origin = 0
        elif origin > _MIN_TAIL_LOSS_SECONDS and self._follows_zeroed_data(packet):
            origin, decoder.has_error = 0, True
        for other in self._decoders.values():
            other.set_origin(origin)
        if (
            self._format in ELEMENTARY_FORMATS
            and not stated_seconds
            and (packet.pos or 0) > _MAX_LEADING_BYTES
        ):
            decoder.add_lost_bytes(packet.pos or 0)

    def _follows_zeroed_data(self, packet: av.Packet[Stream]) -> bool:
        """Distinguish a file that lost its first packets from a capture that joined a stream late."""
        if self._format not in _DENSE_FORMATS or not self._part.file.seekable():
            return False
        return bytes(_MAX_FRAMING_BYTES) in self._part.open().read(min(packet.pos or 0, _MAX_HEADER_BYTES))

    def _has_unread_tail(self, size: int) -> bool:
        """Return whether the `size` bytes after the last packet held audio, not an index or padding."""
        if self._format in ("ogg", "aac"):
            return size > _MAX_FRAMING_BYTES
        min_size = 2 * _MPEG_PACK_BYTES if self._format == "mpeg" else _MAX_FRAMING_BYTES
        return size > min_size and bytes(256) in self._part.tail

    def _get_stated_seconds(self, track: av.AudioStream) -> float | None:
        if self._format in _TRACK_DURATION_FORMATS and self._container.duration_estimation_method == "stream":
            return (track.duration or 0) * self._time_bases[track.index] or None
        return None

    def _measure_seconds_per_lost_byte(self, track: av.AudioStream) -> float | None:
        """Decode a damaged MP3 ahead, to compare it with its stated duration: its bit rate may vary."""
        stated_seconds = self._get_stated_seconds(track)
        if self._format != "mp3" or not stated_seconds or not self._part.file.seekable():
            return None
        decoded_seconds, decoded_bytes, lost_bytes = 0.0, 0, 0
        with open_container(self._part) as container:
            for packet in filter(None, iter_packets(container)):
                try:
                    frames = container.streams.audio[0].decode(packet)
                except av.FFmpegError:
                    lost_bytes += packet.size
                else:
                    decoded_bytes += packet.size
                    decoded_seconds += sum(frame.samples / frame.sample_rate for frame in frames)
        if not (lost_bytes and decoded_seconds):
            return None
        measured = (stated_seconds - decoded_seconds) / lost_bytes
        # Otherwise the stated duration is that of other content, as in a file that was cut or extended.
        return measured if 0.25 < measured / (decoded_seconds / decoded_bytes) < 4 else None

    def _report_tail_loss(self) -> None:
        decoder = max(self._decoders.values(), key=lambda decoder: decoder.position)
        part, end, min_loss_seconds = self._part, decoder.position, _MIN_TAIL_LOSS_SECONDS
        container, read_bytes = self._container, (self._byte_offset or 0) + self._payload_bytes
        if part.stated_size:
            loss = end * (part.stated_size - part.size) / max(part.size - len(part.header), 1)
        elif (
            stated_seconds := self._get_stated_seconds(decoder.track)
        ) and end < stated_seconds + min_loss_seconds:
            loss = stated_seconds - end
        elif self._format in _FILE_DURATION_FORMATS and container.duration_estimation_method == "stream":
            loss = (container.duration or 0) / av.time_base - self._end_timestamp
            if container.streams.video:  # the last video frame's duration may be unknown
                min_loss_seconds = 1
        elif self._byte_offset and self._has_unread_tail(part.size - read_bytes):
            loss = end * (part.size - read_bytes) / read_bytes
        else:
            loss = decoder.estimate_lost_seconds()
        if loss > min_loss_seconds:
            self._on_damage(end, end + loss)
