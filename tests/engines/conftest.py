import hashlib
import shutil
from importlib.metadata import version
from importlib.util import find_spec
from pathlib import Path

import pytest

from gateway.bundled import CONFIGS_DIRECTORY
from gateway.engines.base import EngineContext
from tests.conftest import run_shared_worker

ENGINE_CONTEXT = EngineContext("tiny", "cpu", 1, None, "test")
# One of the 510 rows of three of hexgrad's Kokoro voices (Apache-2.0).
KOKORO_VOICES = Path(__file__).with_name("kokoro_voices")


@pytest.fixture(scope="session")
def qwen3_directory(request, tmp_path_factory):
    """Has the subdirectories `f32` and `int4`. Exporting is slow, so it is kept in pytest's cache."""
    source = Path(find_spec("testing.tiny_qwen3").origin).read_text()
    versions = [version(name) for name in ("torch", "transformers", "onnxscript", "onnxruntime")]
    key = hashlib.sha256(f"{source}{versions}".encode()).hexdigest()[:16]
    directory = request.config.cache.mkdir("qwen3") / key
    if not directory.exists():
        from testing import tiny_qwen3

        build_directory, tokenizer = tmp_path_factory.mktemp("qwen3"), tiny_qwen3.make_tokenizer()
        tiny_qwen3.export_onnx(tiny_qwen3.make_model(tokenizer), tokenizer, build_directory / "f32")
        tiny_qwen3.quantize_to_int4(build_directory / "f32", build_directory / "int4")
        shutil.copytree(build_directory, directory.with_suffix(".part"), dirs_exist_ok=True).rename(directory)
    return directory


@pytest.fixture(scope="session")
def finite_qwen3_directory(qwen3_directory, tmp_path_factory):
    """The f32 export, edited to emit a stop token."""
    from testing import tiny_qwen3

    directory = shutil.copytree(qwen3_directory / "f32", tmp_path_factory.mktemp("finite") / "model")
    return tiny_qwen3.add_stop_position(directory, 160)


@pytest.fixture(scope="session")
def voxcpm_directory(tmp_path_factory):
    from testing import tiny_voxcpm

    return tiny_voxcpm.save_model(tmp_path_factory.mktemp("voxcpm"))


@pytest.fixture(scope="session")
def kokoro_worker(tmp_path_factory):
    toml = (CONFIGS_DIRECTORY / "kokoro.toml").read_text() + f'voices_dir = "{KOKORO_VOICES}"\n'
    yield from run_shared_worker(tmp_path_factory, f"limits.max_load = 1000\n{toml}")
