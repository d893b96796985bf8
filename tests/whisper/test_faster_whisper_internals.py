"""The engine's assumptions about faster-whisper's unexported modules, against Transformers' data and code."""

import json
from pathlib import Path

import numpy as np
import pytest
from faster_whisper.feature_extractor import FeatureExtractor
from transformers import WhisperFeatureExtractor

from gateway.config.base import PathSpec
from gateway.config.fetch import fetch_path
from gateway.config.modules.whisper import WHISPER_FILES
from gateway.engines.whisper.backend import POSITION_SAMPLES, SAMPLE_RATE, WINDOW_SAMPLES, compute_features
from gateway.engines.whisper.vocabulary import ALL_LANGUAGES, Vocabulary
from gateway.engines.whisper.words import group_words


@pytest.fixture(scope="module")
def model_directory():
    return Path(fetch_path("openai/whisper-base", PathSpec("model", WHISPER_FILES)))


@pytest.fixture(scope="module")
def vocabulary(model_directory):
    return Vocabulary(model_directory)


@pytest.fixture(scope="module")
def generation_config(model_directory):
    return json.loads((model_directory / "generation_config.json").read_text())


@pytest.mark.parametrize("mel_count", [80, 128])
def test_features_match_transformers(mel_count):
    pcm = np.random.default_rng(0).normal(0, 0.1, SAMPLE_RATE).astype(np.float32)
    expected = WhisperFeatureExtractor(mel_count)(pcm, sampling_rate=SAMPLE_RATE).input_features
    actual = compute_features(FeatureExtractor(mel_count), pcm, WINDOW_SAMPLES)
    np.testing.assert_allclose(actual, expected, atol=2e-4)


def test_a_partial_window_has_two_feature_frames_per_position():
    features = compute_features(FeatureExtractor(80), np.zeros(100, np.float32), 7 * POSITION_SAMPLES)
    assert features.shape == (1, 80, 14)


def test_special_tokens_match_the_generation_config(vocabulary, generation_config):
    assert set(ALL_LANGUAGES) == {*vocabulary.languages, "yue"}  # which large-v3 added
    assert vocabulary.start_token == generation_config["decoder_start_token_id"]
    assert vocabulary.no_timestamps_token == generation_config["no_timestamps_token_id"]
    assert vocabulary.no_speech_token == vocabulary.no_timestamps_token - 1
    assert [vocabulary.blank_token, vocabulary.end_token] == generation_config["begin_suppress_tokens"]
    assert vocabulary.suppressed_tokens == generation_config["suppress_tokens"]


@pytest.mark.parametrize("task", ["transcribe", "translate"])
def test_start_sequence_has_the_language_and_task(vocabulary, generation_config, task):
    language_tokens, task_token = generation_config["lang_to_id"], generation_config["task_to_id"][task]
    assert {f"<|{code}|>" for code in vocabulary.languages} == set(language_tokens)
    for code in vocabulary.languages:
        tokenizer = vocabulary.create_tokenizer(code, translate=task == "translate")
        assert tokenizer.sot_sequence == [vocabulary.start_token, language_tokens[f"<|{code}|>"], task_token]
        assert tokenizer.sot_prev == generation_config["prev_sot_token_id"]


@pytest.mark.parametrize(
    ("language", "expected"), [("en", [" It's", " naïve,", " Ωμέγα."]), ("zh", ["鑫", "饕。"])]
)
def test_tokens_are_grouped_at_character_boundaries(vocabulary, language, expected):
    """Each of these ideographs takes several byte-level tokens."""
    tokenizer = vocabulary.create_tokenizer(language, translate=False)
    tokens = tokenizer.encode("".join(expected))
    words = group_words(tokenizer, tokens)
    assert [word.text for word in words] == expected
    assert [tokenizer.decode(word.tokens) for word in words] == expected
    assert len(tokens) > 2 * len(words)
