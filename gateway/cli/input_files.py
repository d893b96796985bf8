"""Expands the arguments of `gateway transcribe` into files, and maps each file to its output path."""

import os
from collections import Counter
from collections.abc import Callable, Iterator
from pathlib import Path

import typer

from gateway.audio.suffixes import AUDIO_SUFFIXES
from gateway.cli.client_options import STDIO_PATH

_MEDIA_SUFFIXES = AUDIO_SUFFIXES | {
    *(".ac3", ".aif", ".aifc", ".amr", ".ape", ".au", ".caf", ".dts", ".eac3", ".m4b", ".mka", ".mp2"),
    *(".mpga", ".oga", ".sph", ".spx", ".tta", ".voc", ".w64", ".weba", ".wma", ".wv"),
    *(".3g2", ".3gp", ".asf", ".avi", ".flv", ".m2ts", ".m4v", ".mkv", ".mov", ".mp4", ".mpeg", ".mpg"),
    *(".mts", ".nut", ".ogv", ".ts", ".vob", ".wmv"),
}


def find_input_files(arguments: list[Path], on_error: Callable[[str], None]) -> dict[Path, Path]:
    """Map each file, in order, to the relative path of its output without a suffix.

    The files of directories keep their paths relative to the common ancestor of those directories.
    """
    directories = {path: path.resolve() for path in arguments if path != STDIO_PATH and path.is_dir()}
    root = os.path.commonpath(directories.values()) if directories else ""
    output_stems: dict[Path, Path] = {}
    for argument in arguments:
        if argument not in directories:
            output_stems.setdefault(argument, Path(argument.stem))
            continue
        if not (files := sorted(_iter_media_files(argument, on_error))):
            on_error(f"{argument}: the directory has no audio or video files")
        prefix = directories[argument].relative_to(root)
        for file, stem in _choose_stems(files).items():
            output_stems.setdefault(file, prefix / file.parent.relative_to(argument) / stem)
    return output_stems


def map_output_paths(output_stems: dict[Path, Path], directory: Path, suffix: str) -> dict[Path, Path]:
    """Raise a usage error if two arguments have the same output path."""
    inputs_by_output: dict[Path, Path] = {}
    for file, stem in output_stems.items():
        output_path = directory / f"{stem}{suffix}"
        if (other_file := inputs_by_output.setdefault(output_path, file)) != file:
            raise typer.BadParameter(f"{other_file} and {file} would both be written to {output_path}")
    return {file: output_path for output_path, file in inputs_by_output.items()}


def _iter_media_files(directory: Path, on_error: Callable[[str], None]) -> Iterator[Path]:
    """Skip hidden entries, links to directories, and special files such as named pipes."""
    for parent, directory_names, file_names in directory.walk(
        on_error=lambda error: on_error(f"{error.filename}: {error.strerror}")
    ):
        directory_names[:] = sorted(name for name in directory_names if not name.startswith("."))
        for path in (parent / name for name in file_names if not name.startswith(".")):
            # A broken link is included, so that it is reported.
            if path.suffix.lower() in _MEDIA_SUFFIXES and (path.is_file() or not path.exists()):
                yield path


def _choose_stems(files: list[Path]) -> dict[Path, str]:
    """A file keeps its suffix if its stem is the stem or the name of another, ignoring case."""
    counts = Counter((file.parent, name.casefold()) for file in files for name in (file.stem, file.name))
    return {
        file: file.stem if counts[file.parent, file.stem.casefold()] == 1 else file.name for file in files
    }
