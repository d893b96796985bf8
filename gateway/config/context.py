"""The settings that an engine needs from outside its module's own config section."""

from dataclasses import dataclass


@dataclass(frozen=True)
class EngineContext:
    name: str  # of the module
    device: str  # "auto", "cpu", "mps", "cuda" or "cuda:N", after --cpu is applied
    threads: int
    log_dir: str | None
    instance_name: str
