import subprocess
import sys

import pytest
from typer.testing import CliRunner

from gateway.bundled import CONFIGS_DIRECTORY
from gateway.cli import app
from gateway.cli.worker import _drop_modules_with_missing_packages
from gateway.config.load import read_config

ROOMS_CONFIG = """\
authorized_ids = ["secret"]

[modules.rooms]
type = "Mimi"
send_path = "/send"
recv_path = "/recv"
audio_tokenizer_file = "hf://kyutai/mimi/model.safetensors"
auth_recv = true
rooms = ["café"]
"""
WHISPER_SECTION = '\n[modules.stt]\ntype = "Whisper"\npath = "/stt"\nmodel = "openai/whisper-base"\n'


@pytest.fixture
def run_validate(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)

    def invoke_cli(text, *flags):
        (tmp_path / "x.toml").write_bytes(text if isinstance(text, bytes) else text.encode())
        result = CliRunner().invoke(app, ["validate", *flags, "x.toml"], catch_exceptions=False)
        return result.exit_code, result.output

    return invoke_cli


@pytest.mark.parametrize("file", sorted(CONFIGS_DIRECTORY.glob("*.toml")), ids=lambda file: file.stem)
def test_bundled_config_is_valid_and_has_no_literal_api_key(file):
    config, report = read_config(file, require_variables=False)
    assert (report.errors, report.unknown_keys) == ([], [])
    assert config.modules
    assert 'authorized_ids = ["$GATEWAY_API_KEY"]' in file.read_text()


@pytest.mark.parametrize(
    "windows_text",
    [
        "\ufeff" + ROOMS_CONFIG,
        ROOMS_CONFIG.replace("\n", "\r\n"),
        "\ufeff" + ROOMS_CONFIG.replace("\n", "\r\n").strip(),
    ],
)
def test_bom_and_crlf_do_not_change_the_config(tmp_path, windows_text):
    (tmp_path / "unix.toml").write_bytes(ROOMS_CONFIG.encode())
    (tmp_path / "windows.toml").write_bytes(windows_text.encode())
    config, report = read_config(tmp_path / "windows.toml")
    assert report.errors == []
    assert config == read_config(tmp_path / "unix.toml")[0]
    assert config.modules["rooms"].rooms == ["café"]


@pytest.mark.parametrize("name", ["mimi", "MIMI", "Mi_mi"])
def test_type_ignores_case_and_underscores(run_validate, name):
    assert run_validate(ROOMS_CONFIG.replace("Mimi", name), "--offline") == (0, "x.toml: ok\n")


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (ROOMS_CONFIG.replace('"/recv"', "/recv"), "x.toml: line 6, column 13: not valid TOML"),
        (ROOMS_CONFIG.encode("cp1252"), "x.toml: line 9 is not UTF-8"),
        (ROOMS_CONFIG.encode("utf-16"), "x.toml: line 1 is not UTF-8"),
        (
            ROOMS_CONFIG.replace("true", '"yes"'),
            "x.toml: modules.rooms.auth_recv: must be a valid boolean; got 'yes'",
        ),
        (
            ROOMS_CONFIG + 'dtype_override = "f8"',
            "modules.rooms.dtype_override: must be 'bf16', 'f16' or 'f32'",
        ),
        (
            ROOMS_CONFIG.replace("Mimi", "Mimo"),
            "modules.rooms.type: unknown type 'Mimo'; allowed: Asr, BatchedAsr",
        ),
        (
            ROOMS_CONFIG.replace("auth_recv", "auth_rcv"),
            "auth_recv: missing, and required (the file has 'auth_rcv')",
        ),
        (ROOMS_CONFIG.replace('"/send"', '"send"'), "modules.rooms.send_path: must start with /"),
        (
            ROOMS_CONFIG + WHISPER_SECTION.replace("/stt", "/send"),
            "modules.stt.path: route /send is also used by modules.rooms",
        ),
        (ROOMS_CONFIG.replace("/send", "/metrics"), "route /metrics is reserved by the server"),
        (ROOMS_CONFIG + 'default_room = "hall"', "default_room 'hall' must be one of rooms"),
        (ROOMS_CONFIG.replace("/model.safetensors", ""), "must be hf://OWNER/REPO/FILE"),
        (ROOMS_CONFIG.replace('"secret"', '""'), "authorized_ids[0]: must not be empty"),
    ],
)
def test_error_names_the_key_and_cause(run_validate, text, message):
    exit_code, output = run_validate(text, "--offline")
    assert exit_code == 1
    assert message in output


def test_all_errors_are_reported_without_the_api_key(run_validate):
    text = (
        ROOMS_CONFIG.replace('["secret"]', '"secret"').replace("true", "1")
        + WHISPER_SECTION
        + "beam_size = 0"
    )
    exit_code, output = run_validate(text, "--offline")
    assert exit_code == 1
    assert [line.split(": ")[2] for line in output.splitlines()] == [
        "authorized_ids",
        "modules.rooms.auth_recv",
        "modules.stt.beam_size",
    ]
    assert "secret" not in output


@pytest.mark.parametrize(
    ("table", "key"),
    [
        ('[keys]\nann = "hunter2"', "keys.ann"),
        ('[keys.ann]\nkey = ["hunter2"]', "keys.ann.key"),
        ('[cluster]\nredis_url = ["hunter2"]', "cluster.redis_url"),
    ],
)
def test_secret_of_the_wrong_type_is_not_quoted(run_validate, table, key):
    exit_code, output = run_validate(ROOMS_CONFIG + table, "--offline")
    assert exit_code == 1
    assert f"x.toml: {key}: must be" in output
    assert "hunter2" not in output


def test_unknown_key_is_a_warning_unless_strict(run_validate):
    text = ROOMS_CONFIG + 'defalt_room = "café"'
    exit_code, output = run_validate(text, "--offline")
    assert exit_code == 0
    assert "Warning: x.toml: modules.rooms.defalt_room: unknown key; did you mean 'default_room'?" in output
    assert run_validate(text, "--offline", "--strict")[0] == 1


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (ROOMS_CONFIG.replace("[modules.", "[module."), "module: unknown table; did you mean 'modules'?"),
        (
            ROOMS_CONFIG + WHISPER_SECTION.replace("[modules.", "[Modules."),
            "Modules: unknown table; did you mean 'modules'?",
        ),
        (ROOMS_CONFIG + WHISPER_SECTION.replace("[modules.stt]", "[[module]]"), "module: unknown table"),
        (ROOMS_CONFIG + WHISPER_SECTION.replace("[modules.", "["), "stt: unknown table"),
        (
            ROOMS_CONFIG + WHISPER_SECTION.replace("[modules.", "[modules.rooms."),
            "modules.rooms.stt: a module must be",
        ),
        (ROOMS_CONFIG + "[limit]\nupload_bytes = 1", "limit: unknown table; did you mean 'limits'?"),
        (ROOMS_CONFIG + '[key.a]\nkey = "secret"', "key: unknown table; did you mean 'keys'?"),
        ("authorized_ids = []", "modules: no module is defined"),
        ("authorized_ids = []\n[modules]", "modules: no module is defined"),
    ],
)
def test_unknown_table_or_missing_modules_is_an_error(run_validate, text, message):
    exit_code, output = run_validate(text, "--offline")
    assert exit_code == 1
    assert f"Error: x.toml: {message}" in output
    assert "secret" not in output


@pytest.mark.parametrize(("hidden_package", "has_piper"), [("piper", True), ("piper_tts", False)])
def test_default_config_depends_on_piper_tts_and_not_its_alias(monkeypatch, hidden_package, has_piper):
    monkeypatch.setitem(sys.modules, hidden_package, None)
    config, _ = read_config(CONFIGS_DIRECTORY / "default.toml", require_variables=False)
    assert ("piper" in _drop_modules_with_missing_packages(config).modules) == has_piper


def test_environment_variables_are_expanded_and_required(run_validate, tmp_path, monkeypatch):
    text = (
        'log_dir = "$LOG_ROOT/logs"\nauthorized_ids = ["$TOKEN", "pa$$word"]'
        + ROOMS_CONFIG.partition("\n")[2]
    )
    assert run_validate(text, "--offline")[0] == 0
    exit_code, output = run_validate(text)
    assert exit_code == 1
    assert "log_dir: the environment variable LOG_ROOT is not set" in output
    monkeypatch.setenv("LOG_ROOT", "/var")
    monkeypatch.setenv("TOKEN", " ")
    assert "authorized_ids[0]: the environment variable TOKEN is empty" in run_validate(text)[1]
    monkeypatch.setenv("TOKEN", "abc\n")
    config, _ = read_config(tmp_path / "x.toml")
    assert (config.log_dir, config.authorized_ids) == ("/var/logs", ["abc", "pa$$word"])


def test_files_are_checked_without_downloading(run_validate):
    assert run_validate(ROOMS_CONFIG + WHISPER_SECTION) == (0, "x.toml: ok\n")
    exit_code, output = run_validate(ROOMS_CONFIG.replace("hf://kyutai/mimi/", "weights/"))
    assert exit_code == 1
    assert "modules.rooms.audio_tokenizer_file: no such file: 'weights/model.safetensors'" in output
    exit_code, output = run_validate(ROOMS_CONFIG.replace("model.safetensors", "absent.safetensors"))
    assert exit_code == 1
    assert "modules.rooms.audio_tokenizer_file: hf://kyutai/mimi/absent.safetensors: " in output


def test_configs_command_lists_and_prints_files():
    runner = CliRunner()
    assert "default" in runner.invoke(app, ["configs"]).output.split()
    assert (
        runner.invoke(app, ["configs", "default"]).output == (CONFIGS_DIRECTORY / "default.toml").read_text()
    )
    assert "\ntorch==" in runner.invoke(app, ["configs", "uv.lock"]).output
    result = runner.invoke(app, ["configs", "nope"])
    assert (result.exit_code, result.stderr.splitlines()[0]) == (1, "Unknown config: nope")


@pytest.mark.parametrize(
    "args", [["--help"], ["validate", "--offline", str(CONFIGS_DIRECTORY / "default.toml")]]
)
def test_help_and_offline_validation_import_no_heavy_library(args):
    command = [sys.executable, "-X", "importtime", "-m", "gateway", *args]
    result = subprocess.run(command, capture_output=True, text=True, check=True)
    imported = {line.rpartition("|")[2].strip() for line in result.stderr.splitlines()}
    assert "typer" in imported
    assert not imported & {"torch", "numpy", "fastapi", "huggingface_hub", "av"}
