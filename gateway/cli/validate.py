"""`gateway validate`"""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from gateway.cli.console_output import print_errors, print_warnings
from gateway.errors import SetupError

if TYPE_CHECKING:
    from gateway.config.worker import WorkerConfig


def validate_configs(
    files: Annotated[list[Path], typer.Argument(help="TOML config files.")],
    is_offline: Annotated[
        bool,
        typer.Option(
            "--offline", help="Do not access referenced files or the hub; only warn of unset variables."
        ),
    ] = False,
    should_download: Annotated[bool, typer.Option("--download", help="Also download the weights.")] = False,
    should_load: Annotated[
        bool,
        typer.Option(
            "--load", help="Also download and load every module as a worker does, and then stop it."
        ),
    ] = False,
    is_strict: Annotated[bool, typer.Option("--strict", help="Treat unknown keys as errors.")] = False,
) -> None:
    """Report every error in config files.

    No model is loaded without `--load`.
    """
    if is_offline and (should_download or should_load):
        option = "--download" if should_download else "--load"
        raise typer.BadParameter("cannot be combined with --offline", param_hint=option)
    from gateway.config.load import read_config

    exit_code = 0
    for file in files:
        config, report = read_config(file, require_variables=not is_offline)
        if config and not is_offline:
            for error in _find_errors(config, should_download, should_load and not report.errors):
                report.add_error("", error)
        (report.errors if is_strict else report.warnings).extend(report.unknown_keys)
        print_warnings(report.warnings)
        print_errors(report.errors)
        if report.errors:
            exit_code = 1
        else:
            typer.echo(f"{file}: ok")
    raise typer.Exit(exit_code)


def _find_errors(config: WorkerConfig, should_download: bool, should_load: bool) -> list[str]:
    from gateway.cli import preflight
    from gateway.config import fetch

    try:
        fetch.resolve_paths(config, action=fetch.fetch_path if should_download else fetch.check_path)
        errors = list(preflight.iter_config_errors(config, should_download))
        if should_load and not errors:
            preflight.load_modules(config)
    except SetupError as error:
        return str(error).splitlines()
    return errors
