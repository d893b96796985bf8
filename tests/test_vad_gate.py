import numpy as np
import pytest

from gateway.audio.vad import WINDOW_SECONDS, SileroVad
from gateway.audio.vad_gate import VadGate, build_gate_options
from gateway.audio.vad_state import VadOptions, VadStateMachine
from gateway.streams import Audio, SpeechEnded, SpeechStarted
from testing.kyutai import SAMPLE_RATE, make_silence

GATE_OPTIONS = build_gate_options(threshold=0.5, prefix_padding=0.3, min_silence_duration=0.5)
SEGMENTER_OPTIONS = VadOptions(0.5, 0.35, prefix_padding=0.3, min_silence_duration=0.5)


@pytest.mark.parametrize(
    ("options", "probabilities", "is_speech"),
    [
        (GATE_OPTIONS, [0.9, 0.9], False),
        (GATE_OPTIONS, [0.4] * 9, False),
        (GATE_OPTIONS, [0.4, 0.4, 0.6], True),
        (GATE_OPTIONS, [0.9, 0, 0.9, 0, 0.9], False),
        (SEGMENTER_OPTIONS, [0.9, 0, 0.4, 0, 0.4], True),
        (SEGMENTER_OPTIONS, [0.4, 0.4, 0.6], False),
    ],
)
def test_an_onset_is_confirmed_by_three_speech_windows(options, probabilities, is_speech):
    state = VadStateMachine(options)
    events = filter(None, map(state.process_window, [0] * 20 + probabilities + [0] * 20))
    assert list(map(type, events)) == [SpeechStarted, SpeechEnded] * is_speech


@pytest.mark.parametrize("chunk_samples", [333, 1920, SAMPLE_RATE])
def test_the_gate_passes_speech_with_the_probabilities_of_its_windows(speech, chunk_samples):
    pcm = np.concatenate([make_silence(2), speech, make_silence(2)])
    gate = VadGate(SAMPLE_RATE, 10, GATE_OPTIONS)
    chunks = np.split(pcm, range(chunk_samples, len(pcm), chunk_samples))
    started, *audio_events, ended = [
        event for chunk in chunks for event in gate.add_audio(chunk, GATE_OPTIONS)
    ]
    assert all(isinstance(event, Audio) for event in audio_events)
    start, end = started.time - 10, ended.time - 10
    assert start == pytest.approx(2 - 0.3, abs=0.15)
    expected_pcm = pcm[round(start * SAMPLE_RATE) : round(end * SAMPLE_RATE)]
    np.testing.assert_array_equal(np.concatenate([event.pcm for event in audio_events]), expected_pcm)
    all_probabilities = SileroVad(SAMPLE_RATE).compute_speech_probabilities(pcm)
    expected = all_probabilities[round(start / WINDOW_SECONDS) : round(end / WINDOW_SECONDS)]
    actual = [probability for event in audio_events for probability in event.speech_probabilities]
    assert actual == pytest.approx(expected, abs=1e-3)
