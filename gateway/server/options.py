"""The command-line options of `gateway worker`."""

from dataclasses import dataclass
from pathlib import Path

from gateway.utils.log_config import LogSettings


@dataclass(frozen=True)
class WorkerOptions:
    addr: str
    port: int
    force_cpu: bool
    log_settings: LogSettings
    tls_cert: Path | None = None
    tls_key: Path | None = None
    config_path: Path | None = None  # None: the bundled default, which a reload leaves as it is
