"""Summaries of audio responses: small enough to record, and equal for any two correct servers."""

import struct

import numpy as np

from testing.kyutai import FRAME_SAMPLES, decode_audio


def summarize_audio(pcm):
    """Return the sample count and every 97th sample."""
    return {"samples": len(pcm), "some": [round(float(value), 5) for value in pcm[::97]]}


def summarize_ogg_pages(data):
    """Return each Ogg page's flags, granule position, serial and sequence number, and header bodies."""
    summaries = []
    while data:
        magic, _, flags, granule, serial, sequence_number, _, segment_count = struct.unpack_from(
            "<4sBBqIIIB", data
        )
        assert magic == b"OggS"
        start = 27 + segment_count
        end = start + sum(data[27:start])
        summaries.append(
            [flags, granule, serial, sequence_number, data[start:end].hex() if sequence_number < 2 else None]
        )
        data = data[end:]
    return summaries


def summarize_tagged_message(data):
    """Summarize a message of the tagged binary protocol. Leading spaces are removed from text."""
    return [data[0], summarize_ogg_pages(data[1:]) if data[0] == 1 else data[1:].decode().lstrip(" ")]


def compute_frame_levels(messages):
    """Return the standard deviation of each frame of the audio in tagged `messages`."""
    pcm = decode_audio(b"".join(data[1:] for data in messages if data[0] == 1))
    return [
        round(float(np.std(pcm[offset : offset + FRAME_SAMPLES])), 5)
        for offset in range(0, len(pcm) - FRAME_SAMPLES + 1, FRAME_SAMPLES)
    ]
