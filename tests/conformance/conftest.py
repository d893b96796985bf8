"""The gateway against moshi-server 0.6.4.

By default, these tests compare with moshi-server's responses in recorded/. `make conformance` runs the real
binary, which the variable MOSHI_SERVER names (default: `moshi-server` on the PATH).

Building it requires cmake, pkg-config, libssl-dev and an older Python with a shared library, such as 3.11.
Its scripts import NumPy from the directory MOSHI_SERVER_PYTHONPATH. The build links the system's libopus
if libopus-dev is installed. Version 1.3.1 encodes a room's first frames too quietly for the test; 1.6 passes.

    PYO3_PYTHON=python3.11 cargo install moshi-server@0.6.4 --locked
    python3.11 -m pip install --target ~/moshi-server-packages numpy
    export MOSHI_SERVER_PYTHONPATH=~/moshi-server-packages
    make conformance    # with RECORD=1, it also overwrites recorded/
"""

import pytest

from testing import tiny_kyutai
from testing.oracle import COMMON_CONFIG_HEADER
from tests.conformance.compare import start_servers


@pytest.fixture(scope="package")
def servers(tmp_path_factory):
    """Both servers, with one module of each native Kyutai type."""
    directory = tmp_path_factory.mktemp("kyutai")
    modules = [
        tiny_kyutai.build_asr_config(directory),
        tiny_kyutai.build_asr_config(directory, "single", type="Asr"),
        tiny_kyutai.build_tts_config(directory),
        tiny_kyutai.build_lm_config(directory, is_deterministic=True),
        tiny_kyutai.build_rooms_config(),
    ]
    toml = COMMON_CONFIG_HEADER + tiny_kyutai.UNLIMITED_LOAD_CONFIG + "".join(modules)
    with start_servers(directory, toml, oracle_env={"RAYON_NUM_THREADS": "1"}) as servers:
        yield servers
