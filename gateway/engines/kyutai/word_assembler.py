"""Assembles the text tokens of a Kyutai STT model into timed words."""

from collections.abc import Callable

from gateway.engines.kyutai.tokenizer import NON_WORD_TOKENS, WORD_BOUNDARY_TOKEN
from gateway.streams import Transcript, WordSequencer


class WordAssembler:
    """Sends a word at the first non-word token after it, and its end time at the next boundary token."""

    def __init__(self, decode: Callable[[list[int]], str], send: Callable[[Transcript], None]) -> None:
        self._decode, self._send = decode, send
        self._sequencer = WordSequencer()
        self.reset()

    def reset(self) -> None:
        self.pending_tokens: list[int] = []
        self._start_time = 0.0
        self._is_end_pending = False

    def add_token(self, token: int, time: float) -> None:
        if token not in NON_WORD_TOKENS:
            self.pending_tokens.append(token)
            return
        if self.pending_tokens:
            self._send(self._sequencer.begin_word(self._decode(self.pending_tokens), self._start_time))
            self.pending_tokens, self._is_end_pending = [], True
        if token == WORD_BOUNDARY_TOKEN:
            if self._is_end_pending:
                self._send(self._sequencer.end_word(time))
            self._start_time, self._is_end_pending = time, False
