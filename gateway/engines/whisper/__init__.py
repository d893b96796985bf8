"""Whisper on ONNX Runtime or CTranslate2."""
