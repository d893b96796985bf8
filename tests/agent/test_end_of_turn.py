import numpy as np
import pytest
from transformers import WhisperFeatureExtractor

from gateway.engines.smart_turn import SmartTurn, compute_features
from gateway.errors import SetupError
from gateway.streams import PeekResult
from gateway.text.end_of_turn import get_turn_timeout, has_lexical_word


@pytest.mark.parametrize(
    ("text", "probability", "expected_seconds"),
    [
        ("I lost my card.", None, 0.51),
        ("I lost my card.", 1.0, 0.3),
        ("I lost my card.", 0.0, 1.0),
        ("Can you send a new one?", 0.0, 0.37),
        ('He said "go home."', 1.0, 0.3),
        ("カードをなくしました。", 1.0, 0.3),
        ("Hi.", 1.0, 0.7),
        ("I lost my card", 1.0, 1.0),
        ("I was thinking...", 1.0, 1.0),
        ("It is 415.", 1.0, 1.25),
        ("Vier, eins, fünf.", 1.0, 1.25),
        ("", 1.0, 1.25),
        ("I lost my", 1.0, 2.0),
        ("I need, um,", 1.0, 2.0),
        (None, 1.0, 0.3),
    ],
)
def test_timeout_follows_the_words_and_the_prediction(text, probability, expected_seconds):
    peek = PeekResult(text, probability)
    assert get_turn_timeout(peek) == pytest.approx(expected_seconds)
    assert get_turn_timeout(peek, "high") < get_turn_timeout(peek) < get_turn_timeout(peek, "low")


def test_fillers_are_not_words():
    assert not any(map(has_lexical_word, ["", "...", "Mm-hmm.", "Uh, ahem!"]))
    assert all(map(has_lexical_word, ["No.", "Uh, wait", "7", "いいえ"]))


@pytest.mark.parametrize("seconds", [1, 10])
def test_smart_turn_features_equal_the_reference(seconds):
    pcm = np.random.default_rng(0).normal(0.01, 0.1, 16_000 * seconds).astype(np.float32)
    padded = np.pad(pcm, (128_000, 0))[-128_000:]
    expected = WhisperFeatureExtractor(chunk_length=8)(padded, sampling_rate=16_000, do_normalize=True)
    np.testing.assert_allclose(compute_features(pcm), expected.input_features[0], atol=1e-3)


def test_file_that_is_not_a_turn_model_is_named(tmp_path):
    (path := tmp_path / "turn.onnx").write_text("<html>")
    with pytest.raises(SetupError, match=r"turn_model: .*turn\.onnx is not a Smart Turn"):
        SmartTurn(path)
