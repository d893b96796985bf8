"""Codecs, containers, resampling and voice activity detection (VAD)."""
