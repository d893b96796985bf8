"""Kyutai's language models, built on `gateway.nn`.

This file imports nothing: the script hosts use `frame_buffer` and `tokenizer` without loading torch.
"""
