import io
import struct
from contextlib import suppress

import av
import numpy as np
import pytest
import sphn
from hypothesis import given, settings
from hypothesis import strategies as st

from gateway.audio.ogg import OggOpusWriter, OggPageResequencer, _build_page
from gateway.audio.opus import OggOpusReader
from gateway.errors import BadInput
from testing.kyutai import FRAME_SAMPLES, SAMPLE_RATE, decode_audio
from tests.conformance.summaries import summarize_ogg_pages


def generate_tone_frames(frame_count, frequency):
    times = np.arange(frame_count * FRAME_SAMPLES) / SAMPLE_RATE
    return (0.3 * np.sin(2 * np.pi * frequency * times)).astype("f").reshape(-1, FRAME_SAMPLES)


def test_resequencing_the_pages_of_one_writer_changes_nothing():
    writer, resequencer = OggOpusWriter(), OggPageResequencer()
    for frame in np.random.default_rng(0).uniform(-1, 1, (20, FRAME_SAMPLES)).astype("f"):
        encoded = writer.encode(frame)
        assert resequencer.resequence_pages(encoded) == encoded


def test_pages_of_three_writers_form_one_stream_with_increasing_granules():
    resequencer, ogg, frequencies = OggPageResequencer(), OggOpusWriter().headers, [300, 600, 1200]
    for frequency in frequencies:
        writer = OggOpusWriter()
        ogg += b"".join(
            resequencer.resequence_pages(writer.encode(frame))
            for frame in generate_tone_frames(10, frequency)
        )
    headers = [struct.unpack_from("<2xqII", page) for page in ogg.split(b"OggS")[1:]]
    assert [sequence_number for *_, sequence_number in headers] == list(range(62))
    assert [granule for granule, *_ in headers[2:]] == [1920 * page for page in range(1, 61)]
    # Both decoders check each page's CRC.
    for pcm in (decode_audio(ogg), np.concatenate(list(OggOpusReader().decode(ogg)))):
        assert len(pcm) >= 29 * FRAME_SAMPLES
        for part, frequency in zip(np.array_split(pcm, 3), frequencies, strict=True):
            assert np.abs(np.fft.rfft(part, SAMPLE_RATE)).argmax() == pytest.approx(frequency, abs=3)


@pytest.mark.parametrize("data", [b"OggS", bytes(100)])
def test_resequencer_rejects_invalid_page(data):
    with pytest.raises(ValueError, match="not an Ogg page"):
        OggPageResequencer().resequence_pages(data)


def test_headers_and_page_layout_match_sphn():
    writer, reference_writer = OggOpusWriter(), sphn.OpusStreamWriter(SAMPLE_RATE)
    assert writer.headers == reference_writer.append_pcm(np.zeros(0, "f"))
    for frame in generate_tone_frames(5, 440):
        assert summarize_ogg_pages(writer.encode(frame)) == summarize_ogg_pages(
            reference_writer.append_pcm(frame)
        )


@pytest.mark.parametrize(("frame_milliseconds", "chunk_bytes"), [("2.5", 1), ("20", 97), ("120", 10**6)])
def test_reader_decodes_what_sphn_does_from_chunks_of_any_size(frame_milliseconds, chunk_bytes):
    pcm = np.random.default_rng(0).normal(0, 0.1, SAMPLE_RATE).astype(np.float32)
    with av.open(file := io.BytesIO(), "w", "ogg") as container:
        container.metadata["comment"] = "spans pages" * 7000
        options = {"frame_duration": frame_milliseconds, "b": "96000"}
        stream = container.add_stream("libopus", SAMPLE_RATE, options, layout="mono")
        frame = av.AudioFrame.from_ndarray(pcm[None], "flt", "mono")
        frame.sample_rate = SAMPLE_RATE
        container.mux([*stream.encode(frame), *stream.encode(None)])
    data, reader = file.getvalue(), OggOpusReader()
    chunks = (data[start : start + chunk_bytes] for start in range(0, len(data), chunk_bytes))
    actual = np.concatenate([part for chunk in chunks for part in reader.decode(chunk)])
    np.testing.assert_allclose(actual, sphn.OpusStreamReader(SAMPLE_RATE).append_bytes(data), atol=1e-4)


@settings(derandomize=True, max_examples=200, deadline=None)
@given(st.integers(0, 600), st.binary(min_size=1, max_size=30), st.binary(max_size=300))
def test_damaged_stream_gives_audio_or_a_clear_error(offset, replacement, packet):
    writer = OggOpusWriter()
    data = writer.headers + writer.encode(np.full(FRAME_SAMPLES, 0.1, np.float32)) + _build_page(packet, 4)
    for stream in (data, data[:offset] + replacement + data[offset + len(replacement) :]):
        with suppress(BadInput):
            assert sum(map(len, OggOpusReader().decode(stream))) <= 3 * FRAME_SAMPLES
