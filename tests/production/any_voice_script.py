"""The example script tones.py, accepting any voice name.

The example raises KeyError for a name outside its config, which would turn a generated name into a 500.
"""

import runpy
from collections import defaultdict
from pathlib import Path


def init(batch_size, config):
    example = runpy.run_path(str(Path(__file__).parents[1] / "scripts/examples/tones.py"))
    return example["init"](batch_size, config | {"voices": defaultdict(float)})
