"""Extracts and runs the code examples in docs/."""

import os
import re
import subprocess
from pathlib import Path

from testing.worker import API_KEY

DOCS_DIRECTORY = Path(__file__).parents[2] / "docs"


def extract_snippet(worker, page, heading):
    """Return the first code block under `heading`, with the address of `worker` substituted."""
    code = re.search(rf"# {heading}\n.*?```\w+\n(.*?)```", (DOCS_DIRECTORY / page).read_text(), re.DOTALL)[1]
    return code.replace("127.0.0.1:8080", worker.url.removeprefix("http://"))


def run_command(directory, *command):
    environment = os.environ | {"GATEWAY_API_KEY": API_KEY}
    result = subprocess.run(
        command, cwd=directory, env=environment, capture_output=True, text=True, timeout=280
    )
    assert result.returncode == 0, result.stdout + result.stderr
    return result.stdout
