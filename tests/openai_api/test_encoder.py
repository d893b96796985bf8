import numpy as np
import pytest

from gateway.audio.encoder import AudioEncoder
from testing.kyutai import SAMPLE_RATE, decode_audio

TONE = (0.5 * np.sin(2 * np.pi * 440 * np.arange(2 * SAMPLE_RATE + 123) / SAMPLE_RATE)).astype(np.float32)


def encode_chunks(pcm, *args, **options):
    encoder = AudioEncoder(*args, **options)
    encoder.start()
    chunks = [encoder.encode(pcm[offset : offset + 1920]) for offset in range(0, len(pcm), 1920)]
    return [*chunks, encoder.finish()]


def measure_tone_seconds(pcm):
    tone_indices = np.flatnonzero(np.abs(pcm) > 0.25)
    return (tone_indices[-1] - tone_indices[0]) / SAMPLE_RATE


@pytest.mark.parametrize("is_buffered", [False, True])
@pytest.mark.parametrize("sample_rate", [24_000, 48_000])
@pytest.mark.parametrize("format_name", ["wav", "mp3", "opus", "aac", "flac"])
def test_encoding_preserves_the_start_and_end(format_name, sample_rate, is_buffered):
    pcm = decode_audio(b"".join(encode_chunks(TONE, format_name, sample_rate, is_buffered=is_buffered)))
    assert measure_tone_seconds(pcm) == pytest.approx(len(TONE) / SAMPLE_RATE, abs=0.005)
    assert 0 <= len(pcm) - len(TONE) + 2 < 0.1 * SAMPLE_RATE


@pytest.mark.parametrize("format_name", ["wav", "mp3", "opus", "aac", "flac"])
def test_output_is_incremental(format_name):
    decoded_prefix = decode_audio(b"".join(encode_chunks(TONE, format_name)[:10]))
    assert len(decoded_prefix) / SAMPLE_RATE > 0.8 - 0.2


@pytest.mark.parametrize("speed", [0.25, 0.5, 0.9, 1.5, 2, 4])
def test_speed_changes_duration_but_not_pitch(speed):
    pcm = decode_audio(b"".join(encode_chunks(TONE, "wav", speed=speed)))
    assert len(pcm) == round(len(TONE) / speed)
    assert measure_tone_seconds(pcm) == pytest.approx(len(pcm) / SAMPLE_RATE, abs=0.1)
    assert np.abs(np.fft.rfft(pcm)).argmax() * SAMPLE_RATE / len(pcm) == pytest.approx(440, abs=3)


@pytest.mark.parametrize("format_name", ["mp3", "opus", "aac", "flac"])
def test_empty_input_gives_a_decodable_file(format_name):
    assert np.abs(decode_audio(b"".join(encode_chunks(TONE[:0], format_name, speed=2)))).max() < 1e-3
