"""Resolves hub addresses to local paths, and checks that the files in a config exist."""

import fnmatch
import os
import re
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from pathlib import Path

import huggingface_hub as hub
from filelock import FileLock
from huggingface_hub import constants as hub_constants
from huggingface_hub.errors import (
    CachedRepoTreeNotFoundError,
    GatedRepoError,
    LocalEntryNotFoundError,
    RemoteEntryNotFoundError,
    RepositoryNotFoundError,
    RevisionNotFoundError,
)
from huggingface_hub.utils import filter_repo_objects  # type: ignore[attr-defined]

from gateway.config.address import HubFile, HubSnapshot, parse_hub_address
from gateway.config.base import ConfigSection, FilePatterns, PathSpec, map_marked_strings
from gateway.config.truncation import is_truncated, is_weights_file
from gateway.errors import SetupError

_KYUTAI_VOICE_ENCODER = re.compile(r"hf://kyutai/(unmute-voice-cloning/.+|.+_mimi_voice\.safetensors)")
_weights_sources: ContextVar[list[tuple[str, str | None]] | None] = ContextVar("weights", default=None)


def fetch_path(address: str, spec: PathSpec) -> str:
    """Return the local path of `address`. The cache is tried first, so that a restart needs no network."""
    match source := parse_hub_address(address, spec):
        case HubFile():
            with _wrap_hub_errors(address):
                paths = [_fetch_file(source, name) for name in _list_required_files(source.filename, spec)]
            path = paths[0]
        case HubSnapshot():
            with _wrap_hub_errors(address):
                path = _fetch_snapshot(source)
        case None:
            _check_local_path(path := address, spec)
    if source:
        _check_cached_files(source, spec)
    # A script's table is resolved before the script fetches the same file by its local path.
    is_resolved = not source and Path(path).is_relative_to(hub_constants.HF_HUB_CACHE)
    is_weights = spec.kind == "model" or is_weights_file(Path(path))
    if is_weights and not is_resolved and (sources := _weights_sources.get()) is not None:
        sources.append(_describe_source(source, path))
    return path


@contextmanager
def record_weights_sources() -> Iterator[list[tuple[str, str | None]]]:
    """Yield a list that gets the repository and commit of the weights that `fetch_path` returns."""
    sources: list[tuple[str, str | None]] = []
    with _weights_sources.set(sources):
        yield sources


def _describe_source(source: HubFile | HubSnapshot | None, path: str) -> tuple[str, str | None]:
    if source is None:
        return "local", None
    depth = len(Path(source.filename).parts) if isinstance(source, HubFile) else 0
    return source.repo_id, Path(path).parts[-1 - depth]  # a snapshot's directory is named after its commit


def check_path(address: str, spec: PathSpec) -> str:
    """Raise `SetupError` unless the files of `address` exist. Download nothing, and return `address`."""
    match source := parse_hub_address(address, spec):
        case HubFile(repo_id, filename, revision):
            with _wrap_hub_errors(address):
                for name in _list_required_files(filename, spec):
                    hub.get_hf_file_metadata(hub.hf_hub_url(repo_id, name, revision=revision))
        case HubSnapshot(repo_id, _, revision):
            with _wrap_hub_errors(address):
                files = hub.list_repo_files(repo_id, revision=revision)
            if not any(filter_repo_objects(files, allow_patterns=_select_patterns(source.patterns, files))):
                raise SetupError(f"{address}: no file matches")
        case None:
            _check_local_path(address, spec)
    if source:
        _check_cached_files(source, spec)
    return address


def resolve_paths[T: ConfigSection](
    section: T, key_prefix: str = "", action: Callable[[str, PathSpec], str] = fetch_path
) -> T:
    """Apply `action` to every marked string of `section`. The `SetupError` has a line for each failure."""
    errors = []

    def apply_action(address: str, spec: PathSpec, key: str) -> str:
        try:
            return action(address, spec)
        except SetupError as error:
            errors.append(f"{key}: {error}")
            return address

    resolved_section = map_marked_strings(section, apply_action, key_prefix)
    if errors:
        raise SetupError("\n".join(errors))
    return resolved_section


def _list_required_files(path: str, spec: PathSpec) -> list[str]:
    return [path + suffix for suffix in ("", *spec.sidecar_suffixes)]


def _find_cached_file(source: HubFile | HubSnapshot, filename: str) -> str | None:
    path = hub.try_to_load_from_cache(source.repo_id, filename, revision=source.revision)
    return path if isinstance(path, str) else None


def _get_listed_sizes(source: HubFile | HubSnapshot) -> dict[str, int]:
    """Return each file's size from the cached listing, which only the download of a snapshot stores."""
    try:
        files = hub.get_cached_repo_tree(source.repo_id, revision=source.revision)
    except CachedRepoTreeNotFoundError:
        return {}
    return {file.path: file.size for file in files}


def _fetch_file(source: HubFile, filename: str) -> str:
    if cached_path := _find_cached_file(source, filename):
        return cached_path
    with _create_download_lock():
        return hub.hf_hub_download(source.repo_id, filename, revision=source.revision)


def _fetch_snapshot(snapshot: HubSnapshot) -> str:
    """The first pass caches the repository's listing, from which the second selects among alternatives."""
    directory = _fetch_matching_files(snapshot, [])
    # There is no listing if the cache is read-only, or the hub is unreachable.
    files = list(_get_listed_sizes(snapshot))
    return _fetch_matching_files(snapshot, files) if files else directory


def _select_patterns(entries: FilePatterns, files: list[str]) -> list[str] | None:
    """Replace each tuple of alternatives with the first that matches one of `files`. None: every file."""
    patterns = []
    for entry in entries:
        if isinstance(entry, str):
            patterns.append(entry)
        else:
            patterns += [pattern for pattern in entry if fnmatch.filter(files, pattern)][:1]
    return patterns or None


def _fetch_matching_files(snapshot: HubSnapshot, files: list[str]) -> str:
    repo_id, revision, patterns = (
        snapshot.repo_id,
        snapshot.revision,
        _select_patterns(snapshot.patterns, files),
    )
    with suppress(CachedRepoTreeNotFoundError, LocalEntryNotFoundError):
        # Without a cached listing, huggingface_hub treats a partial snapshot as complete. A download
        # caches the listing, but a read-only cache has to be used without one.
        if os.access(hub_constants.HF_HUB_CACHE, os.W_OK):
            hub.get_cached_repo_tree(repo_id, revision=revision)
        return hub.snapshot_download(
            repo_id, revision=revision, allow_patterns=patterns, local_files_only=True
        )
    with _create_download_lock():
        return hub.snapshot_download(repo_id, revision=revision, allow_patterns=patterns)


def _check_cached_files(source: HubFile | HubSnapshot, spec: PathSpec) -> None:
    """The hub's library checks a file when it downloads it, but a copy of the cache can be incomplete."""
    sizes = _get_listed_sizes(source)
    if isinstance(source, HubFile):
        names = _list_required_files(source.filename, spec)
    else:
        patterns = _select_patterns(source.patterns, list(sizes))
        names = list(filter_repo_objects(sizes, allow_patterns=patterns))
    for name in names:
        if cached_path := _find_cached_file(source, name):
            path = Path(cached_path)
            if path.stat().st_size < sizes[name] if name in sizes else is_truncated(path):
                raise SetupError(
                    f"the cached {name} of {source.repo_id} is truncated; "
                    f"delete {path.resolve()} to download it again"
                )


def _create_download_lock() -> FileLock:
    """Engine processes load concurrently. The lock keeps their progress bars from overwriting each other."""
    # Inside the hub's cache, which is the only directory that a download needs to be writable.
    return FileLock(Path(hub_constants.HF_HUB_CACHE, ".locks", "gateway-download.lock"))


def _check_local_path(path: str, spec: PathSpec) -> None:
    if spec.kind == "file" or (spec.kind == "optional_file" and path):
        for required_path in _list_required_files(path, spec):
            if not Path(required_path).is_file():
                raise SetupError(f"no such file: {required_path!r}")
        _check_local_weights([Path(path)])
    elif spec.kind in ("directory", "model") and not Path(path).is_dir():
        raise SetupError(f"no such directory: {path!r}")
    elif spec.kind == "model":
        names = [file.name for file in Path(path).glob("*")]
        patterns = _select_patterns(spec.patterns, names) or ()
        _check_local_weights(file for pattern in patterns for file in Path(path).glob(pattern))


def _check_local_weights(paths: Iterable[Path]) -> None:
    for path in paths:
        with suppress(OSError):  # its loader reports an unreadable file
            if is_truncated(path):
                raise SetupError(f"{path} is truncated")


@contextmanager
def _wrap_hub_errors(address: str) -> Iterator[None]:
    try:
        yield
    except Exception as error:  # huggingface_hub raises its own errors, those of its HTTP client, and OSError
        raise SetupError(f"{address}: {_describe_failure(address, error)}") from error


def _describe_failure(address: str, error: Exception) -> str:
    if _KYUTAI_VOICE_ENCODER.fullmatch(address):
        return (
            "Kyutai has not released this voice encoder, so its TTS cannot clone voices; "
            "use the voices in kyutai/tts-voices, or a VoxCpm module to clone"
        )
    match error:
        case GatedRepoError():
            return "gated; accept its terms on the hub and set HF_TOKEN"
        case RepositoryNotFoundError():
            return "no such repository (a private one needs HF_TOKEN)"
        case RevisionNotFoundError():
            return "no such revision in the repository"
        case RemoteEntryNotFoundError():
            return "no such file in the repository"
    return "cannot be fetched: " + " ".join(str(error.__cause__ or error).split())
