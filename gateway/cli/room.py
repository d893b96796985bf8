"""`gateway room send` and `gateway room listen`"""

import math
import time
from collections.abc import Iterator
from contextlib import suppress
from itertools import chain
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Never

import typer

from gateway.cli.audio_output import AudioFormatOption, OutputOption, open_audio_writer, resolve_audio_format
from gateway.cli.client_options import DEFAULT_URL, STDIO_PATH, ModelOption, UrlOption, run_with_client
from gateway.cli.console_output import create_progress_bar, exit_with_error, strip_control_characters
from gateway.errors import BadInput, SetupError

if TYPE_CHECKING:
    from gateway.cli.mimi_encoder import LocalMimiEncoder
    from gateway.client import Client, RoomSender
    from gateway.streams import Pcm

_SEND_AHEAD_SECONDS = 0.25  # of real time, so that jitter in this process causes no underrun for listeners
_REJECTION_WAIT_SECONDS = 0.5  # after the last frame; the server rejects a producer within this time

app = typer.Typer(help="Send audio to a Mimi room, or record one.", no_args_is_help=True)


@app.command("send")
def send_to_room(
    file: Annotated[Path, typer.Argument(help="Audio or video file, or `-` for standard input.")],
    room: Annotated[
        str | None, typer.Option("--room", "-r", help="Room ID.", show_default="the module's only room")
    ] = None,
    text: Annotated[str | None, typer.Option(help="Text to broadcast before the audio.")] = None,
    weights: Annotated[str, typer.Option(help="Mimi weights: a file path or an `hf://` address.")] = (
        "hf://kyutai/mimi/model.safetensors"
    ),
    model: ModelOption = None,
    url: UrlOption = DEFAULT_URL,
) -> None:
    """Stream a file to a room in real time.

    The audio is encoded with Mimi in this process.
    """
    from gateway.utils.asyncio_utils import run_until_first_complete

    async def validate_inputs(client: Client) -> tuple[str, Iterator[Pcm]]:
        """Check the room and decode the first chunk, to fail before the slow model load."""
        room_id, chunks = await _resolve_room(client, room, model), _iter_audio(file)
        return room_id, chunks if file == STDIO_PATH else chain([next(chunks)], chunks)

    room_id, chunks = run_with_client(url, validate_inputs)
    from gateway.cli.mimi_encoder import LocalMimiEncoder

    try:
        encoder = LocalMimiEncoder(weights)
    except SetupError as error:
        exit_with_error(str(error))

    async def run_producer(client: Client) -> None:
        async with client.room_sender(room_id, model=model) as sender:
            if text:
                await sender.send_text(text)
            await run_until_first_complete(_raise_on_close(sender), _send_audio(sender, encoder, chunks))

    run_with_client(url, run_producer)


async def _resolve_room(client: Client, requested_id: str | None, model: str | None) -> str:
    room_ids = [room.id for room in await client.rooms(model)]
    if requested_id is None and len(room_ids) == 1:
        return room_ids[0]
    if requested_id is None or requested_id not in room_ids:
        raise BadInput(f"--room must be one of {', '.join(room_ids)}")
    return requested_id


def _iter_audio(file: Path) -> Iterator[Pcm]:
    from gateway.audio.files import decode_file
    from gateway.cli import stdin
    from gateway.streams import SAMPLE_RATE

    if file == STDIO_PATH:
        yield from stdin.iter_audio()
    else:
        with file.open("rb") as source:
            yield from decode_file(source, SAMPLE_RATE, math.inf)


async def _send_audio(sender: RoomSender, encoder: LocalMimiEncoder, chunks: Iterator[Pcm]) -> None:
    import asyncio

    from gateway.cli.stdin import iterate_in_thread
    from gateway.streams import FRAME_SECONDS

    underrun_time, sent_seconds = time.monotonic(), 0.0
    with create_progress_bar() as progress:
        task_id = progress.add_task("Sending", total=None)
        async for pcm in iterate_in_thread(chain(chunks, [None])):
            for codes in encoder.encode(pcm):
                await asyncio.sleep(underrun_time - _SEND_AHEAD_SECONDS - time.monotonic())
                await sender.send(codes)
                underrun_time = max(underrun_time, time.monotonic()) + FRAME_SECONDS
                sent_seconds += FRAME_SECONDS
                progress.update(task_id, description=f"{sent_seconds:.1f} s sent")
    await asyncio.sleep(_REJECTION_WAIT_SECONDS)


async def _raise_on_close(sender: RoomSender) -> Never:
    from gateway.client import Lost

    async for _ in sender:
        pass
    raise Lost("the server closed the connection")


@app.command("listen")
def record_room(
    output: OutputOption = STDIO_PATH,
    room: Annotated[
        str | None, typer.Option("--room", "-r", help="Room ID.", show_default="the module's default room")
    ] = None,
    seconds: Annotated[
        float | None,
        typer.Option(min=0.001, help="Stop after this many seconds of audio.", show_default="until Ctrl-C"),
    ] = None,
    format: AudioFormatOption = None,
    model: ModelOption = None,
    url: UrlOption = DEFAULT_URL,
) -> None:
    """Record a room's audio and print its text."""
    format = resolve_audio_format(output, format)
    if not output.parent.is_dir():  # the file is opened at the first audio, which may come much later
        exit_with_error(f"{output.parent}: no such directory")
    from gateway.client import SAMPLE_RATE, Audio, Lost

    max_samples = seconds * SAMPLE_RATE if seconds else math.inf
    sample_count = 0

    async def run_listener(client: Client) -> None:
        nonlocal sample_count
        async with client.room_listener(room, model=model) as listener:
            typer.echo("Listening; press Ctrl-C to stop.", err=True)
            with open_audio_writer(output, format) as write_audio:
                async for event in listener.decoded():
                    if not isinstance(event, Audio):
                        typer.echo(strip_control_characters(event.text), err=output == STDIO_PATH)
                        continue
                    pcm = event.pcm[: math.ceil(min(len(event.pcm), max_samples - sample_count))]
                    write_audio(pcm)
                    sample_count += len(pcm)
                    if sample_count >= max_samples:
                        return
        raise Lost("the server closed the connection")

    with suppress(KeyboardInterrupt):  # the normal way to end a recording
        run_with_client(url, run_listener)
    if sample_count:
        typer.echo(f"Recorded {sample_count / SAMPLE_RATE:.1f} s.", err=True)
    else:
        typer.echo("No audio was received, so no file was written.", err=True)
