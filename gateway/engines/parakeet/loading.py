"""Selects the backend for the device and precision."""

import ctypes.util
from functools import partial
from typing import Any

from gateway.config.modules.parakeet import ParakeetConfig
from gateway.engines.base import EngineContext
from gateway.engines.parakeet.backend import Backend
from gateway.engines.parakeet.checkpoint import Checkpoint
from gateway.engines.parakeet.graphs import GRAPH_FORMAT, save_graphs
from gateway.engines.parakeet.onnx_backend import OnnxBackend
from gateway.errors import SetupError
from gateway.utils.cache import convert_once


def create_backend(checkpoint: Checkpoint, config: ParakeetConfig, context: EngineContext) -> Backend[Any]:
    # Without NVIDIA's driver there is no need to import torch, which takes seconds and 300 MB.
    may_use_gpu = context.device not in ("auto", "cpu") or (
        context.device == "auto" and ctypes.util.find_library("cuda")
    )
    if config.dtype == "int8" and context.device not in ("auto", "cpu"):
        raise SetupError(f"dtype='int8' runs only on the CPU; got device={context.device!r}")
    if config.dtype != "int8" and (may_use_gpu or config.dtype != "auto"):
        from gateway.engines.device import select_torch_device
        from gateway.engines.parakeet.torch_backend import TorchBackend
        from gateway.nn.precision import select_dtype

        device = select_torch_device(context, needs_triton=False)
        if device.type != "cpu" or config.dtype != "auto":
            return TorchBackend(
                checkpoint, device, select_dtype(None if config.dtype == "auto" else config.dtype, device)
            )
    graph_directory = convert_once(
        checkpoint.files, f"parakeet-int8-{GRAPH_FORMAT}", partial(save_graphs, checkpoint)
    )
    return OnnxBackend(checkpoint, graph_directory, context.threads)
