"""`gateway speak`"""

import sys
from collections.abc import Iterator
from contextlib import ExitStack
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Never

import typer

from gateway.cli.audio_output import AudioFormatOption, OutputOption, open_audio_writer, resolve_audio_format
from gateway.cli.client_options import DEFAULT_URL, STDIO_PATH, ModelOption, UrlOption, run_with_client
from gateway.cli.console_output import create_progress_bar, exit_with_error
from gateway.errors import BadInput

if TYPE_CHECKING:
    from gateway.client import Client, Speech

_TEXT_SUFFIXES = (".txt", ".md", ".markdown", ".ssml")


def synthesize_speech(
    text: Annotated[
        list[str] | None,
        typer.Argument(
            help="Text to synthesize, or the path of an existing .txt, .md or .ssml file. "
            "If omitted or `-`, standard input is streamed."
        ),
    ] = None,
    input_path: Annotated[
        Path | None, typer.Option("--input", "-i", exists=True, dir_okay=False, help="A UTF-8 file to read.")
    ] = None,
    output: OutputOption = STDIO_PATH,
    format: AudioFormatOption = None,
    voice: Annotated[
        str | None,
        typer.Option("--voice", "-v", help="Name of the voice.", show_default="the module's default voice"),
    ] = None,
    language: Annotated[
        str | None, typer.Option("--language", "-l", help="Language of the text. It selects a voice.")
    ] = None,
    speed: Annotated[float, typer.Option(min=0.25, max=4, help="Relative to the voice's own pace.")] = 1,
    subtitles: Annotated[
        Path | None, typer.Option(dir_okay=False, help="Also write this .srt or .vtt file.")
    ] = None,
    normalize: Annotated[
        bool | None,
        typer.Option(
            help="Verbalize numbers and remove markup.",
            show_default="on, except for Kyutai's models and scripts",
        ),
    ] = None,
    model: ModelOption = None,
    url: UrlOption = DEFAULT_URL,
) -> None:
    """Synthesize speech from text."""
    format = resolve_audio_format(output, format)
    input_path = _resolve_input_path(text, input_path)
    if not (text or input_path) and sys.stdin.isatty():
        raise typer.BadParameter("pass the text as an argument or on standard input", param_hint="TEXT")
    if subtitles and subtitles.suffix.lower() not in (".srt", ".vtt"):
        raise typer.BadParameter("must end in .srt or .vtt", param_hint="--subtitles")
    paths = [path.resolve() for path in (input_path, output, subtitles) if path and path != STDIO_PATH]
    if len(set(paths)) < len(paths):
        raise typer.BadParameter("the input, the output and the subtitles must be different files")
    from gateway.cli import stdin
    from gateway.cli.speech_subtitles import open_subtitle_writer
    from gateway.client import SAMPLE_RATE, Audio
    from gateway.utils.asyncio_utils import run_until_first_complete

    def iter_input() -> Iterator[str]:
        if input_path:
            with input_path.open("rb", buffering=0) as file:
                yield from stdin.iter_text(file.fileno(), str(input_path))
        else:
            yield from [" ".join(text)] if text and text != ["-"] else stdin.iter_text()

    async def receive_audio(stream: Speech, total_word_count: int | None) -> int:
        sample_count = word_count = 0
        with ExitStack() as stack:
            write_audio = stack.enter_context(open_audio_writer(output, format))
            write_word = stack.enter_context(open_subtitle_writer(subtitles)) if subtitles else None
            progress = stack.enter_context(create_progress_bar())
            task_id = progress.add_task("Synthesizing", total=total_word_count)
            async for event in stream:
                if isinstance(event, Audio):
                    write_audio(event.pcm)
                    sample_count += len(event.pcm)
                    continue
                word_count += 1
                description = f"{sample_count / SAMPLE_RATE:.0f} s synthesized"
                progress.update(task_id, completed=word_count, description=description)
                if write_word:
                    write_word(event)
        return sample_count

    async def run_synthesis(client: Client) -> int:
        # A first pass over a file also finds an encoding error before any audio is written.
        is_file = input_path and input_path.is_file()
        total_word_count = sum(len(chunk.split()) for chunk in iter_input()) if is_file else None
        speed_option = None if speed == 1 else speed
        async with client.speech(
            model, voice=voice, language=language, speed=speed_option, normalize=normalize
        ) as stream:
            return await run_until_first_complete(
                receive_audio(stream, total_word_count), _send_text(stream, iter_input())
            )

    if not run_with_client(url, run_synthesis):
        exit_with_error("the text has no words to synthesize")


def _resolve_input_path(text: list[str] | None, input_path: Path | None) -> Path | None:
    if text and input_path:
        raise typer.BadParameter("pass a text or a file, not both", param_hint="--input")
    if text and len(text) == 1 and text[0].lower().endswith(_TEXT_SUFFIXES):
        if Path(text[0]).is_file():
            return Path(text[0])
        if len(text[0].split()) == 1:
            raise typer.BadParameter(f"no such file: {text[0]!r}", param_hint="TEXT")
    return input_path


async def _send_text(stream: Speech, chunks: Iterator[str]) -> Never:
    """Never returns, so that the receiver decides when to stop."""
    import asyncio

    from gateway.cli import stdin

    try:
        async for text in stdin.iterate_in_thread(chunks):
            await stream.send(text)
    except UnicodeEncodeError as error:
        raise BadInput("the text is not UTF-8") from error
    await stream.finish()
    while True:
        await asyncio.Future()
