"""Addresses of files on the Hugging Face Hub."""

import re
from dataclasses import dataclass
from pathlib import Path
from urllib.parse import unquote

from gateway.config.base import FilePatterns, PathSpec
from gateway.errors import SetupError

# The revision follows the repository's name, because a file's name may contain "@".
_REPOSITORY = r"(?P<repo_id>[^/@]+/[^/@]+)(?:@(?P<revision>[^/@]+))?"


@dataclass(frozen=True)
class HubFile:
    repo_id: str
    filename: str
    revision: str | None = None  # a commit, tag or branch. None: the default branch


@dataclass(frozen=True)
class HubSnapshot:
    repo_id: str
    patterns: FilePatterns  # empty: every file
    revision: str | None = None


def parse_hub_address(value: str, spec: PathSpec) -> HubFile | HubSnapshot | None:
    """Return None for a value that is not fetched: a local path, a secret or plain text."""
    if spec.kind == "secret":
        return None
    if value.startswith("hf://"):
        if not (match := re.fullmatch(rf"hf://{_REPOSITORY}/(?P<file>.+)", value)):
            raise SetupError(
                f"{value!r} must be hf://OWNER/REPO/FILE, or hf-snapshot://OWNER/REPO for a directory; "
                "a revision is written REPO@REVISION"
            )
        return HubFile(match["repo_id"], match["file"], _get_revision(match))
    # Scripts interpret snapshot addresses themselves.
    if value.startswith("hf-snapshot://") and spec.kind != "script_value":
        if not (match := re.fullmatch(rf"hf-snapshot://{_REPOSITORY}(?:/(?P<pattern>.*))?", value)):
            raise SetupError(
                f"{value!r} must be hf-snapshot://OWNER/REPO, with an optional @REVISION and /PATTERN"
            )
        patterns = (match["pattern"],) if match["pattern"] else spec.patterns
        return HubSnapshot(match["repo_id"], patterns, _get_revision(match))
    # For a model, a bare OWNER/REPO is a repository id, unless OWNER is a local directory.
    is_repo_id = spec.kind == "model" and re.fullmatch(r"\w[\w.-]*/[\w.-]+(?:@[^/@]+)?", value)
    if is_repo_id and not Path(value).parent.is_dir():
        return parse_hub_address(f"hf-snapshot://{value}", spec)
    return None


def _get_revision(match: re.Match[str]) -> str | None:
    """A slash in a revision is written %2F, as in the hub's URLs."""
    return match["revision"] and unquote(match["revision"])
