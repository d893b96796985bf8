"""Command output: results on standard output; warnings, errors and progress on standard error."""

import re
import sys
from collections.abc import Iterable
from typing import TYPE_CHECKING, Never

import typer

if TYPE_CHECKING:
    from rich.progress import Progress

_CONTROL_CHARACTERS = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f]")


def strip_control_characters(text: str) -> str:
    """Keep untrusted `text` from sending escape sequences to the terminal. Tabs and newlines remain."""
    return _CONTROL_CHARACTERS.sub("", text)


def write_stdout(data: bytes) -> None:
    """Write all of `data` or raise OSError. With PYTHONUNBUFFERED, `sys.stdout` ignores a short write."""
    with open(sys.stdout.fileno(), "wb", closefd=False) as output:
        output.write(data)


def print_warnings(messages: Iterable[str]) -> None:
    _print_labeled(typer.style("Warning:", fg="yellow"), messages)


def print_errors(messages: Iterable[str]) -> None:
    _print_labeled(typer.style("Error:", fg="red"), messages)


def _print_labeled(label: str, messages: Iterable[str]) -> None:
    for message in messages:
        typer.echo(f"{label} {strip_control_characters(message)}", err=True)


def exit_with_error(*messages: str, exit_code: int = 1) -> Never:
    print_errors(messages)
    raise typer.Exit(exit_code)


def create_progress_bar() -> Progress:
    """The bar is erased on exit, and disabled unless standard error is a terminal."""
    from rich import progress
    from rich.console import Console

    console = Console(stderr=True)
    return progress.Progress(
        progress.TextColumn("{task.description}", markup=False),
        progress.BarColumn(),
        progress.TaskProgressColumn(),
        progress.TimeElapsedColumn(),
        console=console,
        transient=True,
        redirect_stdout=False,
        disable=not console.is_terminal,
    )
