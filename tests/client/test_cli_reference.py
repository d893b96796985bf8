"""The help output, and the reference page that is generated from it."""

import shlex
import subprocess
import sys
import tomllib
from pathlib import Path

import pytest
from typer.testing import CliRunner

from gateway.cli import app

REFERENCE_PATH = Path(__file__).parents[2] / "docs" / "cli.md"
GENERATOR_ARGUMENTS = '-m typer gateway.cli utils docs --name gateway --title "CLI reference" --output'


def test_reference_page_is_current(tmp_path):
    output_path = tmp_path / "cli.md"
    subprocess.run([sys.executable, *shlex.split(GENERATOR_ARGUMENTS), output_path], check=True)
    hint = f"regenerate it: python {GENERATOR_ARGUMENTS} docs/cli.md"
    assert REFERENCE_PATH.read_text() == output_path.read_text(), hint


@pytest.mark.parametrize("arguments", [["--help"], ["configs", "tts.py"]])
def test_command_imports_no_heavy_library(arguments):
    command = [sys.executable, "-X", "importtime", "-m", "gateway", *arguments]
    process = subprocess.run(command, capture_output=True, text=True, check=True)
    imported = {line.rpartition("|")[2].strip() for line in process.stderr.splitlines()}
    assert "typer" in imported
    assert not imported & {"asyncio", "av", "fastapi", "httpx", "numpy", "torch"}


def test_version_is_that_of_the_project():
    project = tomllib.loads((REFERENCE_PATH.parents[1] / "pyproject.toml").read_text())["project"]
    result = CliRunner().invoke(app, ["--version"])
    assert (result.exit_code, result.stdout) == (0, f"gateway {project['version']}\n")
