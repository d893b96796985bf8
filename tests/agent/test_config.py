import pytest

from gateway.bundled import CONFIGS_DIRECTORY
from gateway.config.load import read_config

AGENT_TABLE = '[modules.a]\ntype = "Agent"\npath = "/a"\nllm = { url = "http://127.0.0.1:1", model = "m" }\n'
SPEECH_TABLES = (
    '[modules.s]\ntype = "Whisper"\npath = "/s"\nmodel = "m"\n[modules.t]\ntype = "Hibari"\npath = "/t"\n'
)


@pytest.mark.parametrize(
    ("toml", "message"),
    [
        (AGENT_TABLE, "modules.a: an Agent needs a speech-to-text module"),
        (f'{SPEECH_TABLES}{AGENT_TABLE}tts = "s"', "modules.a.tts: no text-to-speech module is named 's'"),
        (
            f'{SPEECH_TABLES}{AGENT_TABLE}turn_model = "a"',
            "turn_model: belongs in the table of the speech-to-text",
        ),
        (SPEECH_TABLES + AGENT_TABLE.replace("http://", ""), "modules.a.llm.url: must be http://"),
        (
            SPEECH_TABLES + AGENT_TABLE.replace(" }", ", parameters.stream = false }"),
            "'stream' is set by the server",
        ),
        (
            f'keys.a = {{ key = "k", modules = ["b"] }}\n{SPEECH_TABLES}',
            "keys.a.modules: no module is named 'b'",
        ),
        (f'keys.unnamed.key = "k"\n{SPEECH_TABLES}', "keys.unnamed"),
    ],
    ids=range(7),
)
def test_invalid_config_names_the_key(tmp_path, toml, message):
    (path := tmp_path / "config.toml").write_text(f"authorized_ids = []\n{toml}")
    assert message in read_config(path)[1].errors[0]


def test_bundled_config_is_valid():
    _, report = read_config(CONFIGS_DIRECTORY / "agent.toml", require_variables=False)
    assert report.errors == report.unknown_keys == []
