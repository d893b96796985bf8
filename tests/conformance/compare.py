"""Runs a scenario against the gateway and against moshi-server or its recorded responses."""

import json
import os
from contextlib import contextmanager, nullcontext
from pathlib import Path

import msgpack
import pytest

from testing.oracle import MOSHI_SERVER_BINARY, MoshiServer
from testing.worker import Worker

RECORDINGS_DIRECTORY = Path(__file__).parent / "recorded"
_TAGS_BY_WIRE_TYPE = {
    "int": [*range(0x80), *range(0xCC, 0xD4), *range(0xE0, 0x100)],
    "array": [*range(0x90, 0xA0), 0xDC, 0xDD],
    "str": [*range(0xA0, 0xC0), 0xD9, 0xDA, 0xDB],
    "bin": [0xC4, 0xC5, 0xC6],
    "f32": [0xCA],
    "f64": [0xCB],
}
_WIRE_TYPE_BY_TAG = {tag: wire_type for wire_type, tags in _TAGS_BY_WIRE_TYPE.items() for tag in tags}


class ServerPair:
    def __init__(self, gateway, moshi_server):
        self.gateway, self.moshi_server = gateway, moshi_server

    def collect_results(self, name, scenario):
        """Return `scenario(server)` for the gateway and for moshi-server, each round-tripped through JSON.

        `name` is the stem of the file in recorded/.
        """
        recording_path = RECORDINGS_DIRECTORY / f"{name}.json"
        if self.moshi_server is None:
            expected_json = recording_path.read_text()
        else:
            expected_json = json.dumps(scenario(self.moshi_server), separators=(",", ":"), ensure_ascii=False)
            if os.environ.get("RECORD"):
                recording_path.write_text(expected_json + "\n")
        return json.loads(json.dumps(scenario(self.gateway))), json.loads(expected_json)


@contextmanager
def start_servers(directory, toml, *, oracle_env):
    """Start both servers on `toml`, which must begin with COMMON_CONFIG_HEADER and use absolute paths."""
    oracle = MoshiServer(directory / "oracle", toml, env=oracle_env) if MOSHI_SERVER_BINARY else nullcontext()
    with Worker(directory, toml) as gateway, oracle as moshi_server:
        yield ServerPair(gateway, moshi_server)
    assert "Traceback" not in gateway.output, gateway.output


def describe_wire_types(data):
    """Return a MessagePack map's keys in order, with their wire types: `type:str prs:[f32] step_idx:int`."""
    reader = msgpack.Unpacker()
    reader.feed(data)
    fields = []
    for _ in range(reader.read_map_header()):
        key, wire_type = reader.unpack(), _WIRE_TYPE_BY_TAG[data[reader.tell()]]
        if wire_type == "array":
            item_types = set()
            for _ in range(reader.read_array_header()):
                item_types.add(_WIRE_TYPE_BY_TAG[data[reader.tell()]])
                reader.skip()
            wire_type = f"[{'|'.join(sorted(item_types))}]"
        else:
            reader.skip()
        fields.append(f"{key}:{wire_type}")
    return " ".join(fields)


def approx_nested(expected, tolerance):
    """Apply `pytest.approx` with the absolute `tolerance` to each float in nested lists and dicts."""
    match expected:
        case dict():
            return {key: approx_nested(value, tolerance) for key, value in expected.items()}
        case list():
            return [approx_nested(value, tolerance) for value in expected]
        case float():
            return pytest.approx(expected, abs=tolerance, rel=0)
    return expected
