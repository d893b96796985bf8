"""Device selection with a CUDA device that torch detects but cannot use."""

import pytest
import torch

from gateway.engines import device
from gateway.engines.base import EngineContext
from gateway.errors import SetupError

CAUSE = "CUDA error: no kernel image is available for execution on the device"


@pytest.fixture(autouse=True)
def unsupported_gpu(monkeypatch):
    def raise_cuda_error(*_, **__):
        raise RuntimeError(CAUSE)

    monkeypatch.setattr(torch.cuda, "is_available", lambda: True)
    monkeypatch.setattr(torch.cuda, "device_count", lambda: 1)
    monkeypatch.setattr(torch.cuda, "set_device", lambda index: None)
    monkeypatch.setattr(torch, "ones", raise_cuda_error)
    yield
    device._find_cuda_error.cache_clear()


def select_device(name):
    return device.select_torch_device(EngineContext("rooms", name, torch.get_num_threads(), None, "test"))


def test_auto_falls_back_to_cpu_and_logs_the_cause(caplog):
    assert select_device("auto").type == "cpu"
    assert f"rooms: device='auto' selects the CPU: RuntimeError: {CAUSE}" in caplog.text


def test_explicit_cuda_is_an_error():
    with pytest.raises(SetupError, match=CAUSE):
        select_device("cuda")
