"""The threads that encode Opus beside the event loop."""

import asyncio
import threading

import numpy as np
import pytest

from gateway.audio.codec_pool import run_codec
from gateway.audio.ogg import OggOpusWriter
from gateway.streams import FRAME_SAMPLES


def test_concurrent_streams_get_the_same_bytes_as_without_threads():
    streams = np.random.default_rng(0).uniform(-0.5, 0.5, (8, 4, FRAME_SAMPLES)).astype(np.float32)

    async def encode_stream(frames):
        writer = OggOpusWriter()
        return [await run_codec(writer.encode, frame) for frame in frames]

    async def encode_streams():
        return await asyncio.gather(*map(encode_stream, streams))

    assert asyncio.run(encode_streams()) == [list(map(OggOpusWriter().encode, frames)) for frames in streams]


def test_pool_survives_errors_cancellation_and_a_closed_loop():
    resume_event = threading.Event()

    async def abandon_calls():
        for _ in range(16):
            run_codec(resume_event.wait, 10)

    async def call_again():
        for _ in range(16):
            run_codec(int, "1").cancel()
            with pytest.raises(ValueError, match="invalid literal"):
                await run_codec(int, "x")
        return await run_codec(int, "2")

    asyncio.run(abandon_calls())
    resume_event.set()
    assert asyncio.run(asyncio.wait_for(call_again(), 10)) == 2
