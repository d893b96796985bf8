"""The responses of the HTTP routes."""

from dataclasses import dataclass
from typing import Any

from gateway.client.errors import Rejected
from gateway.streams import Task

_TASK_NAMES = {
    "stt": "speech to text",
    "tts": "text to speech",
    "duplex": "duplex",
    "codec": "rooms",
    "agent": "conversations",
}


@dataclass(frozen=True)
class ModuleHealth:
    type: str
    task: Task
    state: str  # loading, ready, standby, starting, restarting, waiting or draining
    routes: list[str]
    used_slots: int
    total_slots: int
    waiting: int
    details: dict[str, Any]  # the module's whole entry, including engine-specific fields


@dataclass(frozen=True)
class Health:
    status: str  # ok, degraded, loading, draining or down
    ready: bool
    modules: dict[str, ModuleHealth]
    raw: dict[str, Any]  # the whole response

    def find(self, task: Task, name: str | None = None) -> ModuleHealth:
        """Return the module `name`, or the first module for `task`. Raise `Rejected` if there is none."""
        tasks = (task, "agent") if task == "duplex" else (task,)  # an agent's route is the duplex protocol
        candidates = {key: module for key, module in self.modules.items() if module.task in tasks}
        if not candidates:
            raise Rejected(f"this server has no module for {_TASK_NAMES[task]}")
        if name is not None and name not in candidates:
            names = ", ".join(candidates)
            raise Rejected(f"no module for {_TASK_NAMES[task]} is named {name!r}; available: {names}")
        return candidates[name or next(iter(candidates))]


@dataclass(frozen=True)
class Voice:
    id: str
    model: str
    language: str | None
    source: str  # "model", "config" or "upload"
    is_default: bool  # of its module


@dataclass(frozen=True)
class Room:
    id: str
    listeners: int
    producer: bool
