import os
from pathlib import Path

import pytest
import torch
from huggingface_hub import hf_hub_download
from torch import Tensor

from gateway.nn.checkpoints import load_mimi
from gateway.nn.graphs import GRAPH_RECORDERS
from tests.nn import fake_graphs


@pytest.fixture(scope="session")
def mimi_file() -> Path:
    """The published weights, unless MIMI_FILE names others."""
    return Path(os.environ.get("MIMI_FILE") or hf_hub_download("kyutai/mimi", "model.safetensors"))


@pytest.fixture(scope="session")
def mimi_weights(mimi_file: Path) -> dict[str, Tensor]:
    return load_mimi(mimi_file)


@pytest.fixture(params=["eager", "captured", "cuda"])
def device(request, monkeypatch):
    """The eager CPU path, the graph path with fake graphs and reference kernels, and a real GPU."""
    if request.param == "captured":
        monkeypatch.setitem(GRAPH_RECORDERS, "cpu", lambda: fake_graphs.record_graph)
        pytest.importorskip("triton")
        monkeypatch.setattr("gateway.nn.kernels.attention.compute_attention", fake_graphs.compute_attention)
        monkeypatch.setattr("gateway.nn.kernels.cache_write.write_cache", fake_graphs.write_cache)
    if request.param == "cuda" and not torch.cuda.is_available():
        pytest.skip("needs a GPU")
    return torch.device("cuda" if request.param == "cuda" else "cpu")
