"""docs/configuration.md matches the JSON Schema, and the schema accepts what the server accepts."""

import json
import re
import subprocess
import tomllib
from collections import defaultdict
from pathlib import Path

import jsonschema_rs
import pytest
from typer.testing import CliRunner

from gateway.bundled import CONFIGS_DIRECTORY
from gateway.cli import app
from gateway.config.schema import build_config_schema
from testing.worker import GATEWAY_COMMAND

REFERENCE = (Path(__file__).parents[1] / "docs" / "configuration.md").read_text(encoding="utf-8")
SCHEMA = build_config_schema()
TYPE_SCHEMAS = {
    rule["title"]: rule["then"] for rule in SCHEMA["properties"]["modules"]["additionalProperties"]["allOf"]
}


def get_definition_names(node):
    """Return the names of the definitions that `node` references."""
    return [choice["$ref"].rpartition("/")[2] for choice in node.get("oneOf", [node]) if "$ref" in choice]


def get_definition(name):
    return SCHEMA if name == "root" else SCHEMA["$defs"][name]


def resolve_heading(path):
    """Return the definition names for a heading such as `model.transformer`, at the root or in a module."""
    first_part, *other_parts = path.split(".")
    parent_names = ["root", *(get_definition_names(node)[0] for node in TYPE_SCHEMAS.values())]
    nodes = (get_definition(name)["properties"].get(first_part, {}) for name in parent_names)
    node = next(node for node in nodes if get_definition_names(node) or node.get("additionalProperties"))
    for part in other_parts:
        node = (
            node["additionalProperties"]
            if part == "NAME"
            else get_definition(*get_definition_names(node))["properties"][part]
        )
    return get_definition_names(node)


def parse_reference():
    """Return {definition: {key: (default, description)}}. A later row for the same key overrides."""
    rows, section_names = defaultdict(dict), []
    for line in REFERENCE.splitlines():
        if line.startswith("## Top level"):
            section_names = ["root"]
        elif path := re.fullmatch(r"#+ `(.+)`", line):
            section_names = resolve_heading(path[1])
        elif line.startswith("Types: "):
            names = set(re.findall(r"[A-Z]\w+", line.removeprefix("Types: ")))
            names = TYPE_SCHEMAS.keys() - names if line.startswith("Types: all") else names
            section_names = [get_definition_names(TYPE_SCHEMAS[name])[0] for name in names]
        elif section_names and line.startswith("| `"):
            keys, default, description = (cell.strip() for cell in line.strip("|").split("|"))
            for key in re.findall(r"`(\w+)`", keys):
                # "For `Lut` only" narrows a row to one variant of a tagged table.
                variant = re.fullmatch(r"For `(\w+)` only", description)
                for name in section_names:
                    if not variant or get_definition(name)["properties"]["type"]["const"] == variant[1]:
                        rows[name][key] = default, description
    return rows


@pytest.mark.parametrize("name", ["root", *SCHEMA["$defs"]])
def test_reference_lists_every_key_with_its_default_and_enum_values(name):
    rows, keys = parse_reference()[name], get_definition(name)["properties"]
    assert sorted(rows) == sorted(keys)
    for key, (default, description) in rows.items():
        assert (default == "required") == (key in get_definition(name).get("required", [])), key
        literal = re.fullmatch(r'`(".*"|[\d.]+|true|false)`', default)
        assert (json.loads(literal[1]) if literal else None) == keys[key].get("default"), key
        assert all(f"`{choice}`" in description for choice in keys[key].get("enum", [])), key


@pytest.fixture(scope="module")
def validator():
    return jsonschema_rs.validator_for(
        json.loads(subprocess.check_output([*GATEWAY_COMMAND, "configs", "schema"]))
    )


def test_schema_accepts_bundled_configs_and_documented_example(validator):
    texts = [file.read_text(encoding="utf-8") for file in CONFIGS_DIRECTORY.glob("*.toml")]
    assert texts
    for text in texts + re.findall(r"```toml\n(.*?)```", REFERENCE, re.S):
        validator.validate(tomllib.loads(text))


@pytest.mark.parametrize(
    ("overrides", "is_valid"),
    [
        ({}, True),
        ({"type": "py_batched_ASR"}, True),
        ({"py": {"anything": [1]}}, True),
        ({"type": "PyBatched"}, False),
        ({"type": "Py"}, False),
        ({"batchsize": 2}, False),
        ({"batch_size": 0}, False),
        ({"batch_size": "2"}, False),
    ],
)
def test_schema_validates_a_module_against_its_type(validator, overrides, is_valid):
    module = {"type": "PyBatchedAsr", "path": "/asr", "batch_size": 2}
    module |= {"text_tokenizer_file": "tokenizer.model", "asr_delay_in_tokens": 6} | overrides
    assert validator.is_valid({"authorized_ids": [], "modules": {"asr": module}}) == is_valid


@pytest.mark.parametrize("script", ["tts.py", "batched_asr.py", "voice.py"])
def test_configs_command_prints_built_in_script(script):
    assert script in CliRunner().invoke(app, ["configs"]).stdout.split()
    assert "def init(" in CliRunner().invoke(app, ["configs", script]).stdout
