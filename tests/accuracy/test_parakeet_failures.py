"""Parakeet's known failures, and its fallback, on real speech."""

from pathlib import Path

import numpy as np
import pytest
import soxr
import torch
from transformers import ParakeetFeatureExtractor, ParakeetForTDT

from bench.accuracy.sets import MODEL_SAMPLE_RATE, read_audio
from gateway.config.base import PathSpec
from gateway.config.fetch import fetch_path
from gateway.config.modules.parakeet import PARAKEET_FILES
from gateway.engines.cancellation import Cancellation
from gateway.engines.parakeet.checkpoint import Checkpoint
from gateway.engines.parakeet.features import compute_features
from gateway.engines.parakeet.torch_backend import TorchBackend
from gateway.evaluation import load_manifest
from testing import kyutai
from tests.accuracy.conftest import CORPUS
from tests.engines.test_parakeet import transcribe
from tests.engines.test_parakeet_model import decode_tokens


def read_clip(path):
    return soxr.resample(read_audio(path), MODEL_SAMPLE_RATE, kyutai.SAMPLE_RATE)


def test_f32_tokens_of_the_published_weights_equal_those_of_transformers():
    files = (*PARAKEET_FILES, "generation_config.json")
    directory = Path(fetch_path("nvidia/parakeet-tdt-0.6b-v3", PathSpec("model", files)))
    clips = [read_audio(clip.path)[: 6 * MODEL_SAMPLE_RATE] for clip in load_manifest(CORPUS)[::25]]
    checkpoint, model = Checkpoint(directory), ParakeetForTDT.from_pretrained(directory)
    expected = []
    for pcm in clips:
        inputs = ParakeetFeatureExtractor(feature_size=128)(
            pcm, sampling_rate=MODEL_SAMPLE_RATE, return_tensors="pt"
        )
        sequence = model.generate(**inputs, max_new_tokens=500).sequences[0].tolist()
        expected.append([token for token in sequence if token != checkpoint.blank_token])
    backend = TorchBackend(checkpoint, torch.device("cpu"), torch.float32)
    frames = backend.encode([compute_features(pcm, checkpoint.mel_count) for pcm in clips], Cancellation())
    assert len(clips) > 2 and all(expected)
    assert decode_tokens(backend, checkpoint, frames) == expected


def test_french_does_not_drift_into_english(parakeet_worker):
    clips = [read_clip(clip.path) for clip in load_manifest(CORPUS) if clip.language == "fr"]
    result = transcribe(parakeet_worker, np.concatenate(clips))
    assert {segment["language"] for segment in result["segments"]} == {"french"}
    assert not {"the", "and", "of"} & set(kyutai.normalize_transcript(result["text"]).split())


@pytest.mark.parametrize("is_live", [False, True], ids=["upload", "live"])
@pytest.mark.parametrize("index", range(3))
def test_a_missing_language_after_english_keeps_its_script(parakeet_worker, index, is_live):
    english = read_clip(CORPUS / "conversation/chat.wav")[22 * kyutai.SAMPLE_RATE :]
    foreign = read_clip(load_manifest(CORPUS / "east-asian")[index].path)
    pcm = np.concatenate([english, kyutai.make_silence(1), foreign, kyutai.make_silence(1)])
    if is_live:
        text = kyutai.extract_text(kyutai.stream_audio(parakeet_worker, pcm))
    else:
        text = transcribe(parakeet_worker, pcm)["text"]
    assert "New Jersey" in text
    assert sum(ord(character) > 0x3000 for character in text) >= 4
