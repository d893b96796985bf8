from itertools import pairwise

import numpy as np
import pytest
import soxr
from hypothesis import given, settings
from hypothesis import strategies as st

from gateway.audio.segmentation import UtteranceSegmenter
from gateway.audio.vad import SileroVad
from testing.kyutai import SAMPLE_RATE, make_silence
from tests.conftest import synthesize_speech

LIVE, UPLOAD = {"is_live": True}, {"is_live": False}


def segment_audio(pcm, options, chunk_edges=()):
    defaults = {"min_silence_seconds": 0.6, "max_utterance_seconds": 30}
    vad, segmenter = SileroVad(SAMPLE_RATE), UtteranceSegmenter(SAMPLE_RATE, **defaults | options)
    return [
        segment
        for chunk in np.split(pcm, sorted(chunk_edges))
        for segment in segmenter.add_audio(chunk, vad.compute_speech_probabilities(chunk))
    ] + segmenter.flush()


@pytest.fixture(scope="module")
def two_sentences(speech):
    return np.concatenate([make_silence(1), speech, make_silence(1.5), speech, make_silence(1)])


@settings(derandomize=True, max_examples=15, deadline=None)
@given(st.lists(st.integers(0, 10 * SAMPLE_RATE), max_size=40))
def test_any_chunking_gives_the_same_segments(two_sentences, edges):
    expected, actual = segment_audio(two_sentences, LIVE), segment_audio(two_sentences, LIVE, edges)
    assert len(expected) == 2
    assert [(c.start, c.end) for c in actual] == [(c.start, c.end) for c in expected]
    for segment in actual:
        np.testing.assert_array_equal(
            segment.pcm, two_sentences[round(segment.start * SAMPLE_RATE) : round(segment.end * SAMPLE_RATE)]
        )


@pytest.mark.parametrize("live", [False, True])
def test_unbroken_speech_is_split_within_the_limit_and_no_sound_is_lost(speech, live):
    loud_indices = np.flatnonzero(np.abs(speech) > 0.02)
    pcm = np.tile(speech[loud_indices[0] : loud_indices[-1]], 8)
    segments = segment_audio(pcm, {"is_live": live, "max_utterance_seconds": 5})
    assert max(len(segment.pcm) for segment in segments) <= 5 * SAMPLE_RATE
    assert all(before.end <= after.start for before, after in pairwise(segments))
    assert sum(np.square(segment.pcm).sum() for segment in segments) == pytest.approx(
        np.square(pcm).sum(), rel=1e-3
    )


def test_a_quiet_answer_to_a_loud_speaker_is_segmented_from_its_start(speech):
    loud = speech / np.abs(speech).max()
    _, answer = segment_audio(np.concatenate([loud, make_silence(1), loud / 300]), LIVE)
    assert answer.start <= len(speech) / SAMPLE_RATE + 1


@pytest.mark.parametrize(("slowdown", "min_frequency", "options"), [(1.5, 300, LIVE), (1.7, 600, UPLOAD)])
def test_speech_without_its_pitch_is_kept_as_from_a_telephone(speech, slowdown, min_frequency, options):
    """Slowed to a man's pitch, which lies wholly below the band."""
    deep = soxr.resample(speech, SAMPLE_RATE, slowdown * SAMPLE_RATE)
    frequencies = np.fft.rfftfreq(len(deep), 1 / SAMPLE_RATE)
    line = np.fft.irfft(np.fft.rfft(deep) * ((frequencies > min_frequency) & (frequencies < 3400))).astype(
        np.float32
    )
    kept = sum(np.square(segment.pcm).sum() for segment in segment_audio(line, options))
    assert kept > 0.95 * np.square(line).sum()


@pytest.mark.parametrize("options", [LIVE, UPLOAD])
def test_a_word_after_a_minute_of_noise_is_detected(options):
    """The VAD's recurrent state must not have adapted to a stream without speech."""
    rumble = np.convolve(np.random.default_rng(0).normal(0, 0.02, 62 * SAMPLE_RATE), np.ones(60) / 60, "same")
    pcm, word = rumble.astype(np.float32), synthesize_speech("No.")
    pcm[60 * SAMPLE_RATE : 60 * SAMPLE_RATE + len(word)] += word
    assert any(segment.start < 60 < segment.end for segment in segment_audio(pcm, options))
