"""`gateway worker`"""

import os
import secrets
from importlib.util import find_spec
from pathlib import Path
from typing import TYPE_CHECKING, Annotated
from urllib.parse import quote

import typer

from gateway.bundled import CONFIGS_DIRECTORY
from gateway.cli.console_output import exit_with_error, print_warnings
from gateway.errors import SetupError
from gateway.utils.extras import describe_missing_package
from gateway.utils.log_config import LOG_LEVELS, LogSettings

if TYPE_CHECKING:
    from gateway.config.worker import WorkerConfig

_API_KEY_VARIABLE = "GATEWAY_API_KEY"


def start_worker(
    config_path: Annotated[
        Path | None, typer.Option("--config", help="TOML config file.", show_default="the bundled default")
    ] = None,
    address: Annotated[
        str | None,
        typer.Option(
            "--addr", "-a", help="Address to bind.", show_default="0.0.0.0 with --config, else 127.0.0.1"
        ),
    ] = None,
    port: Annotated[
        int, typer.Option("--port", "-p", min=0, max=65535, help="Port to bind. 0 selects a free port.")
    ] = 8080,
    log_level: Annotated[
        str, typer.Option("--log", "-l", help=f"Log level: {', '.join(LOG_LEVELS)}.")
    ] = "info",
    is_cpu_only: Annotated[bool, typer.Option("--cpu", help="Run every model on the CPU.")] = False,
    is_silent: Annotated[
        bool, typer.Option("--silent", help="Log only to the files in `log_dir`, not to standard error.")
    ] = False,
    is_json_log: Annotated[bool, typer.Option("--log-json", help="Log one JSON object per line.")] = False,
    tls_cert: Annotated[
        Path | None, typer.Option(help="Serve HTTPS with this PEM certificate chain.")
    ] = None,
    tls_key: Annotated[
        Path | None, typer.Option(help="PEM private key, if the `--tls-cert` file does not contain it.")
    ] = None,
) -> None:
    """Serve the modules of a config.

    Missing weights are downloaded first. Without `--config`, the API key is `GATEWAY_API_KEY` or, if that is
    unset, a random key that is printed at startup.
    """
    if log_level.lower() not in LOG_LEVELS:
        raise typer.BadParameter(f"must be one of {', '.join(LOG_LEVELS)}", param_hint="--log")
    if tls_key and not tls_cert:
        raise typer.BadParameter("needs --tls-cert", param_hint="--tls-key")
    generated_key = None
    if config_path is None and not os.environ.get(_API_KEY_VARIABLE, "").strip():
        generated_key = os.environ[_API_KEY_VARIABLE] = secrets.token_urlsafe(18)
    if config_path:
        config = _load_config(config_path)
    else:
        config = _drop_modules_with_missing_packages(_load_config(CONFIGS_DIRECTORY / "default.toml"))

    def print_console_url(url: str) -> None:
        if generated_key:  # to standard output, never to a log
            typer.echo(f"\nConsole: {url}/console/#key={quote(generated_key)}")
            typer.echo(f"export {_API_KEY_VARIABLE}={generated_key}\n")
        elif config_path is None:
            typer.echo(f"\nConsole: {url}/console/ (the key is in {_API_KEY_VARIABLE})\n")

    from gateway.server.options import WorkerOptions
    from gateway.server.worker import run_worker

    log_settings = LogSettings(
        log_level.lower(), is_silent, config.log_dir, config.instance_name, config.get_api_keys(), is_json_log
    )
    address = address or ("0.0.0.0" if config_path else "127.0.0.1")
    try:
        run_worker(
            config,
            WorkerOptions(address, port, is_cpu_only, log_settings, tls_cert, tls_key, config_path),
            print_console_url,
        )
    except SetupError as error:
        exit_with_error(*str(error).splitlines())


def _load_config(path: Path) -> WorkerConfig:
    from gateway.config.load import read_config

    config, report = read_config(path)
    print_warnings(report.warnings + report.unknown_keys)
    if config is None or report.errors:
        exit_with_error(*report.errors)
    return config


def _drop_modules_with_missing_packages(config: WorkerConfig) -> WorkerConfig:
    """Remove the Piper modules if a package that their engine imports is not installed."""
    missing_package = next((package for package in ("piper_tts", "onnx") if not find_spec(package)), None)
    if missing_package is None:
        return config
    print_warnings([f"serving without the piper module, which {describe_missing_package(missing_package)}"])
    modules = {name: module for name, module in config.modules.items() if module.type != "Piper"}
    for name, module in modules.items():
        if module.fallback_module_name not in (None, *modules):
            modules[name] = module.model_copy(update={"fallback": None})
    return config.model_copy(update={"modules": modules})
