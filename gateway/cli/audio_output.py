"""The options and the writer for a command's audio output."""

import io
import sys
from collections.abc import Buffer, Callable, Iterator
from contextlib import ExitStack, closing, contextmanager
from functools import cache
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from gateway.cli.client_options import STDIO_PATH

if TYPE_CHECKING:
    from gateway.streams import Pcm

_FORMAT_NAMES = ("wav", "mp3", "opus", "ogg", "flac", "aac", "pcm")

OutputOption = Annotated[
    Path, typer.Option("--output", "-o", help="Output file, or `-` for standard output.")
]
AudioFormatOption = Annotated[
    str | None,
    typer.Option(
        "--format",
        "-f",
        help=f"Audio format: {', '.join(_FORMAT_NAMES)}. pcm is headerless 16-bit mono at 24 kHz.",
        show_default="the output's extension, or wav",
    ),
]


def resolve_audio_format(output: Path, requested_format: str | None) -> str:
    if output == STDIO_PATH and sys.stdout.isatty():
        raise typer.BadParameter("standard output is a terminal; pass a file or use a pipe", param_hint="-o")
    format = (requested_format or output.suffix[1:] or "wav").lower()
    if format not in _FORMAT_NAMES:
        message = f"{format!r} is not one of {', '.join(_FORMAT_NAMES)}"
        raise typer.BadParameter(message, param_hint="--format" if requested_format else "-o")
    return format


class _DeferredErrorFile(io.FileIO):
    """Stores the first write error instead of raising it into FFmpeg, whose later errors would mask it."""

    _error: OSError | None = None

    def write(self, data: Buffer) -> int:
        remaining = view = memoryview(data)
        try:
            while remaining and not self._error:
                remaining = remaining[super().write(remaining) :]
        except OSError as error:
            self._error = error
        return len(view)

    def raise_deferred_error(self) -> None:
        if self._error:
            raise self._error


@contextmanager
def open_audio_writer(output: Path, format: str) -> Iterator[Callable[[Pcm], None]]:
    """Yield a function that appends samples. The file is finalized even if the block raises.

    `output` is opened at the first write, so a rejected request does not truncate an existing file.
    """
    from gateway.audio.encoder import FORMATS
    from gateway.audio.muxer import AudioMuxer
    from gateway.streams import SAMPLE_RATE

    # FFmpeg also writes WAV and PCM here, so that it can seek back and put the length in the header.
    spec = FORMATS["opus" if format == "ogg" else format]
    container_format = spec.container or {"wav": "wav", "pcm": "s16le"}[format]
    codec, options = spec.codec or spec.encoding, spec.options | {"fflags": "bitexact"}

    with ExitStack() as stack:

        @cache
        def open_output() -> tuple[_DeferredErrorFile, AudioMuxer]:
            file = stack.enter_context(_DeferredErrorFile(1 if output == STDIO_PATH else output, "w"))
            stack.callback(file.raise_deferred_error)
            muxer = AudioMuxer(file, container_format, codec, SAMPLE_RATE, spec.bit_rate, options)
            return file, stack.enter_context(closing(muxer))

        def write_audio(pcm: Pcm) -> None:
            file, muxer = open_output()
            muxer.write(pcm)
            file.raise_deferred_error()

        yield write_audio
