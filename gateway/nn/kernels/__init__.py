"""Triton kernels. Only torch's CUDA builds install Triton, so callers import these modules on first use."""
