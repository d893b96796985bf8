"""The cache directory for converted weights."""

import hashlib
import json
import logging
import shutil
from collections.abc import Callable, Iterable
from pathlib import Path

from filelock import FileLock
from huggingface_hub import cached_assets_path

log = logging.getLogger(__name__)

_SIZES_FILE = ".sizes.json"  # of the other files in a converted directory


def get_cache_directory(name: str = "default") -> Path:
    """Return a directory under HF_HOME, so that one volume holds both downloaded and converted weights.

    The directory is created if it is missing. If it exists, nothing is written.
    """
    return cached_assets_path("gateway", subfolder=name)


def convert_once(sources: Iterable[Path], cache_name: str, convert: Callable[[Path], None]) -> Path:
    """Return the cached directory for the files `sources`. If it is missing, `convert` must create it."""
    files = sorted(path.resolve() for path in sources if path.is_file())
    fingerprint = repr([(str(path), path.stat().st_size, path.stat().st_mtime_ns) for path in files])
    target = get_cache_directory(cache_name) / hashlib.sha256(fingerprint.encode()).hexdigest()[:24]
    if _is_complete(target):  # it appears atomically, so a warm cache needs no lock and may be read-only
        return target
    if target.is_dir():
        log.warning("a file in %s is truncated or missing", target)
    with FileLock(target.with_suffix(".lock")):
        if not _is_complete(target):
            log.info("converting the weights to the %s format; this happens once", cache_name)
            partial = target.with_suffix(".partial")
            try:
                convert(partial)
                sizes = {path.name: path.stat().st_size for path in partial.iterdir() if path.is_file()}
                (partial / _SIZES_FILE).write_text(json.dumps(sizes))
                shutil.rmtree(target, ignore_errors=True)
                partial.rename(target)
            finally:
                shutil.rmtree(partial, ignore_errors=True)
    return target


def _is_complete(directory: Path) -> bool:
    """A power failure or an interrupted copy of the cache can truncate a file."""
    if not (directory / _SIZES_FILE).exists():  # converted by an earlier release
        return directory.is_dir()
    try:
        sizes = json.loads((directory / _SIZES_FILE).read_bytes())
        return all((directory / name).stat().st_size == size for name, size in sizes.items())
    except OSError, ValueError:
        return False
