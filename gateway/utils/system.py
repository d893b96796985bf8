"""The CPU and file limits of the process."""

import math
import os
import resource
import sys
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

_LOW_PRIORITY_NICENESS = 7
_CGROUP_LIST_FILE, _CGROUP_DIRECTORY = Path("/proc/self/cgroup"), Path("/sys/fs/cgroup")


def get_cpu_count(list_file: Path = _CGROUP_LIST_FILE, cgroup_directory: Path = _CGROUP_DIRECTORY) -> int:
    """A process with a CPU quota sees every core of its host, and is throttled if it uses them all."""
    quotas = filter(None, map(_read_cpu_quota, _iter_cpu_cgroups(list_file, cgroup_directory)))
    return min([os.process_cpu_count() or 1, *quotas])


def _iter_cpu_cgroups(list_file: Path, cgroup_directory: Path) -> Iterator[Path]:
    """Yield the process's cgroups and their ancestors. In a container, only the root may be mounted."""
    for line in list_file.read_text().splitlines() if list_file.exists() else []:
        _, controllers, name = line.split(":", 2)
        if not controllers or "cpu" in controllers.split(","):  # cgroup v2 lists no controllers
            cgroup = Path(name.lstrip("/"))
            yield from (cgroup_directory / controllers / path for path in (cgroup, *cgroup.parents))


def _read_cpu_quota(directory: Path) -> int | None:
    """Return the quota in whole cores, or None for no limit, which is "max" in cgroup v2 and -1 in v1."""
    for names in (["cpu.max"], ["cpu.cfs_quota_us", "cpu.cfs_period_us"]):
        with suppress(OSError):
            quota, period = " ".join((directory / name).read_text() for name in names).split()
            return math.ceil(int(quota) / int(period)) if quota.isdigit() else None
    return None


def lower_thread_priority() -> None:
    """Give the calling thread a fifth of the CPU weight of others. Only Linux has priorities by thread."""
    if sys.platform == "linux":
        with suppress(OSError):  # a sandbox may forbid it
            os.nice(_LOW_PRIORITY_NICENESS)


def raise_open_file_limit() -> None:
    """Each connection takes a file descriptor, and the default soft limit is 1,024."""
    _, hard_limit = resource.getrlimit(resource.RLIMIT_NOFILE)
    with suppress(ValueError):  # macOS reports an unlimited hard limit, and rejects it as the soft limit
        resource.setrlimit(resource.RLIMIT_NOFILE, (hard_limit, hard_limit))
