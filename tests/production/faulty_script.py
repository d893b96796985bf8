"""A PyBatchedAsr script that injects the fault selected by a frame's first sample."""

import time

HANG, RAISE, SLOW = 0.25, 0.5, 0.75


class FaultyModel:
    def step(self, pcm, flags, tokens, heads, updates):
        commands = {float(pcm[1920 * slot]) for slot, update in enumerate(updates) if update == -1}
        if RAISE in commands:
            raise RuntimeError("injected failure")
        time.sleep(3600 if HANG in commands else 0.05 if SLOW in commands else 0)
        flags[:] = [update == -1 for update in updates]
        tokens[:] = 3


def init(batch_size, config):
    return FaultyModel()
