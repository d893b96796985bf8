"""Selects the execution providers of an ONNX Runtime engine."""

import functools
import logging
import re
import subprocess
import sys
from typing import Any

import onnxruntime

from gateway.engines import cuda_probe_onnx
from gateway.engines.base import EngineContext
from gateway.engines.cuda_probe_onnx import CUDA_PROVIDER, build_cuda_provider
from gateway.errors import SetupError
from gateway.streams import Runtime

log = logging.getLogger(__name__)

_CPU_PROVIDER = "CPUExecutionProvider"
_PROBE_TIMEOUT_SECONDS = 120
_MAX_CAUSE_LENGTH = 2000
_ANSI_COLOR = re.compile(r"\x1b\[[\d;]*m")


@functools.cache  # one probe and one log line per module, however many models it loads
def select_onnx_providers(context: EngineContext) -> list[Any]:
    """Return the providers for `context.device`. Only "auto" falls back to the CPU."""
    device_type, _, index = context.device.partition(":")
    if device_type == "cpu":
        return [_CPU_PROVIDER]
    if device_type not in ("auto", "cuda"):
        raise SetupError(
            f'device={context.device!r} is unsupported: ONNX Runtime engines use "cpu" or "cuda"'
        )
    device_index = int(index or 0)
    is_gpu_build = CUDA_PROVIDER in onnxruntime.get_available_providers()
    cause = _find_cuda_error(device_index) if is_gpu_build else "CUDA needs the package onnxruntime-gpu"
    if cause is None:
        onnxruntime.preload_dlls()
        return [build_cuda_provider(device_index), _CPU_PROVIDER]
    if device_type == "cuda":
        raise SetupError(f"device={context.device!r} is unavailable: {cause}")
    level = logging.WARNING if is_gpu_build else logging.INFO
    log.log(level, "%s: device='auto' selects the CPU: %s", context.name, cause)
    return [_CPU_PROVIDER]


def describe_onnx_runtime(context: EngineContext, precision: str) -> Runtime:
    if select_onnx_providers(context) == [_CPU_PROVIDER]:
        return Runtime("cpu", precision)
    return Runtime("cuda" if context.device == "auto" else context.device, precision)


def _find_cuda_error(device_index: int) -> str | None:
    """Run the probe model on CUDA device `device_index`. Return the cause of a failure, or None.

    The probe is a subprocess because ONNX Runtime names a missing library only on standard error, and
    cuDNN aborts the process when one of its own libraries is missing.
    """
    try:
        result = subprocess.run(
            [sys.executable, "-P", "-m", cuda_probe_onnx.__name__, str(device_index)],
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            errors="replace",
            timeout=_PROBE_TIMEOUT_SECONDS,
        )
    except subprocess.TimeoutExpired:
        return f"the CUDA probe timed out after {_PROBE_TIMEOUT_SECONDS} s"
    if result.returncode == 0:
        return None
    output = " ".join(_ANSI_COLOR.sub("", result.stdout).split())
    return f"the CUDA probe exited with status {result.returncode}: {output[:_MAX_CAUSE_LENGTH]}"
