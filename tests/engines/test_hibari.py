"""Hibari's model and phonemizer against the library's own API."""

import hibari
import numpy as np
import pytest
from hibari.voices import BASE_URL, VOICES

from gateway.config.modules.hibari import HibariConfig
from gateway.engines.hibari.model import HibariModel
from gateway.engines.phonemes.english import EnglishPhonemizer
from gateway.engines.phonemes.ipa import convert_to_kokoro
from gateway.errors import SetupError

TEXT = "He read the record, so they'll record it (again) at the café."


@pytest.fixture(scope="module")
def library():
    return hibari.Hibari()


def test_phonemes_equal_those_of_the_library_and_are_located_by_word(library):
    transcription = EnglishPhonemizer("en-US", library.vocab).transcribe(TEXT.split())
    assert transcription.phonemes == library.g2p(TEXT)
    words = [transcription.phonemes[start:end] for start, end in transcription.spans]
    assert words == [word.strip("(),.") for word in transcription.phonemes.split()]


def test_audio_equals_that_of_the_library_apart_from_the_noise(library):
    class SilentGenerator:
        def standard_normal(self, shape, dtype):
            return np.zeros(shape, dtype)

    token_ids, model = library.ids(library.g2p(TEXT)), HibariModel(library.model_path, 2)

    def synthesize(is_urgent=False):
        return np.concatenate(list(model.synthesize(token_ids[1:-1], 1.2, 0, is_urgent)[1]))

    noisy, expected = synthesize(), library.from_ids(token_ids, 1.2, SilentGenerator())
    model._noise = np.zeros_like(model._noise)
    np.testing.assert_allclose(synthesize(), expected, atol=1e-4)
    # Each part is quantized by its own range.
    assert np.std(synthesize(is_urgent=True) - expected) < 0.1 * np.std(expected)
    # A few loud bins dominate the power of the noise, so its level is compared on a log scale.
    noises = noisy - expected, library.from_ids(token_ids, 1.2, np.random.default_rng(0)) - expected
    level, expected_level = (np.log(np.abs(np.fft.rfft(noise))).mean() for noise in noises)
    assert level == pytest.approx(expected_level, abs=0.1)


def test_voice_names_expand_to_the_files_in_the_library():
    prefix = BASE_URL.replace("https://huggingface.co/", "hf://").replace("/resolve/main", "")
    assert HibariConfig(type="Hibari", path="/", voices=list(VOICES)).voices == {
        name: prefix + voice["file"] for name, voice in VOICES.items() if not voice.get("bundled")
    }


def test_another_file_is_rejected(tmp_path):
    (tmp_path / "voice.onnx").write_text("not a model")
    with pytest.raises(SetupError, match="is not a Hibari voice"):
        HibariModel(str(tmp_path / "voice.onnx"), 1)


@pytest.mark.parametrize(
    ("ipa", "expected"), [("təˈmeɪ.toʊ", "təmˈAtO"), ("ˈdʒɪːgɚ", "ʤˈɪɡəɹ"), ("wˈʊstər", "wˈʊstəɹ")]
)
def test_dictionary_ipa_is_converted(ipa, expected):
    assert convert_to_kokoro(ipa, "en-US") == expected
