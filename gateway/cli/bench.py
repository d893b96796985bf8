"""`gateway bench`"""

from functools import partial
from pathlib import Path
from typing import Annotated

import typer

from gateway.cli.client_options import URL_HELP
from gateway.cli.console_output import exit_with_error


def run_benchmark(
    url: Annotated[str, typer.Argument(help=URL_HELP)],
    model: Annotated[
        str | None, typer.Option(help="Name of the module to test.", show_default="the first module")
    ] = None,
    audio_path: Annotated[
        Path | None,
        typer.Option(
            "--audio",
            help="Recording that each speech-to-text stream sends in a loop.",
            exists=True,
            dir_okay=False,
            show_default="speech synthesized by the server",
        ),
    ] = None,
    is_listener_test: Annotated[
        bool, typer.Option("--listeners", help="Count the listeners of one room instead of rooms.")
    ] = False,
    seconds: Annotated[float, typer.Option(min=2, help="Duration of the final trial, in seconds.")] = 60,
    max_streams: Annotated[
        int, typer.Option("--most", min=1, help="Maximum number of streams to try.")
    ] = 4096,
) -> None:
    """Measure a module's stream capacity.

    Searches for the largest number of concurrent real-time streams that meet the latency limits, and prints
    that trial as JSON. If a single stream fails, prints its trial, whose `failure` names the exceeded limit.
    """
    import json
    from dataclasses import asdict

    import uvloop

    from gateway.cli.loadgen.capacity_search import measure_capacity
    from gateway.client import ClientError
    from gateway.errors import GatewayError

    print_progress = partial(typer.echo, err=True)
    try:
        result = uvloop.run(
            measure_capacity(url, model, audio_path, is_listener_test, seconds, max_streams, print_progress)
        )
    except (ClientError, GatewayError) as error:
        exit_with_error(str(error))
    typer.echo(json.dumps(asdict(result), indent=2))
    if result.failure:
        exit_with_error(f"the trial failed with a single stream: {result.failure}")
