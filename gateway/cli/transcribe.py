"""`gateway transcribe`"""

import json
import sys
from collections import deque
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, Literal

import typer

from gateway.cli.client_options import DEFAULT_URL, STDIO_PATH, ModelOption, UrlOption, run_with_client
from gateway.cli.console_output import print_errors, print_warnings, strip_control_characters, write_stdout
from gateway.cli.input_files import find_input_files, map_output_paths

if TYPE_CHECKING:
    from gateway.cli.file_uploads import UploadResult
    from gateway.client import Client


def transcribe_audio(
    files: Annotated[
        list[Path] | None,
        typer.Argument(
            help="Audio or video files, or directories to search recursively. "
            "If omitted or `-`, standard input is streamed."
        ),
    ] = None,
    format: Annotated[
        Literal["text", "json", "srt", "vtt"],
        typer.Option("--format", "-f", case_sensitive=False, help="Transcript format."),
    ] = "text",
    output_directory: Annotated[
        Path | None,
        typer.Option("--output-dir", "-d", help="Write one file for each input to this directory."),
    ] = None,
    language: Annotated[
        str | None,
        typer.Option(
            "--language", "-l", help="Language of the audio, such as `en`.", show_default="detected"
        ),
    ] = None,
    prompt: Annotated[str | None, typer.Option(help="Names and terms to bias toward.")] = None,
    keywords: Annotated[
        list[str] | None,
        typer.Option("--keyword", "-k", help="A name or phrase to boost. Repeatable."),
    ] = None,
    keywords_file: Annotated[
        Path | None, typer.Option(help="A UTF-8 file with one keyword on each line.")
    ] = None,
    multichannel: Annotated[
        bool, typer.Option("--multichannel", help="Transcribe each channel separately. Files only.")
    ] = False,
    translate: Annotated[
        bool, typer.Option("--translate", help="Translate into English. Files only.")
    ] = False,
    raw_sample_rate: Annotated[
        int | None,
        typer.Option(
            "--raw",
            min=1000,
            max=768_000,
            metavar="HZ",
            help="Read standard input as headerless 16-bit mono PCM at this sample rate.",
        ),
    ] = None,
    job_count: Annotated[
        int, typer.Option("--jobs", "-j", min=1, max=256, help="Maximum number of concurrent uploads.")
    ] = 8,
    model: ModelOption = None,
    url: UrlOption = DEFAULT_URL,
) -> None:
    """Transcribe files, directories or a pipe."""
    files = files or [STDIO_PATH]
    keywords = [*(keywords or []), *(_read_keywords(keywords_file) if keywords_file else [])]
    if STDIO_PATH in files:
        if len(files) > 1 or output_directory:
            raise typer.BadParameter("standard input cannot be combined with other files or --output-dir")
        if sys.stdin.isatty():
            raise typer.BadParameter("pass a file, or pipe audio to standard input")
        # A redirected file (`< FILE`) is uploaded instead, which also supports formats that need seeking.
        if raw_sample_rate or not sys.stdin.seekable():
            if translate or multichannel:
                raise typer.BadParameter("--translate and --multichannel need a file, not a live stream")
            from gateway.cli.captions import transcribe_stdin

            async def transcribe_stream(client: Client) -> None:
                name = model or await client.select_stt_model(language)
                query = {"language": language, "prompt": prompt, "keywords": keywords}
                await transcribe_stdin(client, format, raw_sample_rate, name, query)

            return run_with_client(url, transcribe_stream)
    elif raw_sample_rate:
        raise typer.BadParameter("applies only to standard input", param_hint="--raw")
    form: dict[str, Any] = {"model": model, "language": language, "prompt": prompt, "translate": translate}
    form["response_format"] = "verbose_json" if format == "json" else format
    form["keywords"] = keywords
    form["multichannel"] = multichannel
    writer = _ResultWriter(files, format, output_directory)

    async def transcribe_files(client: Client) -> None:
        from gateway.cli.file_uploads import upload_files

        module = (await client.health()).find("stt", model)  # raises for an unknown module
        if output_directory:
            output_directory.mkdir(parents=True, exist_ok=True)
        max_job_count = min(job_count, module.total_slots)
        await upload_files(client, writer.input_paths, form, max_job_count, writer.write_result)

    if writer.input_paths:
        run_with_client(url, transcribe_files)
    raise typer.Exit(1 if writer.has_errors else 0)


def _read_keywords(path: Path) -> list[str]:
    try:
        lines = path.read_text(encoding="utf-8-sig").splitlines()
    except (OSError, UnicodeDecodeError) as error:
        reason = error.strerror if isinstance(error, OSError) else "is not UTF-8 text"
        raise typer.BadParameter(f"{path}: {reason}", param_hint="--keywords-file") from error
    return [line.strip() for line in lines if line.strip()]


class _ResultWriter:
    """Writes an output file as soon as its result arrives, and standard output in the order of the inputs."""

    def __init__(self, arguments: list[Path], format: str, output_directory: Path | None) -> None:
        self.has_errors = False
        output_stems = find_input_files(arguments, self._report_error)
        self.input_paths = list(output_stems)
        self._output_paths: dict[Path, Path] = {}
        if output_directory:
            suffix = ".txt" if format == "text" else f".{format}"
            self._output_paths = map_output_paths(output_stems, output_directory, suffix)
        elif len(self.input_paths) > 1 and format in ("srt", "vtt"):
            raise typer.BadParameter(f"is required for several files as {format}", param_hint="--output-dir")
        self._format = format
        is_single_file = self.input_paths == arguments[:1]
        self._prefixes_path = format == "text" and not (output_directory or is_single_file)
        self._unprinted_paths = deque(self.input_paths)
        self._pending_output: dict[Path, bytes] = {}

    def write_result(self, result: UploadResult) -> None:
        print_warnings(f"{result.path}: {warning['message']}" for warning in result.warnings)
        if result.error:
            self._report_error(f"{result.path}: {result.error}")
        data = b"" if result.error else self._encode_transcript(result.path, result.transcript)
        if not self._output_paths:
            self._pending_output[result.path] = data
            while self._unprinted_paths and self._unprinted_paths[0] in self._pending_output:
                write_stdout(self._pending_output.pop(self._unprinted_paths.popleft()))
        elif not result.error:
            self._write_file(self._output_paths[result.path], data)

    def _encode_transcript(self, path: Path, transcript: Any) -> bytes:
        if self._format == "json":
            transcript = json.dumps({"file": str(path)} | transcript, ensure_ascii=False) + "\n"
        elif self._prefixes_path:
            transcript = f"{path}: {transcript.strip()}\n"
        return strip_control_characters(transcript).encode(errors="replace")

    def _write_file(self, path: Path, data: bytes) -> None:
        try:
            path.parent.mkdir(parents=True, exist_ok=True)
            with path.open("wb", buffering=0) as file:
                try:
                    while data:
                        data = data[file.write(data) :]
                except OSError:
                    if path.is_file():  # a truncated transcript would look complete
                        path.unlink()
                    raise
        except OSError as error:
            self._report_error(f"{path}: {error.strerror}")

    def _report_error(self, message: str) -> None:
        self.has_errors = True
        print_errors([message])
