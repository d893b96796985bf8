"""RLIMIT_FSIZE causes short writes, as a full file system does."""

import resource
import subprocess
import sys
from contextlib import contextmanager

import pytest

from gateway.config.worker import MIB, LimitsConfig
from gateway.errors import OverloadedError
from gateway.services.uploads import UploadSpool
from testing.kyutai import ASR_PATH, encode_audio, make_silence


@contextmanager
def limit_file_size(max_bytes, pid=0):
    original = resource.prlimit(pid, resource.RLIMIT_FSIZE)
    resource.prlimit(pid, resource.RLIMIT_FSIZE, (max_bytes, original[1]))
    try:
        yield
    finally:
        resource.prlimit(pid, resource.RLIMIT_FSIZE, original)


@pytest.mark.parametrize("missing_bytes", [1, 20_000])
@pytest.mark.parametrize("chunk_sizes", [[2 * MIB], [2 * MIB, 65_536]], ids=["rollover", "last chunk"])
def test_short_write_to_the_spool_is_503(chunk_sizes, missing_bytes):
    spool = UploadSpool(LimitsConfig())
    with (
        pytest.raises(OverloadedError, match="cannot be stored") as raised,
        limit_file_size(sum(chunk_sizes) - missing_bytes),
        spool.create_upload() as upload,
    ):
        for size in chunk_sizes:
            upload.write(bytes(size))
    assert (raised.value.status, spool.used_bytes) == (503, 0)


def test_worker_answers_a_short_write_with_503_and_recovers(worker):
    # The limit also applies to the worker's log, so the upload is larger than the log.
    data = encode_audio(make_silence(1)) + bytes(2 * MIB + len(worker.output.encode()))
    with limit_file_size(len(data) - 20_000, worker.process.pid):
        responses = [
            worker.http.post("/v1/audio/transcriptions", files={"file": data}),
            worker.http.post(ASR_PATH, content=data),
        ]
    for response in responses:
        assert (response.status_code, "cannot be stored: File too large" in response.text) == (503, True)
    assert worker.http.post(ASR_PATH, content=encode_audio(make_silence(1))).json() == []


def test_short_write_to_unbuffered_stdout_fails(tmp_path):
    program = (
        "import resource; from gateway.cli.console_output import write_stdout;"
        "resource.setrlimit(resource.RLIMIT_FSIZE, (10, 10)); write_stdout(bytes(20))"
    )
    with (tmp_path / "output").open("wb") as output:
        result = subprocess.run([sys.executable, "-uc", program], stdout=output, stderr=subprocess.PIPE)
    assert (result.returncode, b"File too large" in result.stderr) == (1, True)
