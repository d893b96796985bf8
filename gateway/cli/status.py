"""`gateway status`"""

import json
from typing import Annotated, Any

import typer

from gateway.cli.client_options import DEFAULT_URL, EXIT_BUSY, UrlOption, run_with_client
from gateway.cli.console_output import strip_control_characters
from gateway.utils.tables import align_columns

_REVISION_LENGTH = 12


def print_status(
    is_json: Annotated[bool, typer.Option("--json", help="Print the response of `/health`.")] = False,
    url: UrlOption = DEFAULT_URL,
) -> None:
    """Show each module's state, slots and model.

    The model is its weights, revision, device and precision. Needs no API key.
    Exits with 0 only if every module is ready.
    """
    health = run_with_client(url, lambda client: client.health())
    if is_json:
        typer.echo(json.dumps(health.raw, indent=2))
    else:
        rows = [("MODULE", "TYPE", "STATE", "SLOTS", "WAITING", "ROUTES")]
        for name, module in health.modules.items():
            slots = f"{module.used_slots}/{module.total_slots}"
            rows.append(
                (name, module.type, module.state, slots, str(module.waiting), " ".join(module.routes))
            )
        lines = [f"Status: {health.status}", *align_columns(rows, str.ljust), ""]
        model_rows = [
            row for name, module in health.modules.items() for row in _list_model_rows(name, module.details)
        ]
        lines += align_columns(
            [("MODULE", "DEVICE", "PRECISION", "WEIGHTS", "REVISION"), *model_rows], str.ljust
        )
        typer.echo(strip_control_characters("\n".join(lines)))
    raise typer.Exit(0 if health.status == "ok" else EXIT_BUSY)


def _list_model_rows(name: str, details: dict[str, Any]) -> list[tuple[str, ...]]:
    """Return a row for each source of weights. A module that is loading reports none yet."""
    prefix = name, details.get("device") or "-", details.get("precision") or "-"
    sources = details.get("weights") or [{"name": "-", "revision": None}]
    return [(*prefix, source["name"], (source["revision"] or "-")[:_REVISION_LENGTH]) for source in sources]
