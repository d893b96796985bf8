"""These tests need the accuracy suite's corpus: `make test-accuracy CORPUS=DIRECTORY`."""

import os
from pathlib import Path

import pytest

from testing.worker import PARAKEET_CONFIG, WHISPER_CONFIG, Worker

CORPUS = Path(os.environ.get("CORPUS", ""))


def run_worker(tmp_path_factory, config):
    if not os.environ.get("CORPUS"):
        pytest.skip("CORPUS is not set")
    with Worker(tmp_path_factory.mktemp("accuracy"), f"limits.max_load = 100\n{config}") as worker:
        yield worker
    assert "Traceback" not in worker.output, worker.output


@pytest.fixture(scope="package", autouse=True)
def worker(tmp_path_factory):
    yield from run_worker(tmp_path_factory, WHISPER_CONFIG)


@pytest.fixture(scope="package")
def parakeet_worker(tmp_path_factory):
    yield from run_worker(tmp_path_factory, PARAKEET_CONFIG)
