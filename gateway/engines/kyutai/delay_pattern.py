"""The delay pattern of audio tokens: acoustic codebooks lag the first by `acoustic_delay` steps."""

from collections import deque
from collections.abc import Collection
from itertools import chain

import numpy as np
import torch

from gateway.nn.embedding import NO_TOKEN


def stack_tokens(rows: Collection[list[int]]) -> torch.Tensor:
    """Return rows of equal length as an int64 tensor, several times faster than `torch.tensor`."""
    return torch.from_numpy(np.fromiter(chain.from_iterable(rows), np.int64).reshape(len(rows), -1))


class OutputDelayBuffer:
    """One stream's generated audio tokens. The model generates none in the first `text_delay` steps."""

    def __init__(self, codebook_count: int, pad_token: int, acoustic_delay: int, text_delay: int = 0) -> None:
        self._acoustic_codebook_count, self._pad_token = codebook_count - 1, pad_token
        self._acoustic_delay, self._text_delay = acoustic_delay, text_delay
        self._history: deque[list[int]] = deque(maxlen=acoustic_delay + 1)
        self.step_count = 0

    @property
    def is_generating(self) -> bool:
        """Whether the next step runs the depformer."""
        return self.step_count >= self._text_delay

    @property
    def filler_token(self) -> int:
        """The next step's input for an acoustic codebook that has no generated token."""
        return self._pad_token if self.step_count <= self._acoustic_delay else NO_TOKEN

    def get_input_tokens(self) -> list[int]:
        if self.step_count > self._text_delay + self._acoustic_delay:
            return self._history[-1]
        if self._history:
            first_token = self._history[-1][0]
        else:
            first_token = NO_TOKEN if self.step_count else self._pad_token
        return [first_token, *[self.filler_token] * self._acoustic_codebook_count]

    def push_tokens(self, tokens: list[int] | None) -> list[int] | None:
        """Record a step's depformer output (None if it did not run). Return the frame that it completes."""
        self.step_count += 1
        if tokens is None:
            return None
        self._history.append(tokens)
        return [self._history[0][0], *tokens[1:]] if len(self._history) > self._acoustic_delay else None


class InputDelayBuffer:
    """The codes of one stream's input audio, shifted into the same pattern."""

    def __init__(self, codebook_count: int, pad_token: int, acoustic_delay: int) -> None:
        self._history = deque([[pad_token] * codebook_count] * (acoustic_delay + 1), acoustic_delay + 1)

    def get_input_tokens(self) -> list[int]:
        return self._history[-1][:1] + self._history[0][1:]

    def push_tokens(self, tokens: list[int]) -> list[int]:
        """Return the input frame aligned with the one that `OutputDelayBuffer` completes in this step."""
        self._history.append(tokens)
        return self._history[0]
