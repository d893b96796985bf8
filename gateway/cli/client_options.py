"""The options that client commands share, and the mapping from client errors to exit codes."""

from collections.abc import Awaitable, Callable
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from gateway.cli.console_output import exit_with_error
from gateway.errors import GatewayError

if TYPE_CHECKING:
    from gateway.client import Client

DEFAULT_URL = "http://127.0.0.1:8080"
URL_HELP = "Base URL of the server. The API key is read from `GATEWAY_API_KEY`."
STDIO_PATH = Path("-")  # standard input or standard output
EXIT_UNREACHABLE, EXIT_INVALID_KEY, EXIT_BUSY = 3, 4, 5

UrlOption = Annotated[str, typer.Option(envvar="GATEWAY_URL", help=URL_HELP)]
ModelOption = Annotated[
    str | None,
    typer.Option("--model", "-m", help="Name of the module.", show_default="the first module for the task"),
]


def run_with_client[T](url: str, operation: Callable[[Client], Awaitable[T]]) -> T:
    """Return the result of `operation`, or print its error and exit with the matching code."""
    import asyncio

    from gateway.client import Busy, Client, Lost, Rejected, Unreachable, WrongKey

    async def run_operation() -> T:
        async with Client(url) as client:
            return await operation(client)

    try:
        return asyncio.run(run_operation())
    except Unreachable as error:
        message = f"{error}; start a server with `gateway worker`, or check --url"
        exit_with_error(message, exit_code=EXIT_UNREACHABLE)
    except Lost as error:
        exit_with_error(str(error), exit_code=EXIT_UNREACHABLE)
    except WrongKey:
        message = "the API key is missing or invalid; set GATEWAY_API_KEY to one of the server's keys"
        exit_with_error(message, exit_code=EXIT_INVALID_KEY)
    except Busy as error:
        exit_with_error(f"the server is busy: {error}", exit_code=EXIT_BUSY)
    except (Rejected, GatewayError) as error:
        exit_with_error(str(error))
    except BrokenPipeError:
        raise  # the reader closed the pipe, as `head` does; typer exits without a message
    except OSError as error:
        exit_with_error(f"{error.filename}: {error.strerror}" if error.filename else str(error.strerror))
