"""The `gateway` command. Each command imports its dependencies when it runs, so that `--help` is fast."""

from typing import Annotated

import typer

from gateway.cli import bench, configs, evaluate, room, speak, status, transcribe, validate, voices, worker

_EPILOG = """\
**Environment variables**:

* `GATEWAY_API_KEY`: The API key that client commands send, and that the default config accepts.
* `GATEWAY_URL`: The default of `--url`.
* `HF_HOME`: The directory for downloaded and converted weights. Default: `~/.cache/huggingface`.
* `XDG_DATA_HOME`: The parent of the default `data_dir`. Default: `~/.local/share`.

**Exit codes**:

* `0`: Success. For `status`, every module is ready.
* `1`: Invalid input or config, a rejected request, or a file I/O error. Any failure of `bench`.
* `2`: Invalid command line.
* `3`: The server is unreachable, or the stream ended before it was complete.
* `4`: The API key is missing or invalid.
* `5`: The server is at capacity, loading or draining. For `status`, a module is not ready.
* `130`: Interrupted by Ctrl-C. `room listen` exits with 0 instead.
"""

app = typer.Typer(
    help="A speech server: speech to text, text to speech, duplex voice and codec rooms.",
    epilog=_EPILOG,
    rich_markup_mode="markdown",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    context_settings={"help_option_names": ["-h", "--help"]},
)


def _print_version(is_requested: bool) -> None:
    if is_requested:
        from importlib.metadata import version

        typer.echo(f"gateway {version('gateway')}")
        raise typer.Exit


@app.callback()
def _read_global_options(
    _: Annotated[
        bool,
        typer.Option("--version", callback=_print_version, is_eager=True, help="Show the version and exit."),
    ] = False,
) -> None:
    pass


app.command("worker")(worker.start_worker)
app.command("validate")(validate.validate_configs)
app.command("configs")(configs.print_bundled_file)
app.command("transcribe", rich_help_panel="Clients")(transcribe.transcribe_audio)
app.command("speak", rich_help_panel="Clients")(speak.synthesize_speech)
app.command("voices", rich_help_panel="Clients")(voices.print_voices)
app.command("status", rich_help_panel="Clients")(status.print_status)
app.command("bench", rich_help_panel="Clients")(bench.run_benchmark)
app.command("eval", rich_help_panel="Clients")(evaluate.evaluate_model)
app.add_typer(room.app, name="room", rich_help_panel="Clients")
