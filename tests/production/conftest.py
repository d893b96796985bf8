import pytest

from testing.tiny_kyutai import format_module_config, get_tokenizer_file
from testing.worker import Worker
from tests.production import any_voice_script, faulty_script
from tests.scripts import modules

LIMITED_KEY = "small-key-41c7"
CONFIG_HEADER = f"""
authorized_ids = ["$GATEWAY_API_KEY"]
cors_origins = ["https://app.example"]
keys.small = {{ key = "{LIMITED_KEY}", max_streams = 2 }}

[limits]
idle_s = 3
queue_s = 0.5
step_timeout_s = 4
message_bytes = 1_000_000
upload_bytes = 3_000_000
upload_seconds = 60
spool_bytes = 4_000_000
"""


@pytest.fixture(scope="package")
def server(tmp_path_factory):
    """A worker with fast script modules behind every route type, and small limits."""
    directory = tmp_path_factory.mktemp("production")
    (directory / "spool").mkdir()
    tokenizer_options = {"text_tokenizer_file": str(get_tokenizer_file(directory))}
    tones_options = {"script": any_voice_script.__file__, "batch_size": 16, "text_bos_token": 1}
    faulty_options = {"script": faulty_script.__file__, "batch_size": 4, "asr_delay_in_tokens": 0}
    module_configs = [
        modules.build_readout_config(directory, batch_size=16),
        format_module_config("tones", "Py", tokenizer_options | tones_options),
        format_module_config("faulty", "PyBatchedAsr", tokenizer_options | faulty_options),
    ]
    env = {"TMPDIR": str(directory / "spool")}
    with Worker(directory, CONFIG_HEADER + "".join(module_configs), env=env) as server:
        yield server
    assert server.output.count("Traceback") == server.output.count("RuntimeError: injected failure"), (
        server.output
    )


def count_used_slots(server):
    return sum(module["used_slots"] for module in server.http.get("/health").json()["modules"].values())
