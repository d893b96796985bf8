"""Detects untagged dubs: speech in a dub overlaps the original, whereas separate speakers alternate."""

import av
import numpy as np

from gateway.audio.media.containers import iter_packets, open_container
from gateway.audio.media.parts import Part
from gateway.audio.media.tracks import TrackDecoder
from gateway.audio.vad import WINDOW_SECONDS, SileroVad

_SAMPLE_RATE = 16_000
_WINDOW_SAMPLES = round(WINDOW_SECONDS * _SAMPLE_RATE)
_BLOCK_WINDOWS = 32  # about 1 s, which hides the pauses within a sentence
_BLOCK_COUNT = 120  # analyzed from the start of the part
_MIN_SIMULTANEOUS_BLOCKS = 3
_MIN_SIMULTANEOUS_FRACTION = 0.4  # of the blocks with speech in either track; a phone call has up to 0.1
_MAX_POWER_RATIO = 10**1.5  # 15 dB; a quieter signal is crosstalk from the other speaker
_MAX_ENVELOPE_CORRELATION = 0.9  # above it, both tracks carry the same speech, and mixing is harmless


class _SpeechActivity:
    """The power and the speech probability of each window at the start of one track."""

    def __init__(self, track: av.AudioStream, origin: float) -> None:
        self.decoder = TrackDecoder(track, _SAMPLE_RATE, 1, lambda start, end: None)
        self.decoder.set_origin(origin)
        self.powers, self._probabilities = np.zeros((2, _BLOCK_COUNT, _BLOCK_WINDOWS))
        self._vad = SileroVad(_SAMPLE_RATE)

    def analyze_chunks(self) -> None:
        for chunk in self.decoder.chunks:
            if (start := chunk.start // _WINDOW_SAMPLES) >= self.powers.size:
                continue
            indices = np.arange(chunk.start, chunk.end) // _WINDOW_SAMPLES - start
            powers = np.bincount(indices, np.square(chunk.pcm)) / _WINDOW_SAMPLES
            for array, values in (
                (self.powers, powers),
                (self._probabilities, self._vad.compute_speech_probabilities(chunk.pcm)),
            ):
                target = array.reshape(-1)[start : start + len(values)]
                target += values[: len(target)]
        self.decoder.chunks.clear()

    def is_dub_of(self, original: _SpeechActivity) -> bool:
        has_speech = np.stack([self._probabilities, original._probabilities]).mean(2) > 0.3
        powers = np.stack([self.powers, original.powers])
        block_powers = powers.mean(2)
        has_similar_level = block_powers.max(0) < _MAX_POWER_RATIO * block_powers.min(0)
        is_simultaneous = has_speech.all(0) & has_similar_level
        min_count = max(_MIN_SIMULTANEOUS_BLOCKS, _MIN_SIMULTANEOUS_FRACTION * has_speech.any(0).sum())
        if is_simultaneous.sum() < min_count:
            return False
        envelopes = np.sqrt(powers[:, is_simultaneous]).reshape(2, -1)
        return bool(np.min(np.corrcoef(envelopes)) < _MAX_ENVELOPE_CORRELATION)


def exclude_dubs(part: Part, tracks: list[av.AudioStream]) -> list[av.AudioStream]:
    """Return `tracks` without each one that is a dub of an earlier one. `part` must be seekable."""
    activities = _measure_activities(part, {track.index for track in tracks})
    selected: list[av.AudioStream] = []
    for track in tracks:
        if not any(activities[track.index].is_dub_of(activities[other.index]) for other in selected):
            selected.append(track)
    return selected


def _measure_activities(part: Part, indices: set[int]) -> dict[int, _SpeechActivity]:
    max_seconds = _BLOCK_COUNT * _BLOCK_WINDOWS * WINDOW_SECONDS
    with open_container(part) as container:
        origin = (container.start_time or 0) / av.time_base
        activities = {
            track.index: _SpeechActivity(track, origin)
            for track in container.streams.audio
            if track.index in indices
        }
        for packet in filter(None, iter_packets(container)):
            if activity := activities.get(packet.stream_index):
                activity.decoder.decode_packet(packet)
                activity.analyze_chunks()
                if activity.decoder.position > max_seconds:
                    break
        for activity in activities.values():
            activity.decoder.flush()
            activity.analyze_chunks()
    return activities
