"""The built-in scripts import only the names that docs/scripts.md lists, so users' copies keep working."""

import ast
import importlib
import re
import subprocess
import sys
from pathlib import Path

import pytest

from gateway.engines.kyutai import toolkit
from gateway.engines.scripts.host import BUILTIN_DIRECTORY

PAGE = (Path(__file__).parents[2] / "docs/scripts.md").read_text()
DOCUMENTED_NAMES = {
    (module, name)
    for module, names in re.findall(r"^\| `(gateway[\w.]*)` \|([^|]+)\|", PAGE, re.MULTILINE)
    for name in re.findall(r"`(\w+)`", names)
}


@pytest.mark.parametrize("script_name", ["tts.py", "batched_asr.py", "voice.py"])
def test_builtin_script_imports_only_documented_names(script_name):
    imports = set()
    for node in ast.walk(ast.parse((BUILTIN_DIRECTORY / script_name).read_bytes())):
        if isinstance(node, ast.ImportFrom):
            assert not node.level, "a saved copy cannot use a relative import"
            imports.update((node.module, alias.name) for alias in node.names)
        elif isinstance(node, ast.Import):
            imports.update((alias.name, None) for alias in node.names)
    gateway_imports = {(module, name) for module, name in imports if module.split(".")[0] == "gateway"}
    assert gateway_imports and gateway_imports <= DOCUMENTED_NAMES


def test_documented_names_exist():
    for module, name in DOCUMENTED_NAMES:
        assert hasattr(importlib.import_module(module), name), f"{module}.{name}"


def test_every_toolkit_export_is_described():
    assert {name for module, name in DOCUMENTED_NAMES if module == toolkit.__name__} == set(toolkit.__all__)
    section = PAGE.partition("### Kyutai toolkit")[2].partition("\n## ")[0]
    first_column = " ".join(re.findall(r"^\|([^|]+)\|", section, re.MULTILINE))
    assert set(re.findall(r"`(\w+)", first_column)) == set(toolkit.__all__)


def test_hosts_do_not_import_torch():
    code = "import sys; from gateway.engines.scripts import post, stt, tts; print('torch' in sys.modules)"
    assert subprocess.check_output([sys.executable, "-c", code], text=True).strip() == "False"
