"""The configs of the Qwen3-ASR, VoxCPM2 and Remote engines."""

import os
import subprocess

import pytest

from gateway.bundled import CONFIGS_DIRECTORY
from gateway.config.load import read_config
from gateway.config.registry import get_module_type
from testing.tiny_kyutai import format_module_config
from testing.worker import API_KEY, CONFIG_HEADER, GATEWAY_COMMAND


@pytest.mark.parametrize(
    ("name", "task"),
    [("qwen3-asr", "stt"), ("remote-stt", "stt")]
    + [(name, "tts") for name in ("voxcpm", "maya3", "s2-pro", "fish-speech")],
)
def test_bundled_configs_are_valid(name, task):
    config, report = read_config(CONFIGS_DIRECTORY / f"{name}.toml", require_variables=False)
    assert report.errors == report.unknown_keys == []
    assert [get_module_type(table).task for table in config.modules.values()] == [task]


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ({"task": None}, "task: missing"),
        ({"url": "localhost:8000"}, "url: must be http://HOST:PORT"),
        ({"url": "http://localhost:80a"}, "url: must be http://HOST:PORT"),
        ({"dialect": "fish", "task": "stt"}, "only speaks"),
        ({"dialect": "fish", "voices": {"a": "a.wav"}}, "needs one for the voice 'a'"),
        ({"voices": {"a": "a.wav"}}, "set cloning = true"),
        ({"transcripts": {"a": "Hello."}}, "'a' is not in voices"),
    ],
)
def test_an_invalid_remote_config_names_the_key(tmp_path, keys, message):
    table = {"task": "tts", "url": "http://127.0.0.1:8000"} | keys
    (tmp_path / "config.toml").write_text(CONFIG_HEADER + format_module_config("remote", "Remote", table))
    (error,) = read_config(tmp_path / "config.toml", require_variables=False)[1].errors
    assert message in error


def test_a_missing_extra_gives_the_install_command(tmp_path):
    (tmp_path / "sitecustomize.py").write_text("import sys; sys.modules['voxcpm'] = None")
    (tmp_path / "config.toml").write_text(
        CONFIG_HEADER + format_module_config("vox", "VoxCpm", {"model": str(tmp_path)})
    )
    result = subprocess.run(
        [*GATEWAY_COMMAND, "worker", "--addr", "127.0.0.1", "--port", "0", "--config", "config.toml"],
        cwd=tmp_path,
        env=os.environ | {"PYTHONPATH": str(tmp_path), "GATEWAY_API_KEY": API_KEY},
        capture_output=True,
        text=True,
        timeout=200,
    )
    assert result.returncode == 1
    assert "install it with: pip install --no-deps voxcpm==2.0.3" in result.stderr
    assert "Traceback" not in result.stderr
