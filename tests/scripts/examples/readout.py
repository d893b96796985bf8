"""A PyBatchedAsr script that decodes each frame to a token, its first sample times 100, with a delay.

Its flags follow moshi-server's own script, which stops shortly after a marker. Its extra heads are
[frames since the reset, the last marker's update, the peak of the row at the reset, 0.5].
It also runs under moshi-server, on Python 3.11.
"""

from collections import deque

import numpy as np

# moshi-server runs all scripts in one namespace, so no global here may share a name with another example.
ACTIVE, MARKER_RECEIVED, STOPPED = 1, 2, 4


class ReadoutScript:
    def __init__(self, config):
        self.config, self.delayed_tokens, self.frames_until_stop = config, {}, {}

    def step(self, batch_pcm, flags_out, tokens_out, extra_heads, updates):
        batch_size = len(updates)
        assert type(updates) is list
        assert (batch_pcm.shape, extra_heads.shape) == ((batch_size * 1920,), (batch_size, 4))
        assert (batch_pcm.dtype, flags_out.dtype, tokens_out.dtype) == (np.float32, np.uint8, np.uint32)
        for slot, (update, pcm) in enumerate(zip(updates, batch_pcm.reshape(batch_size, -1), strict=True)):
            flags_out[slot], tokens_out[slot] = ACTIVE if update else 0, 3
            if update == -2:
                self.delayed_tokens[slot], self.frames_until_stop[slot] = (
                    deque([3] * self.config["delay"]),
                    np.inf,
                )
                extra_heads[slot] = 0, 0, np.abs(pcm).max(), 0.5
            elif update > 0:
                flags_out[slot], extra_heads[slot, 1] = MARKER_RECEIVED, update
                self.frames_until_stop[slot] = update + self.config["delay"] + 2
                self.delayed_tokens[slot].append(3)  # a marker also advances the model by one step
                tokens_out[slot] = self.delayed_tokens[slot].popleft()
            elif update == -1:
                if pcm[0] < 0:
                    raise RuntimeError("a negative token")
                self.delayed_tokens[slot].append(round(float(pcm[0]) * 100))
                tokens_out[slot] = self.delayed_tokens[slot].popleft()
                extra_heads[slot, 0] += 1
                self.frames_until_stop[slot] -= 1
                if self.frames_until_stop[slot] <= 0:
                    flags_out[slot] = STOPPED


def init(batch_size, config):
    return ReadoutScript(config)
