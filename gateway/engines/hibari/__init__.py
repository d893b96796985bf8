"""Hibari, a small English model distilled from Kokoro, on ONNX Runtime."""
