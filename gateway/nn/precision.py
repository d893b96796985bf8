"""The device and dtype that a model runs in."""

from dataclasses import dataclass

import torch
from torch import Tensor

from gateway.nn import onednn

DTYPES = {"bf16": torch.bfloat16, "f16": torch.float16, "f32": torch.float32}


@dataclass(frozen=True)
class TensorOptions:
    """The device and dtype that weights are converted to."""

    device: torch.device
    dtype: torch.dtype
    int8: bool = False  # quantize the weights of linear layers
    int8_cache: bool = False  # quantize the KV cache

    def copy_to_device(self, tensor: Tensor) -> Tensor:
        # Always copy, so that no model keeps its checkpoint file memory-mapped.
        return tensor.detach().to(self.device, self.dtype, copy=True, memory_format=torch.contiguous_format)


def select_dtype(override: str | None, device: torch.device) -> torch.dtype:
    """Return the dtype that `override` names. By default: bf16 if `device` supports it natively, else f32."""
    if override is None:
        return torch.bfloat16 if _has_native_bf16(device) else torch.float32
    if override not in DTYPES:
        raise ValueError(f"unknown dtype {override!r}: use one of {', '.join(DTYPES)}")
    return DTYPES[override]


def _has_native_bf16(device: torch.device) -> bool:
    # torch's general bf16 checks also accept emulation, which is slower than f32.
    if device.type == "cuda":
        return torch.cuda.get_device_capability(device)[0] >= 8
    if device.type == "cpu" and torch.cpu.get_capabilities().get("avx512_bf16", False):
        return onednn.is_dtype_supported(torch.bfloat16)
    return False
