"""`gateway configs`"""

import json
from typing import TYPE_CHECKING, Annotated

import typer

from gateway.bundled import CONFIGS_DIRECTORY, LOCK_FILE

if TYPE_CHECKING:
    from importlib.resources.abc import Traversable

_SCRIPT_NAMES = ("tts.py", "batched_asr.py", "voice.py")


def _list_bundled_files() -> dict[str, Traversable]:
    from importlib.resources import files

    scripts = files("gateway.engines.scripts.builtin")  # as resources, because importing a script loads torch
    return {
        **{path.stem: path for path in sorted(CONFIGS_DIRECTORY.glob("*.toml"))},
        **{name: scripts / name for name in _SCRIPT_NAMES},
        "uv.lock": LOCK_FILE,
    }


def print_bundled_file(
    name: Annotated[
        str | None, typer.Argument(help="File to print. If omitted, the names are listed.")
    ] = None,
) -> None:
    """Print a bundled config or script.

    `uv.lock` prints the pinned dependencies, and `schema` the JSON Schema of the config file.
    """
    files = _list_bundled_files()
    known_names = [*files, "schema"]
    if name is None:
        typer.echo("\n".join(known_names))
    elif name == "schema":
        from gateway.config.schema import build_config_schema

        typer.echo(json.dumps(build_config_schema(), indent=2))
    elif file := files.get(name.removesuffix(".toml")):
        typer.echo(file.read_bytes(), nl=False)
    else:
        typer.echo(f"Unknown config: {name}\nKnown: {', '.join(known_names)}", err=True)
        raise typer.Exit(1)
