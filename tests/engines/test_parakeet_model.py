"""Parakeet's features, graphs and decoder against Transformers, on a tiny random model."""

import numpy as np
import pytest
import torch
from transformers import ParakeetFeatureExtractor

from gateway.config.modules.parakeet import ParakeetConfig
from gateway.engines.base import EngineContext
from gateway.engines.cancellation import Cancellation
from gateway.engines.onnx_graph import GraphBuilder
from gateway.engines.parakeet.checkpoint import Checkpoint
from gateway.engines.parakeet.decoding import Decoder, DecodeRequest
from gateway.engines.parakeet.features import SAMPLE_RATE, compute_features
from gateway.engines.parakeet.graphs import save_graphs
from gateway.engines.parakeet.loading import create_backend
from gateway.engines.parakeet.onnx_backend import OnnxBackend
from gateway.engines.parakeet.torch_backend import TorchBackend
from gateway.engines.parakeet.vocabulary import Vocabulary
from gateway.errors import SetupError
from testing import tiny_parakeet
from testing.tiny_kyutai import generate_test_audio

CLIPS = [generate_test_audio(seconds, seed) for seed, seconds in enumerate((1.23, 0.1, 2.5))]
FEATURES = [compute_features(clip, 128) for clip in CLIPS]
DEVICES = [
    "cpu",
    pytest.param("cuda", marks=pytest.mark.skipif(not torch.cuda.is_available(), reason="no GPU")),
]


@pytest.fixture(scope="module", params=[False, True], ids=["plain", "biases"])
def reference(request, tmp_path_factory):
    """The checkpoint, and for each clip the encoder's output and the tokens from Transformers."""
    directory = tmp_path_factory.mktemp("parakeet")
    model = tiny_parakeet.save_model(directory, has_biases=request.param)
    frames, tokens = [], []
    for clip in CLIPS:
        inputs = ParakeetFeatureExtractor(feature_size=128)(
            clip, sampling_rate=SAMPLE_RATE, return_tensors="pt"
        )
        with torch.inference_mode():
            output = model.get_audio_features(**inputs)
            sequence = model.generate(**inputs, max_new_tokens=100).sequences[0].tolist()
        frames.append(output.pooler_output[0, : output.attention_mask.sum()].numpy())
        tokens.append([token for token in sequence if token != model.config.blank_token_id])
    assert len(set(tokens[2])) > 2
    return Checkpoint(directory), frames, tokens


def decode_tokens(backend, checkpoint, frames):
    vocabulary = Vocabulary(checkpoint.directory / "tokenizer.json", checkpoint.vocabulary_size)
    results = Decoder(backend, checkpoint, vocabulary).decode_batch(list(map(DecodeRequest, frames)))
    return [[emission.token for emission in emissions] for emissions in results]


@pytest.mark.parametrize("device", DEVICES)
def test_f32_tokens_of_a_batch_equal_those_of_transformers(reference, device):
    checkpoint, _, expected = reference
    backend = TorchBackend(checkpoint, torch.device(device), torch.float32)
    assert decode_tokens(backend, checkpoint, backend.encode(FEATURES, Cancellation())) == expected


@pytest.mark.parametrize("device", DEVICES)
def test_bf16_encoder_is_close_to_f32(reference, device):
    checkpoint, expected, _ = reference
    frames = TorchBackend(checkpoint, torch.device(device), torch.bfloat16).encode(FEATURES, Cancellation())
    assert np.concatenate([item.cpu() for item in frames]) == pytest.approx(
        np.concatenate(expected), abs=0.15
    )


def test_graphs_without_quantization_equal_transformers(reference, tmp_path, monkeypatch):
    checkpoint, expected_frames, expected_tokens = reference
    monkeypatch.setattr(GraphBuilder, "quantize_rows", lambda _, x: (x, None))
    monkeypatch.setattr(
        GraphBuilder, "add_product", lambda self, x, weight: self.add_node("MatMul", x[0], weight.T)
    )
    save_graphs(checkpoint, tmp_path)
    backend = OnnxBackend(checkpoint, tmp_path, 1)
    frames = backend.encode(FEATURES, Cancellation())
    assert np.concatenate(frames) == pytest.approx(np.concatenate(expected_frames), abs=2e-3)
    assert decode_tokens(backend, checkpoint, frames) == expected_tokens


def test_int8_is_close_to_f32_and_stops_when_cancelled(reference, tmp_path):
    checkpoint, expected, _ = reference
    save_graphs(checkpoint, tmp_path)
    backend, cancellation = OnnxBackend(checkpoint, tmp_path, 1), Cancellation()
    actual, expected = np.concatenate(backend.encode(FEATURES, cancellation)), np.concatenate(expected)
    assert np.linalg.norm(actual - expected) < 0.1 * np.linalg.norm(expected)
    cancellation.set()
    assert backend.encode(FEATURES, cancellation) == [[], [], []]


def test_invalid_checkpoints_and_precisions_are_named(reference, tmp_path):
    with pytest.raises(SetupError, match=r"lacks config\.json"):
        Checkpoint(tmp_path)
    config = ParakeetConfig(type="Parakeet", path="/", model="", dtype="int8")
    with pytest.raises(SetupError, match="dtype='int8' runs only on the CPU"):
        create_backend(reference[0], config, EngineContext("tiny", "cuda", 1, None, "test"))


def test_another_file_beside_the_checkpoint_does_not_repeat_its_conversion(reference, tmp_path, monkeypatch):
    monkeypatch.setattr("gateway.utils.cache.get_cache_directory", lambda name: tmp_path)
    directory = reference[0].directory
    config = ParakeetConfig(type="Parakeet", path="/stt", model=str(directory))
    for name in ("README.md", ".DS_Store"):
        (directory / name).touch()
        create_backend(Checkpoint(directory), config, EngineContext("tiny", "cpu", 1, None, "test"))
    assert len(list(tmp_path.rglob("encoder.onnx"))) == 1
