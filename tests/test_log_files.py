"""Logging to a `log_dir` that cannot be written."""

import subprocess
import sys

SCRIPT = """
import logging, resource, shutil, time
from gateway.utils.log_config import LogSettings, set_up_logging

set_up_logging(LogSettings(is_silent=True, directory="logs"))
log, limits = logging.getLogger("gateway"), resource.getrlimit(resource.RLIMIT_FSIZE)
resource.setrlimit(resource.RLIMIT_FSIZE, (0, limits[1]))
for _ in range(3):
    log.info("dropped")
resource.setrlimit(resource.RLIMIT_FSIZE, limits)
log.info("written")
shutil.move("logs", "moved")
for _ in range(3):  # the next day's file cannot be created
    log.handle(logging.makeLogRecord({"levelno": logging.INFO, "created": time.time() + 86400}))
"""


def test_each_outage_gives_one_warning_and_logging_resumes(tmp_path):
    result = subprocess.run([sys.executable, "-c", SCRIPT], cwd=tmp_path, capture_output=True, text=True)
    first, second = result.stderr.splitlines()
    assert f"WARNING log_dir: cannot write to {tmp_path / 'logs'}: File too large" in first
    assert "No such file or directory" in second
    lines = [line for path in (tmp_path / "moved").iterdir() for line in path.read_text().splitlines()]
    assert (result.returncode, [line.split()[-1] for line in lines]) == (0, ["written"])
