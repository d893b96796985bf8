"""A Py script whose audio encodes its input. It also runs under moshi-server, on Python 3.11.

Each token becomes a frame whose first samples are [token / 100, the voice's value, frame index / 1000].
"""

from __future__ import annotations

import time
from collections import deque
from dataclasses import dataclass, field

import numpy as np

HAS_PCM, IS_EOS, WORD_FINISHED, AR_STEP, MISSING_WORDS = 1, 2, 4, 8, 16


@dataclass
class SlotState:
    voice: float
    words: deque[list[int]] = field(default_factory=deque)
    tokens: deque[int] = field(default_factory=deque)
    is_input_ended: bool = False
    frame_count: int = 0
    busy_until: float = 0.0


class TonesScript:
    def __init__(self, config):
        self.config, self.slots = config, {}
        self.voices = ["the host must ignore this attribute"]

    def close(self):
        raise AssertionError("moshi-server never calls this")

    def get_voice_value(self, voice):
        if isinstance(voice, np.ndarray):
            assert voice.dtype == np.float32
            return float(voice[0, 0, -1])
        return 0.0 if voice is None else self.config["voices"][voice]

    def step(self, updates, pcm_out, flags_out, code_out):
        batch_size = len(flags_out)
        assert (pcm_out.shape, code_out.shape) == ((batch_size, 1920), (batch_size, 33))
        assert (pcm_out.dtype, flags_out.dtype, code_out.dtype) == (np.float32, np.uint8, np.int32)
        for index, tokens, voice in updates:
            if tokens[0] == -1:
                self.slots[index], tokens = SlotState(self.get_voice_value(voice)), tokens[1:]
            elif voice is not None:
                self.slots[index].voice = self.get_voice_value(voice)
            if tokens == [-2]:
                self.slots[index].is_input_ended = True
            elif self.config.get("fatal_token") in tokens:
                raise RuntimeError("the fatal token")
            else:
                self.slots[index].words.append(tokens)
        flags_out[:] = 0
        for index, slot in list(self.slots.items()):
            flags_out[index] = self.advance_slot(slot, pcm_out[index])
            if flags_out[index] & IS_EOS:
                del self.slots[index]

    def advance_slot(self, slot, pcm):
        if time.monotonic() < slot.busy_until:  # simulates work in a background thread
            return 0
        flags = AR_STEP | HAS_PCM
        if not slot.tokens:
            if not slot.words:
                return AR_STEP | IS_EOS if slot.is_input_ended else MISSING_WORDS
            slot.tokens.extend(slot.words.popleft())
            flags |= WORD_FINISHED
        pcm[:3] = slot.tokens.popleft() / 100, slot.voice, slot.frame_count / 1000
        slot.frame_count += 1
        slot.busy_until = time.monotonic() + self.config.get("seconds_per_frame", 0)
        return flags


def init(batch_size, config):
    return TonesScript(config)


if __name__ == "__main__":
    raise SystemExit("the server must not run this block")
