"""Selects the device of a torch engine."""

import functools
import logging

import torch

from gateway.engines.base import EngineContext
from gateway.errors import SetupError
from gateway.nn.precision import DTYPES
from gateway.streams import Runtime

log = logging.getLogger(__name__)


def select_torch_device(context: EngineContext, *, needs_triton: bool = True) -> torch.device:
    """Return `context.device`, make it current, and set the thread count. Only "auto" falls back."""
    torch.set_num_threads(context.threads)
    if context.device == "auto":
        if not torch.cuda.is_available():
            return torch.device("cpu")
        if cause := _find_cuda_error(0, needs_triton):
            log.warning("%s: device='auto' selects the CPU: %s", context.name, cause)
        return torch.device("cpu" if cause else "cuda")
    device = torch.device(context.device)
    if device.type == "cuda":
        if (device.index or 0) >= (device_count := torch.cuda.device_count()):
            raise SetupError(
                f"device={context.device!r} is unavailable: torch.cuda.device_count() is {device_count}"
            )
        if cause := _find_cuda_error(device.index or 0, needs_triton):
            raise SetupError(f"device={context.device!r} is unavailable: {cause}")
    elif device.type == "mps" and not torch.backends.mps.is_available():
        raise SetupError("device='mps' is unavailable: torch.backends.mps.is_available() is False")
    return device


def describe_torch_runtime(device: torch.device, dtype: torch.dtype, *, is_int8: bool = False) -> Runtime:
    name = next((name for name, value in DTYPES.items() if value == dtype), str(dtype))
    return Runtime(str(device), "int8" if is_int8 else name)


@functools.cache
def _find_cuda_error(device_index: int, needs_triton: bool) -> str | None:
    """Run a matmul on the device, and return the cause of a failure, or None.

    A visible GPU may be too old for torch's kernels, or out of memory.
    """
    try:
        torch.cuda.set_device(device_index)
        matrix = torch.ones(8, 8, device="cuda")
        (matrix @ matrix).sum().item()
        if needs_triton:
            import triton

            triton.runtime.driver.active.get_current_target()  # compiles a C module, which needs a compiler
    except Exception as error:  # torch's errors, Triton's, or the compiler's exit status
        return f"{type(error).__name__}: {' '.join(str(error).split())}"
    return None
