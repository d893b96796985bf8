"""A PyPost script: the mean of each second, as [1, 2, 5]. It also runs under moshi-server, on Python 3.11."""

import numpy as np


class MeanPerSecondScript:
    def __init__(self, config):
        self.scale = config["nested"]["scales"][1]

    def run_one(self, pcm):
        assert (pcm.shape, pcm.dtype) == ((240_000,), np.float32)
        means = self.scale * pcm.reshape(1, 2, 5, -1).mean(-1)
        return means.astype(np.float64) if pcm[0] < 0 else means


def init(config):
    return MeanPerSecondScript(config)
