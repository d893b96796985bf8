import functools
import os
import re
import signal

import numpy as np
import pytest
import soxr
from huggingface_hub import hf_hub_download
from piper_tts import PiperVoice, SynthesisConfig

from testing import kyutai
from testing.worker import PRELOADED_CONFIG, Worker

# moshi is the reference implementation, in eager mode: compiling it would take longer than the tests.
os.environ["NO_TORCH_COMPILE"] = "1"
# The same value as in an engine process. With the default, OpenMP's spin-waiting slows tests under load.
os.environ.setdefault("GOMP_SPINCOUNT", "10000")
# A shell's background job ignores SIGINT, and subprocesses under test would inherit that.
signal.signal(signal.SIGINT, signal.default_int_handler)

SENTENCE = "The children walked to the market and bought fresh bread for dinner."
PIPER_VOICE_FILE = "en/en_US/ljspeech/medium/en_US-ljspeech-medium.onnx"


def pytest_configure():
    import torch

    if not torch.cuda.is_available():
        os.environ["TRITON_INTERPRET"] = "1"  # read when Triton is first imported, which any test file may do


@pytest.hookimpl(tryfirst=True)
def pytest_runtest_setup():
    """The test processes already occupy the cores. Engines that are built in a test change this setting."""
    import torch

    torch.set_num_threads(1)


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    """Run the tests of a directory in one xdist worker, so that they share their servers and models."""
    for item in items:
        item.add_marker(pytest.mark.xdist_group(item.path.parent.name))


@pytest.fixture(scope="session")
def worker(tmp_path_factory):
    """The default config with Whisper as the only recognizer, shared by all non-destructive tests."""
    toml = re.sub(r"(?s)\[modules\.parakeet\].*?\n\n", "", PRELOADED_CONFIG)
    yield from run_shared_worker(tmp_path_factory, toml.replace("/api/whisper", kyutai.ASR_PATH))


@pytest.fixture(scope="session")
def default_worker(tmp_path_factory):
    yield from run_shared_worker(tmp_path_factory, None)


def run_shared_worker(tmp_path_factory, toml):
    with Worker(tmp_path_factory.mktemp("shared"), toml, args=["--log", "trace"]) as worker:
        yield worker
    assert "Traceback" not in worker.output, worker.output


@functools.cache
def _load_voice():
    return PiperVoice.load(
        *(hf_hub_download("rhasspy/piper-voices", PIPER_VOICE_FILE + suffix) for suffix in ("", ".json"))
    )


def synthesize_speech(sentence):
    """Return whole frames at 24 kHz. Piper's noise is disabled, so the samples are deterministic."""
    (chunk,) = _load_voice().synthesize(sentence, SynthesisConfig(noise_scale=0, noise_w_scale=0, volume=0.7))
    pcm = soxr.resample(chunk.audio_float_array, chunk.sample_rate, kyutai.SAMPLE_RATE)
    return np.pad(pcm, (0, -len(pcm) % kyutai.FRAME_SAMPLES))


@pytest.fixture(scope="session")
def speech():
    return synthesize_speech(SENTENCE)
