"""The decoders of live audio."""

import asyncio
import io
from contextlib import closing, suppress

import av
import numpy as np
import pytest

from gateway.audio.container_stream import ContainerStreamDecoder
from gateway.audio.raw import RawConverter, RawFormat
from gateway.errors import BadInput
from testing.kyutai import SAMPLE_RATE, encode_audio

TONE = 0.5 * np.sin(np.arange(3 * SAMPLE_RATE) / 10)
WEBM = ("webm", "libopus", 48_000, {"live": "1", "cluster_time_limit": "100"})
OGG = ("ogg", "libopus", 48_000, {"page_duration": "100000"})


async def decode_stream(data, message_size):
    """Return the seconds decoded before the end of the input, those after it, and the damage."""
    with closing(ContainerStreamDecoder(16_000, separate_channels=False)) as decoder:
        messages = [data[start : start + message_size] for start in range(0, len(data), message_size)]
        counts = [sum([len(pcm) async for pcm in decoder.decode(message)]) for message in [*messages, b""]]
    return sum(counts[:-1]) / 16_000, counts[-1] / 16_000, decoder.timeline.damage


@pytest.mark.parametrize("message_size", [77, 10**6])
@pytest.mark.parametrize(
    "audio_format", [WEBM, OGG, ("wav", "pcm_s16le", 16_000)], ids=lambda value: value[0]
)
def test_container_is_decoded_as_it_arrives(audio_format, message_size):
    early, late, damage = asyncio.run(decode_stream(encode_audio(TONE, *audio_format), message_size))
    assert (early + late, damage) == (pytest.approx(3, abs=0.03), [])
    assert late < 0.15


def test_long_message_is_decoded_in_bounded_chunks():
    async def decode_message(data):
        with closing(ContainerStreamDecoder(8000, separate_channels=False)) as decoder:
            return [len(pcm) / 8000 async for pcm in decoder.decode(data)]

    durations = asyncio.run(decode_message(encode_audio(np.tile(TONE, 12), "flac", "flac", 8000)))
    assert max(durations) < 11 and sum(durations) > 25


@pytest.mark.parametrize("audio_format", [WEBM, OGG], ids=lambda value: value[0])
def test_corrupt_container_is_decoded_or_refused(audio_format):
    original, rng = encode_audio(TONE[:SAMPLE_RATE], *audio_format), np.random.default_rng(0)
    decoded_count = 0
    for _ in range(25):
        data = np.frombuffer(original, np.uint8).copy()
        data[rng.integers(len(data), size=8)] = rng.integers(256, size=8)
        with suppress(BadInput):
            decoded_count += sum(asyncio.run(decode_stream(data.tobytes(), 1000))[:2]) > 0
    assert decoded_count


@pytest.mark.parametrize("encoding", ["u8", "s16le", "s24le", "s32le", "f32le", "alaw", "mulaw"])
def test_raw_samples_may_be_split_anywhere(encoding):
    stereo = np.stack([TONE[:2400], -TONE[:2400]])
    data = encode_audio(stereo, encoding, f"pcm_{encoding}")
    converter = RawConverter(
        RawFormat(f"pcm_{encoding}", SAMPLE_RATE, 2), SAMPLE_RATE, separate_channels=True
    )
    chunks = [
        pcm
        for start in range(0, len(data), 101)
        for pcm in converter.convert_bytes(data[start : start + 101])
    ]
    assert all(pcm.dtype == np.float32 for pcm in chunks)
    np.testing.assert_allclose(np.concatenate(chunks), stereo.T, atol=0.02)


@pytest.mark.parametrize("channel_count", [1, 2])
def test_opus_packets(channel_count):
    with av.open(io.BytesIO(encode_audio(TONE, *OGG))) as container:
        packets = [bytes(packet) for packet in container.demux()]
    converter = RawConverter(RawFormat("opus", 48_000, channel_count), 16_000)
    pcm = np.concatenate(
        [*(pcm for packet in packets for pcm in converter.convert_bytes(packet)), converter.flush()]
    )
    assert (len(pcm) / 16_000, pcm.std()) == pytest.approx((3, TONE.std()), abs=0.03)
