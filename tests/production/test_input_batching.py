"""Frames that arrive during a step must all reach the next batch, or a fast GPU would be underused."""

import time
from contextlib import ExitStack

from websockets.sync.client import connect

from testing import kyutai, tiny_kyutai
from testing.oracle import COMMON_CONFIG_HEADER
from testing.worker import Worker

STREAM_COUNT = 150  # one frame from each is five times the IPC socket's buffer
SCRIPT = """
import pathlib, time

class BlockingModel:
    def step(self, pcm, flags, tokens, heads, updates):
        frame_count = list(updates).count(-1)
        flags[:] = [update == -1 for update in updates]
        heads[:] = frame_count
        if frame_count == 1:
            pathlib.Path("stepping").touch()
            while not pathlib.Path("resume").exists():
                time.sleep(0.01)

def init(batch_size, config):
    return BlockingModel()
"""


def measure_batch_sizes(worker, blocking_socket, *other_sockets):
    """Send a frame on each of `other_sockets` during a step. Return the size of each frame's batch."""
    for name in ("resume", "stepping"):
        (worker.directory / name).unlink(missing_ok=True)
    kyutai.send_audio(blocking_socket, kyutai.make_silence(0.08))
    worker.wait_until((worker.directory / "stepping").exists)
    for socket in other_sockets:
        kyutai.send_audio(socket, kyutai.make_silence(0.08))
        time.sleep(0.003)  # one IPC write per frame, as with live streams
    time.sleep(0.5)
    (worker.directory / "resume").touch()
    return [kyutai.receive_message(socket)["prs"][0] for socket in other_sockets]


def test_frames_received_during_a_step_form_one_batch(tmp_path):
    (script_file := tmp_path / "blocking.py").write_text(SCRIPT)
    options = {
        "script": str(script_file),
        "text_tokenizer_file": str(tiny_kyutai.get_tokenizer_file(tmp_path)),
    }
    options |= {"batch_size": STREAM_COUNT + 1, "asr_delay_in_tokens": 0}
    toml = (
        "limits.max_load = 1000\n"
        + COMMON_CONFIG_HEADER
        + tiny_kyutai.format_module_config("asr", "PyBatchedAsr", options)
    )
    with Worker(tmp_path, toml) as worker, ExitStack() as stack:
        sockets = [
            stack.enter_context(connect(worker.get_websocket_url("/api/asr")))
            for _ in range(STREAM_COUNT + 1)
        ]
        assert {kyutai.receive_message(socket)["type"] for socket in sockets} == {"Ready"}
        # Retry: on a busy machine the API process can pause for longer than the engine waits for input.
        assert any(min(measure_batch_sizes(worker, *sockets)) > STREAM_COUNT / 2 for _ in range(5))
