"""Module types from `gateway.engines` entry points, including the package in docs/extending.md."""

import dataclasses
import itertools
import json
import os
import re
import subprocess
import sys
import tomllib
import zipfile
from pathlib import Path

import jsonschema_rs
import numpy as np
import pytest
from typer.testing import CliRunner
from websockets.sync.client import connect

from gateway.audio.ogg import OggOpusWriter
from gateway.cli import app
from gateway.config import registry
from gateway.config.load import read_config
from gateway.config.schema import build_config_schema
from gateway.engines import base
from gateway.streams import Capabilities, TranscriptSegment, Word
from testing import kyutai
from testing.worker import Worker

GUIDE = (Path(__file__).parents[1] / "docs" / "extending.md").read_text(encoding="utf-8")
# A paragraph that starts with a file name introduces the content of that file.
EXAMPLE_FILES = dict(re.findall(r"(?ms)^\n`([\w/]+\.(?:toml|py))` .*?^```\w+\n(.*?)^```", GUIDE))
MORSE_CONFIG = EXAMPLE_FILES["morse.toml"]
DOT_SECONDS = tomllib.loads(MORSE_CONFIG)["modules"]["morse"]["dot_s"]

PROBE_PLUGIN = """
from typing import Annotated
from gateway.config.base import FILE, SECRET, ConfigSection, OfflineSttModuleConfig, PathModuleConfig
from gateway.config.registry import ModuleType

class Account(ConfigSection):
    token: Annotated[str, SECRET]

class WorkerConfig(OfflineSttModuleConfig):  # the name of one of the server's own classes
    word_file: Annotated[str, FILE]
    account: Account | None = None

STT = ModuleType(name="ProbeStt", task="stt", config=WorkerConfig, engine="probe_engines:SttEngine")
ECHO = ModuleType(name="Echo", task="duplex", config=PathModuleConfig, engine="probe_engines:EchoEngine")
"""
PROBE_ENGINES = """
import os
from pathlib import Path
from gateway.engines.base import FrameEngine, OfflineSttEngine
from gateway.streams import Capabilities, TranscriptSegment, Word

Path(f"imported-by-{os.getpid()}").touch()

class SttEngine(OfflineSttEngine):
    capabilities = Capabilities(sample_rate=16_000, segments=True)

    def __init__(self, config, context):
        self._text = Path(config.word_file).read_text()

    def transcribe(self, utterances):
        words = [Word(self._text, 0, utterance.speech_end) for utterance in utterances]
        return [[TranscriptSegment(word.text, word.start, word.end, [word])] for word in words]

class EchoEngine(FrameEngine):
    def __init__(self, config, context):
        pass

    def open_stream(self, stream, slot):
        return stream

    def prepare_step(self, stream):
        return bool(stream.inbox)

    def step(self, streams):
        for stream in streams:
            stream.send_nowait(stream.recv_nowait())
"""
PROBE_SECTIONS = """
[modules.probe]
type = "probe_stt"
path = "/api/asr-streaming"
word_file = "word.txt"

[modules.echo]
type = "Echo"
path = "/api/chat"
"""


def write_distribution(directory, name, entry_points, **sources):
    """Write the files that an installer would. `sources` has the text of each module, by name."""
    metadata_directory = directory / f"{name}-2.0.dist-info"
    metadata_directory.mkdir()
    (metadata_directory / "METADATA").write_text(f"Metadata-Version: 2.1\nName: {name}\nVersion: 2.0\n")
    (metadata_directory / "entry_points.txt").write_text("\n".join(["[gateway.engines]", *entry_points]))
    for module_name, source in sources.items():
        (directory / f"{module_name}.py").write_text(source)


def decode_morse(pcm):
    """Return the dots and dashes in `pcm`, with a space between letters and a slash between words."""
    dot_samples = round(DOT_SECONDS * kyutai.SAMPLE_RATE)
    pcm = pcm[np.argmax(np.abs(pcm) > 0.1) :]
    is_on = pcm[: len(pcm) // dot_samples * dot_samples].reshape(-1, dot_samples).std(1) > 0.2
    runs = [(bool(state), len(list(units))) for state, units in itertools.groupby(is_on)]
    symbols = {(True, 1): ".", (True, 3): "-", (False, 1): "", (False, 3): " ", (False, 7): "/"}
    return "".join(symbols[run] for run in runs[:-1])


@pytest.fixture(scope="module")
def site_directory(tmp_path_factory):
    """Holds the wheel that is built from the guide, the probe plugin, and a plugin that fails to import."""
    project_directory, directory = tmp_path_factory.mktemp("project"), tmp_path_factory.mktemp("site")
    for name, text in EXAMPLE_FILES.items():
        (project_directory / name).parent.mkdir(exist_ok=True)
        (project_directory / name).write_text(text)
    backend = tomllib.loads(EXAMPLE_FILES["pyproject.toml"])["build-system"]["build-backend"]
    command = [sys.executable, "-c", f"import {backend} as backend; backend.build_wheel('dist')"]
    subprocess.run(command, cwd=project_directory, check=True)
    (wheel_path,) = project_directory.glob("dist/*-none-any.whl")
    with zipfile.ZipFile(wheel_path) as wheel:  # a pure Python wheel is installed by unpacking it
        wheel.extractall(directory)
    entry_points = ["ProbeStt = probe_plugin:STT", "echo = probe_plugin:ECHO"]
    write_distribution(
        directory, "probe", entry_points, probe_plugin=PROBE_PLUGIN, probe_engines=PROBE_ENGINES
    )
    write_distribution(directory, "unused", ["Unused = unused_plugin:TYPE"], unused_plugin="import absent")
    return directory


@pytest.fixture(scope="module")
def plugin_worker(tmp_path_factory, site_directory):
    directory = tmp_path_factory.mktemp("plugins")
    (directory / "word.txt").write_text("probed")
    python_path = os.pathsep.join(filter(None, [str(site_directory), os.environ.get("PYTHONPATH")]))
    with Worker(directory, MORSE_CONFIG + PROBE_SECTIONS, env={"PYTHONPATH": python_path}) as worker:
        yield worker
    assert "Traceback" not in worker.output and "unused" not in worker.output, worker.output


@pytest.fixture
def plugin_directory(site_directory, tmp_path, monkeypatch):
    """The working directory. Plugins in it, and those of `site_directory`, are visible to this process."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.syspath_prepend(site_directory)
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setenv("GATEWAY_API_KEY", "key")
    registry._get_entry_points.cache_clear()
    yield tmp_path
    registry._get_entry_points.cache_clear()
    sys.modules.pop("faulty_plugin", None)


def get_config_errors(text):
    Path("x.toml").write_text(text)
    return read_config(Path("x.toml"))[1].errors


def get_schema_type_names(schema):
    return [rule["title"] for rule in schema["properties"]["modules"]["additionalProperties"]["allOf"]]


def test_health_lists_plugin_modules(plugin_worker):
    modules = plugin_worker.http.get("/health").json()["modules"].values()
    assert [(module["type"], module["task"], module["state"]) for module in modules] == [
        ("Morse", "tts", "ready"),
        ("ProbeStt", "stt", "ready"),
        ("Echo", "duplex", "ready"),
    ]


def test_documented_plugin_serves_the_kyutai_websocket(plugin_worker):
    messages = kyutai.stream_text(plugin_worker, "SOS, Zoe!")
    assert decode_morse(kyutai.extract_audio(messages)) == "... --- .../--.. --- ."
    words = [(word["text"], word["start_s"]) for word in kyutai.filter_by_type(messages, "Text")]
    assert words == [("SOS,", 0), ("Zoe!", pytest.approx(34 * DOT_SECONDS))]


def test_documented_plugin_serves_the_documented_v1_request(plugin_worker):
    body = json.loads(re.search(r"--json '(.*?)'", GUIDE)[1])
    response = plugin_worker.http.post("/v1/audio/speech", json=body)
    assert decode_morse(kyutai.decode_audio(response.content)) == "... --- ..."


def test_stt_plugin_serves_the_kyutai_websocket_and_v1(plugin_worker, speech):
    assert kyutai.extract_text(kyutai.stream_audio(plugin_worker, speech)) == "probed"
    response = plugin_worker.http.post(
        "/v1/audio/transcriptions", files={"file": kyutai.encode_audio(speech)}
    )
    assert response.json()["text"] == "probed"


def test_duplex_plugin_serves_the_kyutai_websocket(plugin_worker):
    writer, times = OggOpusWriter(), np.arange(10 * kyutai.FRAME_SAMPLES) / kyutai.SAMPLE_RATE
    frames = (0.3 * np.sin(2 * np.pi * 440 * times)).astype("f").reshape(10, -1)
    with connect(plugin_worker.get_websocket_url("/api/chat")) as socket:
        socket.recv(10)  # the handshake
        socket.send(b"\x01" + writer.headers + b"".join(map(writer.encode, frames)))
        ogg = b""
        while ogg.count(b"OggS") < 12:
            ogg += socket.recv(10)[1:]
    spectrum = np.abs(np.fft.rfft(kyutai.decode_audio(ogg), kyutai.SAMPLE_RATE))
    assert spectrum.argmax() == pytest.approx(440, abs=3)


def test_only_engine_processes_import_the_engine(plugin_worker):
    expected = {f"imported-by-{plugin_worker.get_engine_process(name).pid}" for name in ("probe", "echo")}
    assert {path.name for path in plugin_worker.directory.glob("imported-by-*")} == expected


def test_validate_checks_the_keys_and_files_of_a_plugin(plugin_directory):
    Path("x.toml").write_text(MORSE_CONFIG + PROBE_SECTIONS)
    result = CliRunner().invoke(app, ["validate", "--strict", "x.toml"])
    assert result.exit_code == 1
    assert "modules.probe.word_file: no such file: 'word.txt'" in result.output
    Path("word.txt").touch()
    assert CliRunner().invoke(app, ["validate", "--strict", "x.toml"]).output == "x.toml: ok\n"
    assert get_config_errors(MORSE_CONFIG.replace(str(DOT_SECONDS), "0")) == [
        "x.toml: modules.morse.dot_s: must be greater than 0; got 0"
    ]
    assert not {"gateway_morse.engine", "probe_engines"} & sys.modules.keys()


def test_secret_of_a_plugin_is_not_quoted(plugin_directory):
    sections = PROBE_SECTIONS.replace("word_file", "account.token = 123456\nword_file")
    assert get_config_errors(MORSE_CONFIG + sections) == [
        "x.toml: modules.probe.account.token: must be a valid string"
    ]


def test_unknown_type_error_lists_plugins(plugin_directory):
    (error,) = get_config_errors(MORSE_CONFIG.replace('"Morse"', '"Morze"'))
    assert error.endswith("Remote, Morse, ProbeStt, Unused, echo")


def test_schema_includes_plugins_and_omits_a_broken_one(plugin_directory, caplog):
    schema = build_config_schema()
    assert get_schema_type_names(schema)[-4:] == ["Remote", "Morse", "ProbeStt", "Echo"]
    assert "distribution unused 2.0: ModuleNotFoundError: No module named 'absent'" in caplog.text
    validator = jsonschema_rs.validator_for(schema)
    validator.validate(tomllib.loads(MORSE_CONFIG + PROBE_SECTIONS))
    assert not validator.is_valid(tomllib.loads(MORSE_CONFIG.replace("dot_s", "dash_s")))
    assert not {"gateway_morse.engine", "probe_engines"} & sys.modules.keys()


@pytest.mark.parametrize(
    ("source", "cause"),
    [
        ("import absent", "ModuleNotFoundError: No module named 'absent'"),
        ("raise SystemExit('needs\\na GPU')", "SystemExit: needs a GPU"),
        ("del TYPE", "has no attribute 'TYPE'"),
        ("TYPE = MorseConfig", "its value must be a gateway.config.registry.ModuleType; got <class"),
        ("TYPE = replace(TYPE, name='Whisper')", "match the entry point's name; got 'Whisper'"),
        ("TYPE = replace(TYPE, task='codec')", "task must be one of stt, tts, duplex; got 'codec'"),
        ("TYPE = replace(TYPE, config=dict)", "config must be a subclass of TtsModuleConfig"),
        ("TYPE = replace(TYPE, engine=dict)", "engine must be a string 'package.module:Class'"),
        ("class Config(MorseConfig): key: type(sys)\nTYPE = replace(TYPE, config=Config)", "Pydantic"),
    ],
    ids=["import", "exit", "attribute", "value", "name", "task", "config", "engine", "field"],
)
def test_invalid_plugin_fails_only_configs_that_use_it(plugin_directory, source, cause):
    prelude = "import sys\nfrom dataclasses import replace\nfrom gateway_morse import MORSE, MorseConfig\n"
    source = f"{prelude}TYPE = replace(MORSE, name='Faulty')\n{source}"
    write_distribution(plugin_directory, "acme", ["Faulty = faulty_plugin:TYPE"], faulty_plugin=source)
    assert get_config_errors(MORSE_CONFIG) == []
    assert "faulty_plugin" not in sys.modules
    (error,) = get_config_errors(MORSE_CONFIG.replace('"Morse"', '"Faulty"'))
    assert error.startswith(
        "x.toml: modules.morse.type: cannot load the entry point 'Faulty = faulty_plugin:TYPE' "
        "of the distribution acme 2.0: "
    )
    assert cause in error


@pytest.mark.parametrize(
    ("name", "other_provider"), [("Py_Post", "built-in type PyPost"), ("MORSE", "gateway-morse 1.0")]
)
def test_name_collision_fails_only_configs_that_use_the_name(plugin_directory, name, other_provider):
    write_distribution(plugin_directory, "acme", [f"{name} = faulty_plugin:TYPE"])
    assert get_config_errors("authorized_ids = []" + PROBE_SECTIONS) == []
    (error,) = get_config_errors(MORSE_CONFIG.replace('"Morse"', f'"{name}"'))
    assert "is ambiguous" in error and "distribution acme 2.0" in error and other_provider in error


@pytest.mark.parametrize(
    "data_class", [base.EngineContext, base.Utterance, TranscriptSegment, Word, Capabilities]
)
def test_guide_lists_every_field(data_class):
    table = re.search(rf"(?s)\| `{data_class.__name__}` field \|(.*?)\n\n", GUIDE)[1]
    documented = re.findall(r"`(\w+)`", "".join(re.findall(r"(?m)^\| (.*?) \|", table)))
    expected = {field.name for field in dataclasses.fields(data_class)}
    assert set(documented) == expected
