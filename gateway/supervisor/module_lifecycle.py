"""Keeps a module's engine process running: at startup, after a failure, and on demand."""

import asyncio
import logging
import time
from abc import ABC, abstractmethod
from collections.abc import Awaitable, Callable
from typing import Any, Literal

from gateway.config.worker import LimitsConfig
from gateway.errors import GatewayError, SetupError, UnavailableError
from gateway.ipc.messages import BackendUnavailable, EngineProcessArgs
from gateway.streams import Capabilities
from gateway.supervisor.admission import AdmissionController
from gateway.supervisor.engine_process import EngineProcess
from gateway.supervisor.metrics import ModuleMetrics
from gateway.utils.asyncio_utils import run_until_first_complete

log = logging.getLogger(__name__)

_HEALTH_CHECK_SECONDS = 0.5
_MAX_BACKOFF_SECONDS = 30.0

# In "standby" the module has no process, and a request moves it to "starting". Both count as healthy.
type EngineState = Literal["loading", "ready", "restarting", "waiting", "standby", "starting"]
type ModuleState = EngineState | Literal["draining"]
type ModuleHook = Callable[[], Awaitable[None]]

SERVING_STATES = frozenset({"ready", "standby", "starting"})


class ModuleLifecycle(ABC):
    def __init__(self, args: EngineProcessArgs, limits: LimitsConfig, metrics: ModuleMetrics) -> None:
        self.name, self.config, self.args = args.context.name, args.config, args
        self.limits, self.metrics = limits, metrics
        self.has_loaded = False  # so `capabilities` are known
        self._capabilities = Capabilities()
        self._state: EngineState = "loading" if self.config.preload else "standby"
        self._is_draining = False
        self._admission = AdmissionController(self.config.slot_count)
        self._last_use_time = time.monotonic()
        self._state_event = asyncio.Event()  # replaced at each change
        self._started_event = asyncio.Event()
        self._startup_hooks: list[ModuleHook] = []
        self._startup_task: asyncio.Task[Any] | None = None
        self._backend_down_event = asyncio.Event()
        self._backend_down_hooks: list[ModuleHook] = []

    @property
    def capabilities(self) -> Capabilities:
        """Of the engine that loaded last."""
        return self._capabilities

    @property
    def state(self) -> ModuleState:
        return "draining" if self._is_draining else self._state

    def add_startup_hook(self, hook: ModuleHook) -> None:
        """`hook` runs after each load of the engine, before the module serves. It may use `call_engine`.

        If it raises `UnavailableError`, the module waits for its backend and the engine is loaded again.
        """
        self._startup_hooks.append(hook)

    def add_backend_down_hook(self, hook: ModuleHook) -> None:
        """`hook` runs once, when the backend is first down, which defers the startup hooks indefinitely.

        The config's files have been fetched by then. A `SetupError` from it stops the worker.
        """
        self._backend_down_hooks.append(hook)

    def request_preload(self) -> None:
        """Before `run`: load the engine at once, even if the config leaves that to the first request."""
        self._state = "loading"

    async def wait_until_started(self) -> None:
        """Return after the first load, or once the module is in standby or waiting for its backend."""
        await self._started_event.wait()

    def publish_metrics(self) -> None:
        self.metrics.set_module_state(self._state in SERVING_STATES, self.config.slot_count)

    def start_drain(self) -> None:
        """Reject new streams, except those of requests that were `admitted_before_drain`."""
        self._is_draining = True

    def close_streams(self, error: GatewayError) -> None:
        for stream in list(self._admission.streams.values()):
            stream.close(error)

    async def run(self) -> None:
        """Keep an engine process running. Raise `SetupError` if one that loads at startup cannot."""
        try:
            await run_until_first_complete(self._supervise_engine(), self._run_backend_down_hooks())
        finally:
            self._is_draining = True
            self._state_event.set()
            self._state = "restarting"

    @abstractmethod
    def _on_stream_message(self, stream_id: int, message: Any) -> None: ...

    @abstractmethod
    def _close_idle_streams(self) -> None: ...

    async def _wait_for_engine(self) -> None:
        """Start the engine if it is in standby, and return once that has succeeded or failed."""
        self._last_use_time = time.monotonic()
        while self._state in ("standby", "starting") and asyncio.current_task() is not self._startup_task:
            if self._state == "standby":
                self._set_state("starting")
            await self._state_event.wait()

    async def _supervise_engine(self) -> None:
        backoff_seconds = 0.25
        if self._state != "loading":
            self._started_event.set()
        while True:
            while self._state == "standby":
                await self._state_event.wait()
            start_time = time.monotonic()
            try:
                if await self._run_engine_process():
                    continue
            except SetupError as error:
                if not (self._started_event.is_set() or self._backend_down_event.is_set()):
                    raise
                log.error("%s", error)
                if self._state == "starting":
                    self._set_state("restarting")
            except UnavailableError as error:
                self._on_backend_down(error.message)
            was_stable = time.monotonic() - start_time > 2 * _MAX_BACKOFF_SECONDS
            backoff_seconds = 0.5 if was_stable else min(2 * backoff_seconds, _MAX_BACKOFF_SECONDS)
            await asyncio.sleep(backoff_seconds)

    def _build_unavailable_error(self) -> UnavailableError:
        state = "waiting for its backend" if self.state == "waiting" else self.state
        return UnavailableError(f"module {self.name} is {state}")

    def _on_message(self, stream_id: int, message: Any) -> None:
        if isinstance(message, BackendUnavailable):
            self._on_backend_down(message.reason)
        else:
            self._on_stream_message(stream_id, message)

    def _on_backend_down(self, reason: str) -> None:
        log.warning("%s: %s; its routes answer 503 until it is back", self.name, reason)
        self._set_state("waiting")
        self.close_streams(self._build_unavailable_error())
        self._backend_down_event.set()

    async def _run_backend_down_hooks(self) -> None:
        """Never returns."""
        await self._backend_down_event.wait()
        for hook in self._backend_down_hooks:
            await hook()
        self._started_event.set()
        await asyncio.Future()

    async def _run_engine_process(self) -> bool:
        """Return True if the process was ended for being idle."""
        self._process = process = EngineProcess(self._on_message)
        async with process.spawn(self.args):
            self._capabilities = process.loaded.capabilities
            if failure := await run_until_first_complete(self._run_startup_hooks(), self._monitor_process()):
                self.close_streams(GatewayError(failure))
                raise SetupError(f"modules.{self.name}: {failure} while loading")
            self._admission.capacity, self._last_use_time = process.loaded.capacity, time.monotonic()
            self._set_state("ready")
            self._started_event.set()
            log.info("%s: ready in process %d", self.name, process.pid)
            if (failure := await self._monitor_process()) is None:
                log.info("%s: unloaded after %g s without a request", self.name, self.config.idle_unload_s)
            elif not process.is_backend_down:  # otherwise the next process waits for the backend
                log.error("%s: %s; restarting it", self.name, failure)
                self._set_state("restarting")
                self.metrics.record_restart()
                self.close_streams(GatewayError(f"module {self.name} failed and is restarting"))
        return failure is None

    async def _run_startup_hooks(self) -> None:
        self._startup_task = asyncio.current_task()
        for hook in self._startup_hooks:
            await hook()

    async def _monitor_process(self) -> str | None:
        """Return the reason once the engine process has failed, or None once the module is in standby."""
        process, admission = self._process, self._admission
        while True:
            step_timeout = self.limits.step_timeout_s or process.loaded.step_timeout
            has_work = bool(admission.streams) or process.is_busy
            if failure := await process.check_health(_HEALTH_CHECK_SECONDS, step_timeout, has_work):
                return failure
            self._close_idle_streams()
            admission.notify_next_waiter()
            if admission.used_slot_count or admission.waiter_count or self._state != "ready":
                self._last_use_time = time.monotonic()
            elif time.monotonic() - self._last_use_time > (self.config.idle_unload_s or float("inf")):
                self._set_state("standby")
                return None

    def _set_state(self, state: EngineState) -> None:
        self._state = state
        self.has_loaded |= state == "ready"
        self._state_event.set()
        self._state_event = asyncio.Event()
        self.publish_metrics()
