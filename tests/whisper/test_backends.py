"""The two backends on real weights, and the loading of checkpoints."""

import json
import logging
from dataclasses import replace
from pathlib import Path

import ctranslate2
import numpy as np
import pytest
import soxr
from hypothesis import given, settings
from hypothesis import strategies as st

from gateway.audio.vad import SileroVad
from gateway.config.base import PathSpec
from gateway.config.fetch import fetch_path
from gateway.config.modules.whisper import WHISPER_FILES, WhisperConfig
from gateway.engines.base import EngineContext, Utterance
from gateway.engines.whisper import loading
from gateway.engines.whisper.backend import SAMPLE_RATE, DecodeRequest
from gateway.engines.whisper.checkpoint import WhisperCheckpoint
from gateway.engines.whisper.convert import convert_checkpoint
from gateway.engines.whisper.ctranslate2_backend import CTranslate2Backend
from gateway.engines.whisper.engine import Whisper
from gateway.engines.whisper.onnx_backend import OnnxBackend
from gateway.engines.whisper.weights import Weights
from gateway.engines.whisper.words import group_words
from gateway.errors import SetupError
from gateway.streams import StreamOptions
from testing import kyutai
from testing.kyutai import normalize_transcript
from tests.conftest import SENTENCE


@pytest.fixture(scope="module")
def directory():
    return convert_checkpoint(Path(fetch_path("openai/whisper-base", PathSpec("model", WHISPER_FILES))))


@pytest.fixture(scope="module")
def pcm(speech):
    return np.pad(soxr.resample(speech, kyutai.SAMPLE_RATE, SAMPLE_RATE), SAMPLE_RATE // 2)


def create_backend(checkpoint, device="cpu", **keys):
    config = WhisperConfig(type="Whisper", path="/asr", model="unused", **keys)
    return loading.create_backend(checkpoint, config, EngineContext("whisper", device, 2, None, "test"))


def decode_window(checkpoint, backend, pcm):
    tokenizer = checkpoint.vocabulary.create_tokenizer("en", translate=False)
    window, prompt = backend.encode(pcm), [*tokenizer.sot_sequence, tokenizer.no_timestamps]
    hypothesis = window.decode(DecodeRequest(prompt, [], 60))
    continuation = window.decode(DecodeRequest(prompt, hypothesis.tokens[:5], 60))
    languages = [estimate["en"] for estimate in window.detect_languages([(0, 2.5), (2.5, 5)])]
    respelling = [*hypothesis.tokens[2:4], *tokenizer.encode(" zebra"), *hypothesis.tokens[5:]]
    alignments = [
        window.align_tokens(tokenizer.sot_sequence, hypothesis.tokens[:prefix_length], tokens)
        for prefix_length, tokens in ((0, hypothesis.tokens), (5, continuation.tokens), (2, respelling))
    ]
    return hypothesis, continuation, alignments, languages


@pytest.fixture(scope="module")
def reference(directory, pcm):
    checkpoint = WhisperCheckpoint(directory)
    return decode_window(checkpoint, create_backend(checkpoint, compute_type="float32"), pcm)


@pytest.mark.parametrize("padding_stride", [1, None])
def test_int8_graphs_match_ctranslate2_in_f32(directory, pcm, reference, padding_stride):
    checkpoint = WhisperCheckpoint(directory)
    backend = create_backend(checkpoint, padding_stride=padding_stride)
    assert isinstance(backend, OnnxBackend)
    *hypotheses, alignments, languages = decode_window(checkpoint, backend, pcm)
    for actual, expected in zip(hypotheses, reference, strict=False):
        assert actual.tokens == expected.tokens
        assert actual.avg_logprob == pytest.approx(expected.avg_logprob, abs=0.03)
        assert actual.no_speech_prob == pytest.approx(expected.no_speech_prob, abs=0.02)
    assert alignments[0].times == pytest.approx(reference[2][0].times, abs=0.1)
    for actual, expected in zip(alignments, reference[2], strict=True):
        # Piper's audio varies between runs, and int8 shifts a probability near 0.5 the most.
        assert np.abs(np.subtract(actual.probabilities, expected.probabilities)).mean() < 0.05
    assert alignments[2].probabilities[2] < 0.01 < 0.8 < np.median(alignments[0].probabilities)
    assert languages == pytest.approx(reference[3], abs=0.05)


def test_a_restart_inside_a_word_does_not_repeat_the_word(directory, speech):
    """Whisper stops after the first copy of the sentence, whose lowest level is inside "and"."""
    speech_indexes = np.flatnonzero(np.abs(speech) > 0.02)
    pcm = np.tile(speech[speech_indexes[0] : speech_indexes[-1]], 2)
    probabilities = SileroVad(kyutai.SAMPLE_RATE).compute_speech_probabilities(pcm)
    pcm = soxr.resample(pcm, kyutai.SAMPLE_RATE, SAMPLE_RATE)
    config = WhisperConfig(type="Whisper", path="/asr", model=str(directory))
    engine = Whisper(config, EngineContext("whisper", "cpu", 1, None, "test"))
    utterance = Utterance(
        pcm, len(pcm) / SAMPLE_RATE, StreamOptions(), {}, speech_probabilities=probabilities
    )
    text = " ".join(segment.text for segment in engine.transcribe([utterance])[0])
    assert normalize_transcript(text) == normalize_transcript(f"{SENTENCE} {SENTENCE}")


@pytest.fixture
def cuda_without_cublas(monkeypatch):
    """CTranslate2 loads a model on such a host, and raises at the first matrix product."""

    class MissingCublas(CTranslate2Backend):
        def __init__(self, *_, **__):
            pass

        def encode(self, pcm):
            raise RuntimeError("Library libcublas.so.12 is not found or cannot be loaded")

    monkeypatch.setattr(ctranslate2, "get_cuda_device_count", lambda: 1)
    monkeypatch.setattr(loading, "CTranslate2Backend", MissingCublas)


def test_auto_selects_the_cpu_when_cuda_fails_and_logs_the_cause(directory, cuda_without_cublas, caplog):
    with caplog.at_level(logging.WARNING):
        assert isinstance(
            create_backend(WhisperCheckpoint(directory), "auto", compute_type="float16"), OnnxBackend
        )
    assert "selects the CPU: Library libcublas.so.12" in caplog.text


def test_explicit_cuda_that_fails_is_an_error(directory, cuda_without_cublas):
    with pytest.raises(
        SetupError, match=r"device='cuda:0' is unavailable: Library libcublas.*nvidia-cublas-cu12"
    ):
        create_backend(WhisperCheckpoint(directory), "cuda:0")


@pytest.fixture(scope="module")
def distilled_directory(tmp_path_factory):
    """Whisper tiny without its last decoder layer, in int8, with the alignment heads of the whole model."""
    from ctranslate2.converters import TransformersConverter
    from transformers import AutoTokenizer, WhisperForConditionalGeneration

    source, target = tmp_path_factory.mktemp("source"), tmp_path_factory.mktemp("target")
    original = fetch_path("openai/whisper-tiny", PathSpec("model", WHISPER_FILES))
    model = WhisperForConditionalGeneration.from_pretrained(original)
    del model.model.decoder.layers[3]
    model.config.decoder_layers = 3
    model.save_pretrained(source)
    AutoTokenizer.from_pretrained(original).save_pretrained(source)
    TransformersConverter(str(source), copy_files=["tokenizer.json"]).convert(
        str(target), quantization="int8", force=True
    )
    assert [3, 0] in json.loads((target / "config.json").read_text())["alignment_heads"]
    return target


@pytest.mark.parametrize("compute_type", ["auto", "float32"])
def test_distilled_checkpoint_loads_and_does_not_translate(distilled_directory, pcm, compute_type):
    config = WhisperConfig(
        type="Whisper", path="/asr", model=str(distilled_directory), compute_type=compute_type
    )
    assert not Whisper(config, EngineContext("whisper", "cpu", 2, None, "test")).capabilities.translation
    checkpoint = WhisperCheckpoint(distilled_directory)
    tokenizer = checkpoint.vocabulary.create_tokenizer("en", translate=False)
    window, tokens = (
        create_backend(checkpoint, compute_type=compute_type).encode(pcm),
        tokenizer.encode(SENTENCE),
    )
    times = window.align_tokens(tokenizer.sot_sequence, [], tokens).times
    assert len(times) == len(tokens) + 1
    assert times == sorted(times)


def test_ctranslate2_backend_transcribes_in_context(directory, pcm):
    config = WhisperConfig(type="Whisper", path="/asr", model=str(directory), compute_type="float32")
    engine = Whisper(config, EngineContext("w", "cpu", 2, None, "t"))
    stream_state = {}
    for part, expected in (
        (pcm, normalize_transcript(SENTENCE)),
        (pcm[: 2 * SAMPLE_RATE], "the children walked"),
    ):
        (segments,) = engine.transcribe(
            [Utterance(part, len(part) / SAMPLE_RATE, StreamOptions(), stream_state)]
        )
        text = normalize_transcript(" ".join(segment.text for segment in segments))
        assert text.startswith(expected)
        assert text.count("children") == 1
        assert all(0 < word.confidence <= 1 for segment in segments for word in segment.words)


def test_words_have_confidence_and_committed_words_keep_theirs(directory, pcm):
    config = WhisperConfig(type="Whisper", path="/asr", model=str(directory))
    engine = Whisper(config, EngineContext("w", "cpu", 2, None, "t"))

    def transcribe_words(committed_words):
        options = StreamOptions(language="en")
        utterance = Utterance(pcm, len(pcm) / SAMPLE_RATE, options, {}, committed_words=committed_words)
        return [word for segment in engine.transcribe([utterance])[0] for word in segment.words]

    words = transcribe_words([])
    assert all(0 < word.confidence <= 1 for word in words)
    continued = transcribe_words([replace(word, confidence=0.25) for word in words[:3]])
    expected = [0.25] * 3 + [word.confidence for word in words[3:]]
    assert [word.confidence for word in continued] == pytest.approx(expected, abs=0.05)


def test_confidence_is_the_lowest_probability_of_the_spoken_tokens(directory):
    tokenizer = WhisperCheckpoint(directory).vocabulary.create_tokenizer("en", translate=False)
    pieces = {' "': 0.1, "un": 0.9, "able": 0.6, ",": 0.2, " yes": 0.7}
    tokens = [token for piece in pieces for token in tokenizer.encode(piece)]
    words = group_words(tokenizer, tokens, probabilities=list(pieces.values()))
    assert [(word.text, word.confidence) for word in words] == [(' "unable,', 0.6), (" yes", 0.7)]


@settings(derandomize=True, max_examples=40, deadline=None)
@given(st.integers(0, 3000), st.lists(st.tuples(st.integers(0, 200), st.integers(0, 255)), max_size=3))
def test_truncated_or_corrupt_weights_name_the_file(directory, tmp_path_factory, length, changes):
    with (directory / "model.bin").open("rb") as file:
        data = bytearray(file.read(3000))
    for index, value in changes:
        data[index] = value
    (path := tmp_path_factory.mktemp("weights") / "model.bin").write_bytes(data[:length])
    with pytest.raises(SetupError, match=r"model\.bin is truncated or is not a CTranslate2 model"):
        Weights(path)
