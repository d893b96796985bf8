"""`gateway eval` on the suite's test split, against the error counts behind docs/accuracy.md."""

import json
import os
import subprocess

import pytest

from bench.accuracy.sets import write_sets
from testing.worker import API_KEY, GATEWAY_COMMAND
from tests.accuracy.conftest import CORPUS

# Error counts with language detection: (upload, live).
RECORDED_ERROR_COUNTS = {
    "whisper": {
        "calls": (92, 103),
        "digits": (25, 25),
        "turns": (8, 8),
        "conversation": (11, 15),
        "librispeech-other": (39, 39),
        "fleurs-other": (92, 88),
        "east-asian": (1, 1),
        "non-speech": (0, 0),
    },
    "parakeet": {
        "calls": (45, 64),
        "digits": (24, 23),
        "turns": (4, 2),
        "conversation": (4, 6),
        "librispeech-other": (17, 17),
        "fleurs-other": (17, 19),
        "east-asian": (1, 1),
        "non-speech": (0, 0),
    },
}
# The callers repeat words that the references omit.
MAX_REPEAT_COUNTS = {"whisper": {"calls": 2}, "parakeet": {"calls": 2}}
WORKER_FIXTURES = {"whisper": "worker", "parakeet": "parakeet_worker"}


@pytest.fixture(scope="module")
def directories(tmp_path_factory):
    return write_sets(CORPUS, "test", tmp_path_factory.mktemp("sets"))


@pytest.mark.timeout(900)  # the calls take over 4 minutes on a slow machine
@pytest.mark.parametrize("is_live", [False, True], ids=["upload", "live"])
@pytest.mark.parametrize(
    ("engine", "name"), [(engine, name) for engine, sets in RECORDED_ERROR_COUNTS.items() for name in sets]
)
def test_error_count_has_not_grown(request, directories, engine, name, is_live):
    worker = request.getfixturevalue(WORKER_FIXTURES[engine])
    options = ["--url", worker.url, "--detect-language", "--concurrency", "2", "--format", "json"]
    command = [*GATEWAY_COMMAND, "eval", directories[name], *options, *["--live"] * is_live]
    output = subprocess.check_output(command, env=os.environ | {"GATEWAY_API_KEY": API_KEY})
    counts = [clip["counts"] for clip in json.loads(output)["clips"]]
    error_count = sum(clip[key] for clip in counts for key in ("substitutions", "insertions", "deletions"))
    recorded_count = RECORDED_ERROR_COUNTS[engine][name][is_live]
    # Rounding differs between CPUs, which changes a few low-confidence words.
    assert error_count <= (recorded_count + max(3, 0.1 * recorded_count) if recorded_count else 0)
    assert sum(clip["repeats"] for clip in counts) <= MAX_REPEAT_COUNTS[engine].get(name, 0)
