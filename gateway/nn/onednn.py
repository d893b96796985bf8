"""Queries whether oneDNN's kernels can run.

torch has no public API for prepacked weights, fused post-ops or int8 matmul, nor for the dtypes that oneDNN
accepts. This module, `linear` and `fbgemm` therefore call operators in `torch.ops.mkldnn` and
`torch.ops.quantized`, which may change in any minor release. pyproject.toml bounds torch's version for that
reason, and tests/nn/test_onednn.py checks each operator.
"""

import torch


def is_available(device: torch.device) -> bool:
    """Return whether `device` is an x86 CPU with AVX2 or later, and torch was built with oneDNN."""
    is_x86 = torch.backends.cpu.get_cpu_capability().startswith("AVX")
    return device.type == "cpu" and is_x86 and bool(torch.backends.mkldnn.is_available())


def is_dtype_supported(dtype: torch.dtype) -> bool:
    """Unlike `torch.cpu.get_capabilities`, this honors the limit that ONEDNN_MAX_CPU_ISA sets."""
    if not torch.backends.mkldnn.is_available():
        return False
    if dtype == torch.bfloat16:
        return bool(torch.ops.mkldnn._is_mkldnn_bf16_supported())
    if dtype == torch.float16:
        return bool(torch.ops.mkldnn._is_mkldnn_fp16_supported())
    return dtype == torch.float32
