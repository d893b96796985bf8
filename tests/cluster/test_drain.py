"""What a restart does to an upload that outlasts `drain_s`."""

import signal
from concurrent.futures import ThreadPoolExecutor

from testing.kyutai import encode_audio
from testing.worker import WHISPER_CONFIG, Worker


def test_an_upload_that_outlasts_the_drain_gets_a_retryable_error(tmp_path, speech):
    with Worker(tmp_path, f"limits.drain_s = 0\n{WHISPER_CONFIG}") as worker, ThreadPoolExecutor(1) as pool:
        worker.get_engine_process("whisper").suspend()
        future = pool.submit(
            worker.http.post, "/v1/audio/transcriptions", files={"file": encode_audio(speech)}
        )
        worker.wait_until(lambda: worker.get_module_health("whisper")["used_slots"])
        worker.process.send_signal(signal.SIGTERM)
        response = future.result()
    assert (response.status_code, response.headers["retry-after"]) == (503, "5")
