"""Encodes audio to Mimi codes in the CLI process. It is the only client code that imports torch."""

from collections.abc import Iterator

import torch

from gateway.audio.pcm import Framer
from gateway.config.base import FILE
from gateway.config.fetch import fetch_path
from gateway.engines.mimi import CODEBOOK_COUNT
from gateway.errors import SetupError
from gateway.nn.checkpoints import load_mimi
from gateway.nn.mimi import MimiEncoder
from gateway.streams import Pcm


class LocalMimiEncoder:
    def __init__(self, weights_address: str) -> None:
        try:
            weights = load_mimi(fetch_path(weights_address, FILE), codebook_count=CODEBOOK_COUNT)
        except ValueError as error:
            raise SetupError(str(error)) from error
        torch.set_num_threads(1)  # sufficient for one stream, and the server may share the CPU
        self._mimi = MimiEncoder(
            weights, slot_count=1, codebook_count=CODEBOOK_COUNT, device=torch.device("cpu")
        )
        self._framer = Framer()

    def encode(self, pcm: Pcm | None) -> Iterator[list[int]]:
        """Yield the codes of each complete frame. None flushes the last partial frame."""
        for frame in self._framer.flush() if pcm is None else self._framer.add_samples(pcm):
            yield self._mimi.step([0], torch.tensor(frame[None]))[0].tolist()
