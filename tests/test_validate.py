"""`gateway validate` rejects what a worker would."""

import subprocess
import sys

import pytest
from typer.testing import CliRunner

from gateway.cli import app
from testing.worker import GATEWAY_COMMAND


@pytest.fixture
def write_module(tmp_path, monkeypatch):
    def write_config(section):
        (tmp_path / "x.toml").write_text(f'authorized_ids = []\n[modules.a]\npath = "/a"\n{section}')

    monkeypatch.chdir(tmp_path)
    for name in ("a.onnx", "a.onnx.json"):
        (tmp_path / name).write_text("{}")
    return write_config


@pytest.mark.parametrize(
    ("section", "message"),
    [
        ('type = "Whisper"\nmodel = "."\nlanguage = "english"', "x.toml: ok"),
        ('type = "Whisper"\nmodel = "."\nlanguage = "klingon"', "a: language: 'klingon' is not one of af, "),
        ('type = "Parakeet"\nmodel = "."\nlanguage = "ja"', "a: language: 'ja' is not one of bg, "),
        ('type = "Parakeet"\nmodel = "."\nlanguage = "ja"\nlanguages = ["Japanese"]', "x.toml: ok"),
        ('type = "Qwen3Asr"\nmodel = "."\nlanguage = "sw"', "a: language: 'sw' is not one of ar, "),
        ('type = "Piper"\nvoices.a = "a.onnx"', "install it with: pip install piper-tts"),
        ('type = "Hibari"\nvoices_file = "a.onnx.json"', "a.onnx.json: must be a list of objects"),
    ],
    ids=range(7),
)
def test_languages_packages_and_voices_are_checked_without_a_model(
    write_module, monkeypatch, section, message
):
    monkeypatch.setitem(sys.modules, "piper_tts", None)
    write_module(section)
    result = CliRunner().invoke(app, ["validate", "x.toml"], catch_exceptions=False)
    assert message in result.output
    assert result.exit_code == (0 if message.endswith("ok") else 1)


def test_load_reports_what_only_a_running_engine_knows(write_module, tmp_path):
    write_module('type = "Hibari"\nthreads = 1')
    (tmp_path / "y.toml").write_text((tmp_path / "x.toml").read_text() + '\nvoice_aliases.b = "absent"')
    command = [*GATEWAY_COMMAND, "validate", "--load", "x.toml", "y.toml"]
    result = subprocess.run(command, capture_output=True, text=True, timeout=120)
    assert (result.returncode, result.stdout) == (1, "x.toml: ok\n")
    assert result.stderr == "Error: y.toml: modules.a.voice_aliases.b: no voice is named 'absent'\n"
