"""moshi-server's token dumps in `log_dir`. They contain users' speech, so they are off by default."""

import json
import logging
import threading
import time
from array import array
from collections.abc import Iterable
from dataclasses import asdict
from itertools import count
from pathlib import Path
from queue import SimpleQueue
from typing import Any

import numpy as np
from numpy.typing import NDArray
from safetensors.numpy import save

from gateway.engines.base import EngineContext
from gateway.engines.kyutai.loading import wrap_config_errors
from gateway.errors import SetupError
from gateway.streams import StreamOptions

logger = logging.getLogger(__name__)


class DumpWriter:
    def __init__(self, context: EngineContext, label: str, config_key: str) -> None:
        """`label` is part of each file name. `config_key` enabled the dumps, and is named in errors."""
        if not context.log_dir:
            raise SetupError(f"{config_key}: needs `log_dir` at the top of the config")
        self._directory, self._prefix = Path(context.log_dir), f"{context.instance_name}-{label}"
        with wrap_config_errors(config_key):
            self._directory.mkdir(parents=True, exist_ok=True)

    def make_file_stem(self) -> str:
        seconds, microseconds = divmod(time.time_ns() // 1000, 1_000_000)
        return f"{self._prefix}-{seconds}-{microseconds}"

    def write_file(self, file_name: str, data: bytes) -> None:
        temporary_path = self._directory / f".{file_name}.part"
        try:
            temporary_path.touch(0o600)
            temporary_path.write_bytes(data)
            temporary_path.rename(self._directory / file_name)
        except OSError as error:
            logger.warning("failed to write token dump %s: %s", file_name, error)

    def write_tokens(self, file_name: str, text_tokens: NDArray[Any], audio_tokens: NDArray[Any]) -> None:
        tensors = {"text": np.ascontiguousarray(text_tokens), "audio": np.ascontiguousarray(audio_tokens)}
        self.write_file(file_name, save(tensors))


class RequestDump:
    """One stream's tokens, written when it ends: `text` [T] and `audio` [1, codebooks, T]."""

    def __init__(self, writer: DumpWriter, codebook_count: int, options: StreamOptions) -> None:
        self._writer, self._codebook_count = writer, codebook_count
        self._text_tokens, self._audio_tokens = array("q"), array("q")
        self.metadata: dict[str, Any] = asdict(options.sampling) | {"voice": options.voice}

    def record_step(self, text_token: int, audio_tokens: Iterable[int]) -> None:
        self._text_tokens.append(text_token)
        self._audio_tokens.extend(audio_tokens)

    def save(self, text_shape: tuple[int, ...] = (-1,)) -> None:
        if self._text_tokens:
            stem = self._writer.make_file_stem()
            text_tokens = np.array(self._text_tokens).reshape(text_shape)
            audio_tokens = np.array(self._audio_tokens).reshape(-1, self._codebook_count).T[None]
            self._writer.write_file(f"{stem}.json", json.dumps(self.metadata, indent=2).encode())
            self._writer.write_tokens(f"{stem}.safetensors", text_tokens, audio_tokens)


class BatchDump:
    """All steps, in one file per interval: `text` [batch, T] and `audio` [batch, codebooks, T]."""

    def __init__(self, writer: DumpWriter, slot_count: int, interval_seconds: float) -> None:
        self._slot_count = slot_count
        self._steps: SimpleQueue[NDArray[np.uint32]] = SimpleQueue()
        threading.Thread(target=self._run_write_loop, args=(writer, interval_seconds), daemon=True).start()

    def record_step(self, slots: list[int], tokens: NDArray[np.int64]) -> None:
        """`tokens` is [len(slots), 1 + codebooks]. Other slots get zeros."""
        step = np.zeros((self._slot_count, tokens.shape[1]), np.uint32)
        step[slots] = tokens
        self._steps.put(step)

    def _run_write_loop(self, writer: DumpWriter, interval_seconds: float) -> None:
        stem = writer.make_file_stem()
        for file_index in count():
            steps = [self._steps.get()]
            time.sleep(interval_seconds)
            steps += [self._steps.get() for _ in range(self._steps.qsize())]
            tokens = np.stack(steps, -1)
            writer.write_tokens(f"{stem}.{file_index}.safetensors", tokens[:, 0], tokens[:, 1:])
