import numpy as np
import onnxruntime
import pytest

from gateway.audio.vad import SileroVad, load_vad_model
from gateway.audio.vad_graph import get_silero_path
from gateway.bundled import STATIC_DIRECTORY
from testing.kyutai import decode_audio

SPEECH = decode_audio((STATIC_DIRECTORY / "sample.opus").read_bytes(), 16_000)
ZERO_STATE = {name: np.zeros((1, 1, 128), np.float32) for name in "hc"}


def test_the_graph_matches_silero_on_windows_with_their_pitch_added():
    windows = np.lib.stride_tricks.sliding_window_view(SPEECH, 576)[::512].copy()
    frequencies = np.fft.rfftfreq(576, 1 / 16_000)
    pitch = np.fft.irfft(np.fft.rfft(np.abs(windows)) * 3 * ((frequencies > 70) & (frequencies < 300)))
    silero = onnxruntime.InferenceSession(get_silero_path(), providers=["CPUExecutionProvider"])
    expected = silero.run(None, {"input": (windows + pitch).astype(np.float32), **ZERO_STATE})[0]
    assert expected.min() < 0.1 and expected.max() > 0.9

    run_graph, no_history = load_vad_model().run, np.zeros((0, 128), np.float32)
    probabilities, features, *_ = run_graph(None, {"windows": windows, "history": no_history, **ZERO_STATE})
    np.testing.assert_allclose(probabilities[:, 0], expected, atol=1e-4)
    replayed, *_ = run_graph(None, {"windows": windows[20:], "history": features[:20], **ZERO_STATE})
    np.testing.assert_allclose(replayed[:, 0], expected, atol=1e-4)


@pytest.mark.parametrize("chunk_samples", [160, 1280, 64 * 512, 50_000])
def test_chunk_sizes_do_not_change_the_probabilities_across_state_refreshes(chunk_samples):
    pause = np.random.default_rng(0).normal(0, 1e-3, 100_000).astype(np.float32)
    pcm, vad = np.concatenate([pause, SPEECH, pause, SPEECH]), SileroVad(16_000)
    chunks = np.split(pcm, range(chunk_samples, len(pcm), chunk_samples))
    probabilities = [value for chunk in chunks for value in vad.compute_speech_probabilities(chunk)]
    np.testing.assert_allclose(probabilities, SileroVad(16_000).compute_speech_probabilities(pcm), atol=1e-4)
