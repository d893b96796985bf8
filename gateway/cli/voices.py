"""`gateway voices`"""

import json
from dataclasses import asdict
from typing import Annotated

import typer

from gateway.cli.client_options import DEFAULT_URL, UrlOption, run_with_client
from gateway.cli.console_output import strip_control_characters
from gateway.utils.tables import align_columns


def print_voices(
    model: Annotated[str | None, typer.Option("--model", "-m", help="Only this module's voices.")] = None,
    language: Annotated[
        str | None, typer.Option("--language", "-l", help="Only voices of this language.")
    ] = None,
    is_json: Annotated[bool, typer.Option("--json", help="Print a JSON array.")] = False,
    url: UrlOption = DEFAULT_URL,
) -> None:
    """List a server's voices."""
    from gateway.text.language import match_language

    voices = [
        voice
        for voice in run_with_client(url, lambda client: client.voices(model))
        if not language or (voice.language and match_language(language, [voice.language]))
    ]
    if is_json:
        typer.echo(json.dumps(list(map(asdict, voices)), indent=2))
        return
    rows = [("VOICE", "MODULE", "LANGUAGE", "SOURCE", "DEFAULT")]
    rows += (
        (voice.id, voice.model, voice.language or "-", voice.source, "yes" * voice.is_default)
        for voice in voices
    )
    typer.echo(strip_control_characters("\n".join(align_columns(rows, str.ljust))))
