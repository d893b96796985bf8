"""Incremental decoding of a backend's WAV response."""

import io
import wave

import numpy as np
import pytest

from gateway.engines.remote.wav import WavReader
from gateway.errors import GatewayError
from testing import kyutai


def decode_in_chunks(data, chunk_size):
    reader = WavReader()
    pcm = np.concatenate(
        [reader.feed(data[offset : offset + chunk_size]) for offset in range(0, len(data), chunk_size)]
    )
    reader.finish()
    return pcm


@pytest.mark.parametrize("chunk_size", [1, 37, 1 << 20])
@pytest.mark.parametrize("codec", ["pcm_s16le", "pcm_s32le", "pcm_f32le"])
def test_wav_is_decoded_for_any_chunk_size(codec, chunk_size):
    left = np.linspace(-0.9, 0.9, 300)
    data = kyutai.encode_audio(np.stack([left, left / 2]), codec=codec) + b"LIST\4\0\0\0INFO"
    np.testing.assert_allclose(decode_in_chunks(data, chunk_size), 0.75 * left, atol=1e-4)


def test_truncated_or_unsupported_wav_is_an_error():
    data = kyutai.encode_audio(np.zeros(300))
    for end in (3, 30, -1, -2):
        with pytest.raises(GatewayError, match="sent truncated audio"):
            decode_in_chunks(data[:end], 64)
    with wave.open(unsupported := io.BytesIO(), "wb") as file:
        file.setparams((1, 1, 8000, 0, "NONE", ""))
        file.writeframes(b"\x80" * 10)
    with pytest.raises(GatewayError, match="8 bits"):
        decode_in_chunks(unsupported.getvalue(), 64)
