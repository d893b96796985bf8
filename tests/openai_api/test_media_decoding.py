"""In-process decoder tests. They use noise, because cross-correlation locates it exactly."""

import io
import struct
from contextlib import suppress
from functools import cache

import av
import numpy as np
import pytest
import soxr
from av.stream import Disposition
from hypothesis import given, settings
from hypothesis import strategies as st

from gateway.audio.files import check_duration, decode_file
from gateway.audio.media.timeline import Timeline
from gateway.errors import GatewayError, PayloadTooLargeError
from gateway.streams import Transcript, TranscriptSegment, Word
from testing.kyutai import SAMPLE_RATE, encode_audio, make_silence
from tests.openai_api.media import Track, insert_gap, mux_tracks, zero_tenth
from tests.openai_api.recordings import RECORDING_ENCODERS, encode_mp3_with_cover, encode_streamed_wav


def generate_noise(seconds, seed=0):
    noise = np.random.default_rng(seed).normal(0, 0.1, round(4000 * seconds)).astype(np.float32)
    return soxr.resample(noise, 4000, SAMPLE_RATE)


NOISE, FIRST_CLIP, SECOND_CLIP = generate_noise(12), generate_noise(2, 1), generate_noise(2, 2)


class ShortReadPipe(io.BytesIO):
    """Returns short reads, so that signatures straddle them."""

    def seekable(self):
        return False

    def read(self, size):
        return super().read(min(size, 701))


class DecodedFile:
    def __init__(self, data, source=io.BytesIO):
        self.timeline = Timeline()
        self.pcm = np.concatenate(list(decode_file(source(data), SAMPLE_RATE, 200, self.timeline)))
        self.damage = [(damage.start, damage.end) for damage in self.timeline.damage]

    def find_clip(self, clip):
        """Return the container time at which `clip` starts, or None if it is absent."""
        size = 1 << (len(self.pcm) + len(clip)).bit_length()
        products = np.fft.irfft(np.fft.rfft(self.pcm, size) * np.fft.rfft(clip, size).conj())
        index = int(np.abs(products[: len(self.pcm)]).argmax())
        window = self.pcm[index : index + len(clip)]
        if abs(products[index]) <= 0.5 * np.linalg.norm(window) * np.linalg.norm(clip) + 1e-3:
            return None
        return index / SAMPLE_RATE + self.timeline.get_offset(index / SAMPLE_RATE)


def approx_seconds(seconds, tolerance=0.06):
    return pytest.approx(seconds, abs=tolerance)


@cache
def encode_noise(container, codec):
    return mux_tracks(container, codec, Track(NOISE))


FORMATS = [
    *[("mp3", "libmp3lame"), ("flac", "flac"), ("webm", "libopus"), ("matroska", "ac3"), ("ogg", "libopus")],
    *[("ogg", "vorbis"), ("ogg", "flac"), ("adts", "aac"), ("mpegts", "mp2"), ("ac3", "ac3")],
]
parametrize_source = pytest.mark.parametrize("source", [io.BytesIO, ShortReadPipe])


@pytest.mark.parametrize("variant", RECORDING_ENCODERS)
def test_intact_recording_is_neither_shifted_nor_damaged(variant):
    decoded = DecodedFile(RECORDING_ENCODERS[variant](FIRST_CLIP))
    assert (decoded.find_clip(FIRST_CLIP), decoded.damage) == (approx_seconds(0), [])


@parametrize_source
@pytest.mark.parametrize(("container", "codec"), FORMATS)
def test_intact_format_is_neither_shifted_nor_damaged(container, codec, source):
    decoded = DecodedFile(encode_noise(container, codec), source)
    assert (decoded.find_clip(NOISE), decoded.damage) == (approx_seconds(0), [])


@pytest.mark.parametrize("container", ["mp4", "matroska", "mpegts"])
def test_audio_that_starts_after_the_video_keeps_its_offset(container):
    decoded = DecodedFile(mux_tracks(container, "aac", Track(FIRST_CLIP, lambda _: 5), video_seconds=9))
    assert (decoded.find_clip(FIRST_CLIP), decoded.damage) == (approx_seconds(5), [])


@pytest.mark.parametrize("gap", [0.5, 10, 36_000])
@pytest.mark.parametrize(
    ("container", "codec"), [("webm", "libopus"), ("matroska", "ac3"), ("mpegts", "ac3"), ("mp4", "ac3")]
)
def test_timestamp_gap_is_kept_without_its_samples(container, codec, gap):
    options = {"mpegts": {"pes_payload_size": "0"}}.get(container)
    data = mux_tracks(container, codec, Track(NOISE[: 4 * SAMPLE_RATE], insert_gap(2, gap)), options=options)
    check_duration(io.BytesIO(data), 10)
    decoded = DecodedFile(data)
    assert decoded.find_clip(NOISE[:SAMPLE_RATE]) == approx_seconds(0)
    assert decoded.find_clip(NOISE[3 * SAMPLE_RATE : 4 * SAMPLE_RATE]) == approx_seconds(3 + gap)
    assert (decoded.timeline.duration, decoded.damage) == (approx_seconds(4 + gap), [])
    assert len(decoded.pcm) < 6.1 * SAMPLE_RATE
    assert sum(map(len, decode_file(io.BytesIO(data), SAMPLE_RATE, 10))) / SAMPLE_RATE == approx_seconds(4)


@pytest.mark.parametrize(
    ("container", "start"), [("mpegts", 7000), ("mpegts", 2**33 / 90_000 - 1), ("matroska", 70), ("mp4", 5)]
)
def test_arbitrary_start_time_and_wrap_do_not_shift(container, start):
    decoded = DecodedFile(mux_tracks(container, "ac3", Track(FIRST_CLIP, lambda _: start)))
    assert (decoded.find_clip(FIRST_CLIP), decoded.damage) == (approx_seconds(0), [])
    assert decoded.timeline.duration == approx_seconds(2)


def test_timestamp_reset_continues_the_clock():
    parts = [
        mux_tracks("mpegts", "ac3", Track(FIRST_CLIP, lambda _: 7000)),
        mux_tracks("mpegts", "ac3", Track(SECOND_CLIP)),
    ]
    decoded = DecodedFile(b"".join(parts))
    assert (decoded.find_clip(SECOND_CLIP), decoded.damage) == (approx_seconds(2), [])


def test_timestamp_jitter_inserts_no_silence():
    """Packets stamped on arrival, in bursts of 0.4 s."""
    data = mux_tracks("webm", "libopus", Track(NOISE, lambda seconds: 0.9 * (-seconds % 0.4) * (seconds > 1)))
    decoded = DecodedFile(data)
    assert (len(decoded.pcm) / SAMPLE_RATE, decoded.damage) == (approx_seconds(12, 0.02), [])


@parametrize_source
@pytest.mark.parametrize(("container", "codec"), FORMATS)
def test_zeroed_range_is_reported_and_times_are_kept(container, codec, source):
    decoded = DecodedFile(zero_tenth(encode_noise(container, codec), 0.55), source)
    ((start, end),) = decoded.damage
    assert 4.9 < start < 6.9 < 7.5 < end < 10.1
    for seconds in (1, end + 0.1, 11):
        clip = NOISE[round(seconds * SAMPLE_RATE) :][: SAMPLE_RATE // 2]
        assert decoded.find_clip(clip) == approx_seconds(seconds, 0.1)


@pytest.mark.parametrize(("container", "codec"), FORMATS)
def test_zeroed_end_is_reported(container, codec):
    ((start, end),) = DecodedFile(zero_tenth(encode_noise(container, codec), 0.9)).damage
    assert (start, end) == (approx_seconds(10.5, 0.6), approx_seconds(12, 0.3))


@pytest.mark.parametrize(
    ("container", "codec", "fraction"),
    [("mp3", "libmp3lame", 0), ("ogg", "libopus", 0.01), ("flac", "flac", 0.02)],
)
def test_zeroed_start_is_reported_and_times_are_kept(container, codec, fraction):
    decoded = DecodedFile(zero_tenth(encode_noise(container, codec), fraction))
    assert decoded.find_clip(NOISE[10 * SAMPLE_RATE :]) == approx_seconds(10, 0.1)
    assert [start for start, _ in decoded.damage] == [approx_seconds(0, 0.2)]


def test_damaged_variable_bit_rate_mp3_keeps_times():
    data = io.BytesIO()
    with av.open(data, "w", format="mp3") as output:
        stream = output.add_stream(
            "libmp3lame", SAMPLE_RATE, {"flags": "+qscale", "global_quality": "0"}, layout="mono"
        )
        frame = av.AudioFrame.from_ndarray(np.concatenate([make_silence(20), NOISE])[None], "fltp", "mono")
        frame.sample_rate, frame.pts = SAMPLE_RATE, 0
        output.mux([*stream.encode(frame), *stream.encode(None)])
    assert DecodedFile(zero_tenth(data.getvalue(), 0.6)).find_clip(NOISE[-SAMPLE_RATE:]) == approx_seconds(31)


@pytest.mark.parametrize(("container", "codec"), [("wav", "pcm_s16le"), *FORMATS[:3]])
def test_truncated_file_is_reported(container, codec):
    data = encode_noise(container, codec)
    assert DecodedFile(data[: len(data) // 2]).damage == [(approx_seconds(6, 0.5), approx_seconds(12))]


@parametrize_source
@pytest.mark.parametrize("gain", [-1, -0.7])
def test_inverted_channel_does_not_cancel(gain, source):
    decoded = DecodedFile(encode_audio(np.stack([FIRST_CLIP, gain * FIRST_CLIP])), source)
    assert decoded.find_clip(FIRST_CLIP) == 0
    assert decoded.pcm.std() > 0.8 * FIRST_CLIP.std()


def test_in_phase_signal_survives_a_louder_inverted_one():
    pcm = DecodedFile(
        encode_audio(np.stack([FIRST_CLIP + 2 * SECOND_CLIP, FIRST_CLIP - 2 * SECOND_CLIP]))
    ).pcm
    assert pcm @ FIRST_CLIP / (FIRST_CLIP @ FIRST_CLIP) > 0.25


def test_uncorrelated_channels_are_averaged():
    assert np.allclose(
        DecodedFile(encode_audio(np.stack([FIRST_CLIP, SECOND_CLIP]))).pcm,
        (FIRST_CLIP + SECOND_CLIP) / 2,
        atol=1e-4,
    )


DEFAULT = Disposition.default


@pytest.mark.parametrize(
    ("tracks", "expected"),
    [
        ([Track(0 * FIRST_CLIP, disposition=DEFAULT), Track(SECOND_CLIP)], (None, 0)),
        (
            [Track(0 * FIRST_CLIP, language="eng", disposition=DEFAULT), Track(SECOND_CLIP, language="fra")],
            (None, 0),
        ),
        ([Track(FIRST_CLIP, disposition=DEFAULT), Track(SECOND_CLIP, lambda _: 3)], (0, 3)),
        ([Track(FIRST_CLIP, language="eng"), Track(SECOND_CLIP, lambda _: 9000, language="eng")], (0, 9000)),
        ([Track(FIRST_CLIP), Track(SECOND_CLIP)], (0, 0)),
        ([Track(FIRST_CLIP), Track(-FIRST_CLIP)], (0, None)),
        (
            [Track(FIRST_CLIP, language="eng", disposition=DEFAULT), Track(SECOND_CLIP, language="fra")],
            (0, None),
        ),
        (
            [Track(FIRST_CLIP, language="eng"), Track(SECOND_CLIP, language="fra", disposition=DEFAULT)],
            (None, 0),
        ),
        ([Track(FIRST_CLIP), Track(SECOND_CLIP, disposition=DEFAULT)], (None, 0)),
        ([Track(FIRST_CLIP), Track(SECOND_CLIP, disposition=Disposition.comment)], (0, None)),
    ],
    ids=[
        *("silent first", "silent default", "turns", "distant turns", "overlap", "inverted"),
        *("dub second", "dub first", "untagged dub", "commentary"),
    ],
)
def test_complementary_tracks_are_mixed_and_alternatives_are_not(tracks, expected):
    decoded = DecodedFile(mux_tracks("matroska", "flac", *tracks))
    starts = decoded.find_clip(FIRST_CLIP), decoded.find_clip(SECOND_CLIP)
    assert starts == tuple(start and approx_seconds(start) for start in expected)


@pytest.mark.parametrize(
    ("layout", "is_mixed"),
    [
        *[("dub", False), ("dub after an intro", False), ("dub over music", False)],
        *[("turns", True), ("turns with crosstalk", True), ("same speech", True), ("noise", True)],
    ],
)
def test_untagged_tracks_are_mixed_unless_their_speech_overlaps(speech, layout, is_mixed):
    original, silence = np.tile(speech, 2), np.zeros_like(speech)
    dub = np.resize(
        0.6 * soxr.resample(np.roll(speech, SAMPLE_RATE), SAMPLE_RATE, 0.85 * SAMPLE_RATE), len(original)
    )
    left, right = np.concatenate([speech, silence]), np.concatenate([silence, speech])
    noise = np.resize(NOISE, len(original))
    first, second = {
        "dub": (original, dub),
        "dub after an intro": (np.append(NOISE, original), np.append(NOISE, dub)),
        "dub over music": (original + 0.2 * noise, dub + 0.2 * noise),
        "turns": (left, right),
        "turns with crosstalk": (left + 0.1 * right, right + 0.1 * left),
        "same speech": (original, 0.4 * original),
        "noise": (noise, original),
    }[layout]
    decoded = DecodedFile(mux_tracks("matroska", "flac", Track(first, disposition=DEFAULT), Track(second)))
    expected = first + second if is_mixed else first
    assert np.std(decoded.pcm[: len(expected)] - expected) < 0.1 * second.std()


def test_track_that_ends_early_neither_stalls_nor_moves():
    file = io.BytesIO(
        mux_tracks("matroska", "mp2", Track(FIRST_CLIP), Track(np.append(make_silence(80), SECOND_CLIP)))
    )
    offsets = [file.tell() for _ in decode_file(file, SAMPLE_RATE, 100)]
    assert offsets[0] < 0.6 * offsets[-1]
    decoded = DecodedFile(file.getvalue())
    assert (decoded.find_clip(FIRST_CLIP), decoded.find_clip(SECOND_CLIP)) == (
        approx_seconds(0),
        approx_seconds(80),
    )


@parametrize_source
@pytest.mark.parametrize(
    ("container", "codec", "chunk_id", "size_format"),
    [
        ("wav", "pcm_s16le", b"data", "<I"),
        ("wav", "pcm_mulaw", b"data", "<I"),
        ("aiff", "pcm_s16be", b"SSND", ">I"),
    ],
)
def test_audio_past_the_stated_size_is_decoded(container, codec, chunk_id, size_format, source):
    data = bytearray(encode_audio(NOISE, container, codec))
    index = data.index(chunk_id) + 4
    struct.pack_into(size_format, data, index, 48_000)
    struct.pack_into(size_format, data, 4, index + 48_000 - 4)
    decoded = DecodedFile(bytes(data), source)
    assert (len(decoded.pcm), decoded.damage) == (len(NOISE), [])


@parametrize_source
@pytest.mark.parametrize(
    "trailer", [b"LIST\x88\x13\0\0" + b"x" * 5000, b"TAG" + b"x" * 125], ids=["chunk", "id3v1"]
)
def test_metadata_after_wav_data_is_not_audio(trailer, source):
    decoded = DecodedFile(encode_audio(FIRST_CLIP[:-1], "wav", "pcm_u8") + trailer, source)
    assert (len(decoded.pcm), decoded.damage) == (len(FIRST_CLIP) - 1, [])


CONCATENATED_FILES = {
    "ogg rates": lambda: (
        encode_audio(FIRST_CLIP, "ogg", "flac", 44_100) + encode_audio(SECOND_CLIP, "ogg", "flac", 16_000)
    ),
    "ogg codecs": lambda: (
        mux_tracks("ogg", "vorbis", Track(FIRST_CLIP)) + encode_audio(SECOND_CLIP, "ogg", "libopus", 16_000)
    ),
    "mp3": lambda: (
        encode_audio(FIRST_CLIP, "mp3", "libmp3lame", 16_000)
        + b"TAG"
        + bytes(125)
        + encode_mp3_with_cover(SECOND_CLIP)
    ),
    "untagged mp3": lambda: b"".join(
        encode_audio(pcm, "mp3", "libmp3lame", rate, {"id3v2_version": "0"})
        for pcm, rate in ((FIRST_CLIP, 44_100), (SECOND_CLIP, 48_000))
    ),
    "flac": lambda: (
        encode_audio(FIRST_CLIP, "flac", "flac") + encode_audio(SECOND_CLIP, "flac", "flac", 16_000)
    ),
    "wav": lambda: encode_audio(FIRST_CLIP) + encode_audio(SECOND_CLIP, sample_rate=16_000),
    "streamed wav": lambda: encode_streamed_wav(FIRST_CLIP) + encode_streamed_wav(SECOND_CLIP),
    "webm": lambda: (
        encode_audio(FIRST_CLIP, "webm", "libopus") + encode_audio(SECOND_CLIP, "webm", "libopus")
    ),
}


@parametrize_source
@pytest.mark.parametrize("variant", CONCATENATED_FILES)
def test_concatenated_files_are_all_decoded(variant, source):
    decoded = DecodedFile(CONCATENATED_FILES[variant](), source)
    assert decoded.find_clip(FIRST_CLIP) == approx_seconds(0)
    assert (decoded.find_clip(SECOND_CLIP), decoded.damage) == (approx_seconds(2, 0.15), [])


@pytest.mark.parametrize("variant", ["mu-law", "streamed wav", "browser webm", "voice note", "video"])
def test_duration_is_checked_without_decoding(variant):
    data = RECORDING_ENCODERS[variant](NOISE[: 4 * SAMPLE_RATE])
    check_duration(io.BytesIO(data), 4)
    with pytest.raises(PayloadTooLargeError, match="limit of 2 s"):
        check_duration(io.BytesIO(data), 2)


def test_overstated_duration_is_not_rejected():
    data = encode_audio(NOISE)[: 2 * SAMPLE_RATE]
    check_duration(io.BytesIO(data), 2)
    assert sum(map(len, decode_file(io.BytesIO(data), SAMPLE_RATE, 2))) / SAMPLE_RATE == approx_seconds(1)


def test_event_times_skip_the_gap_and_no_word_spans_it():
    timeline = Timeline()
    timeline.omit_seconds(5, 100)
    words = [Word("a", 5.5, 6.5), Word("b", 7, 8)]
    segments = [TranscriptSegment("a b", 5.5, 8, words), TranscriptSegment("c", 9, 10)]
    actual = timeline.convert_transcript(Transcript(0, words, True, 2, segments), word_delay=1)
    assert actual.words == [Word("a", 5.5, 6.5), Word("b", 107, 108)]
    assert actual.segments == [
        TranscriptSegment("a b", 5.5, 108, actual.words),
        TranscriptSegment("c", 109, 110),
    ]


@cache
def build_fuzz_seeds():
    short_clip = FIRST_CLIP[: SAMPLE_RATE // 4]
    formats = [
        ("wav", "pcm_u8"),
        ("aiff", "pcm_s16be"),
        ("ogg", "libopus"),
        ("mp3", "libmp3lame"),
        ("flac", "flac"),
    ]
    files = [2 * encode_audio(short_clip, container, codec, 8000) for container, codec in formats]
    return [
        *files,
        *(
            mux_tracks(name, "aac", Track(short_clip), Track(short_clip))
            for name in ("matroska", "mpegts", "mp4")
        ),
    ]


@settings(derandomize=True, database=None, deadline=None, max_examples=200)
@given(st.data())
def test_mutated_file_gives_finite_audio_or_a_clear_error(strategy_data):
    data = bytearray(strategy_data.draw(st.sampled_from(build_fuzz_seeds())))
    indices = st.integers(0, 100) | st.integers(0, len(data) - 1)
    for index, patch in strategy_data.draw(
        st.lists(st.tuples(indices, st.binary(min_size=1, max_size=8)), max_size=4)
    ):
        data[index : index + len(patch)] = patch
    data = bytes(data[: strategy_data.draw(st.none() | indices)])
    with suppress(GatewayError):
        check_duration(io.BytesIO(data), 100)
        assert np.isfinite(
            DecodedFile(data, strategy_data.draw(st.sampled_from([io.BytesIO, ShortReadPipe]))).pcm
        ).all()
