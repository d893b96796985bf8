"""The health of a worker, derived from the states of its modules."""

from dataclasses import dataclass
from typing import Literal

from gateway.supervisor.module_handle import ModuleHandle
from gateway.supervisor.module_lifecycle import SERVING_STATES

type WorkerState = Literal["ok", "degraded", "down", "loading", "draining"]


@dataclass(frozen=True)
class ReloadStatus:
    state: str  # "loading", "applied" or "failed"
    time: str
    error: str | None


def get_worker_state(modules: list[ModuleHandle]) -> WorkerState:
    states = {module.state for module in modules}
    if "draining" in states or any(module.get_status().is_shutting_down for module in modules):
        return "draining"
    if "loading" in states:
        return "loading"
    if states <= SERVING_STATES:
        return "ok"
    return "degraded" if states & SERVING_STATES else "down"


def is_worker_ready(modules: list[ModuleHandle]) -> bool:
    """Return True if a load balancer should send requests to this worker."""
    return get_worker_state(modules) in ("ok", "degraded")
