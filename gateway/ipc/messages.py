"""The control messages between the API process and an engine process.

`StreamOptions` or an `RpcRequest` with a new id opens a stream. Its inputs and events use that id.
"""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

from gateway.config.base import ModuleConfig
from gateway.config.context import EngineContext
from gateway.errors import GatewayError
from gateway.streams import Capabilities
from gateway.utils.log_config import LogSettings

CONTROL_STREAM_ID = 0  # for messages that belong to no stream


@dataclass(frozen=True)
class EngineProcessArgs:
    """Sent on the engine process's standard input."""

    engine_path: str  # "package.module:Class"
    config: ModuleConfig
    context: EngineContext
    log_settings: LogSettings
    max_load: float
    fallback: EngineProcessArgs | None = None  # of the module whose engine is loaded beside this one


@dataclass(slots=True)
class EngineLoaded:
    capabilities: Capabilities
    step_timeout: float
    capacity: float  # as in StepStats


@dataclass(slots=True)
class EngineLoadFailed:
    reason: str


@dataclass(slots=True)
class BackendUnavailable:
    """The server that a `RemoteEngine` depends on is down."""

    reason: str


@dataclass(slots=True)
class Ping:
    pass


@dataclass(slots=True)
class Pong:
    busy_seconds: float  # since the oldest running job started


@dataclass(slots=True)
class StepStats:
    """Sent after each step or job."""

    seconds: float
    capacity: float  # the estimated number of live streams that the engine can serve in real time
    counter_increments: dict[str, int] = field(default_factory=dict)
    wait_seconds: Sequence[float] = ()  # for a worker, of each job in the batch that a client needs


@dataclass(slots=True)
class CapacityUpdate:
    """Sent when the estimate changes without a step."""

    capacity: float  # as in StepStats


@dataclass(slots=True)
class Credit:
    byte_count: int


@dataclass(slots=True)
class Cancel:
    pass


@dataclass(slots=True)
class StreamEnd:
    error: GatewayError | None = None
    result: Any = None  # of an RpcRequest
