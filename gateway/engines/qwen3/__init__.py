"""Qwen3-ASR on ONNX Runtime."""
