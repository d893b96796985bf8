"""Execution provider selection, without a GPU."""

import logging
import os

import onnx
import onnxruntime
import pytest

from gateway.engines.base import EngineContext
from gateway.engines.cuda_probe_onnx import CUDA_PROVIDER, PROBE_MODEL, build_cuda_provider
from gateway.engines.device_onnx import select_onnx_providers
from gateway.engines.onnx_graph import load_session
from gateway.errors import SetupError

CPU_PROVIDERS = ["CPUExecutionProvider"]


def select_providers(device):
    return select_onnx_providers.__wrapped__(EngineContext("speech", device, 1, None, "test"))


@pytest.fixture
def simulate_gpu_build(monkeypatch, tmp_path):
    def apply_simulation(probe_setup=""):
        """`probe_setup` is Python code that runs first in the probe's process."""
        monkeypatch.setattr(onnxruntime, "get_available_providers", lambda: [CUDA_PROVIDER, *CPU_PROVIDERS])
        monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "")
        monkeypatch.setenv("PYTHONPATH", str(tmp_path), prepend=os.pathsep)
        (tmp_path / "sitecustomize.py").write_text(probe_setup)

    return apply_simulation


def test_cpu_build_uses_the_cpu_only_for_auto(monkeypatch, caplog):
    monkeypatch.setattr(onnxruntime, "get_available_providers", lambda: CPU_PROVIDERS)
    with caplog.at_level(logging.INFO, "gateway"):
        assert select_providers("auto") == select_providers("cpu") == CPU_PROVIDERS
    assert caplog.messages == [
        "speech: device='auto' selects the CPU: CUDA needs the package onnxruntime-gpu"
    ]
    for device in ("cuda", "cuda:1", "mps"):
        with pytest.raises(SetupError, match=f"device='{device}' is un"):
            select_providers(device)


def test_explicit_cuda_never_falls_back(simulate_gpu_build):
    simulate_gpu_build()
    with pytest.raises(SetupError, match=r"device='cuda:1' is unavailable: .*CUDA"):
        select_providers("cuda:1")


def test_auto_survives_a_crashing_library_and_logs_the_cause(simulate_gpu_build, caplog):
    simulate_gpu_build("import os; os.write(2, b'Unable to load libcudnn_cnn.so.9'); os.kill(os.getpid(), 9)")
    assert select_providers("auto") == CPU_PROVIDERS
    assert "selects the CPU" in caplog.text and "Unable to load libcudnn_cnn.so.9" in caplog.text


def test_auto_selects_cuda_when_the_probe_model_runs(simulate_gpu_build):
    simulate_gpu_build(
        f"import onnxruntime as o; o.InferenceSession.get_providers = lambda _: [{CUDA_PROVIDER!r}]"
    )
    (name, options), fallback = select_providers("auto")
    assert (name, options["device_id"], [fallback]) == (CUDA_PROVIDER, 0, CPU_PROVIDERS)
    assert [node.op_type for node in onnx.load_from_string(PROBE_MODEL).graph.node] == ["Conv", "MatMul"]


@pytest.mark.skipif(CUDA_PROVIDER in onnxruntime.get_available_providers(), reason="needs the CPU build")
@pytest.mark.filterwarnings("ignore:Specified provider")
def test_a_session_without_its_provider_is_an_error(tmp_path):
    (tmp_path / "model.onnx").write_bytes(PROBE_MODEL)
    with pytest.raises(SetupError, match=f"could not load {CUDA_PROVIDER}"):
        load_session(tmp_path / "model.onnx", 1, [build_cuda_provider(0), *CPU_PROVIDERS])
