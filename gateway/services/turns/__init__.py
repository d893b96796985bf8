"""Splits a caller's audio into turns, and transcribes each as it arrives."""
