import pytest

from testing.oracle import COMMON_CONFIG_HEADER
from testing.worker import Worker
from tests.scripts import modules


@pytest.fixture(scope="package")
def worker(tmp_path_factory):
    """A worker that runs the example scripts."""
    directory = tmp_path_factory.mktemp("hosts")
    sections = [
        modules.build_tones_config(directory, fatal_token=modules.get_token_id("?")),
        modules.build_tones_config(directory, "slow", seconds_per_frame=0.03),
        modules.build_readout_config(directory),
        modules.build_seconds_config(),
        modules.build_seconds_config("open", public=True),
    ]
    with Worker(directory, COMMON_CONFIG_HEADER + "".join(sections)) as shared_worker:
        yield shared_worker
    assert "restarting" not in shared_worker.output
