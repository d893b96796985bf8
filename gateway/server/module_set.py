"""The running modules of a worker, and their replacement when the config changes."""

import asyncio
import logging
from collections.abc import Collection, Iterable
from typing import Any, Never

from gateway.config.base import ModuleConfig
from gateway.config.context import EngineContext
from gateway.config.registry import get_module_type
from gateway.config.worker import WorkerConfig
from gateway.errors import UnavailableError
from gateway.ipc.messages import EngineProcessArgs
from gateway.server.options import WorkerOptions
from gateway.supervisor.metrics import Metrics
from gateway.supervisor.module_handle import ModuleHandle
from gateway.utils.asyncio_utils import run_until_first_complete, wait_while
from gateway.utils.system import get_cpu_count

log = logging.getLogger(__name__)

FLUSH_TIMEOUT_SECONDS = 3.0  # after a drain's timeout, for live transcriptions to emit their final words
_POLL_SECONDS = 0.1


def create_modules(
    config: WorkerConfig,
    options: WorkerOptions,
    metrics: Metrics,
    current_modules: Iterable[ModuleHandle] = (),
) -> list[ModuleHandle]:
    """Each of `current_modules` whose engine is unchanged is reused."""
    previous_modules = {module.name: module for module in current_modules}
    names = [name for name, module_config in config.modules.items() if get_module_type(module_config).engine]

    def build_process_args(name: str) -> EngineProcessArgs:
        module_config = config.modules[name]
        device = "cpu" if options.force_cpu else module_config.device
        thread_count = module_config.threads or _get_default_thread_count(module_config, len(names))
        # A recognizer also detects languages with its fallback, so it loads a copy.
        is_recognizer = get_module_type(module_config).task == "stt"
        fallback_name = module_config.fallback_module_name if is_recognizer else None
        return EngineProcessArgs(
            get_module_type(module_config).engine,
            module_config,
            EngineContext(name, device, thread_count, config.log_dir, config.instance_name),
            options.log_settings,
            config.limits.max_load,
            build_process_args(fallback_name) if fallback_name else None,
        )

    def get_or_create_module(name: str) -> ModuleHandle:
        args, previous = build_process_args(name), previous_modules.get(name)
        if previous and _has_same_engine(previous.args, args):
            return previous
        module = ModuleHandle(get_module_type(args.config), args, config.limits, metrics)
        if previous and previous.state != "standby":
            module.request_preload()
        return module

    return [get_or_create_module(name) for name in names]


def _get_default_thread_count(config: ModuleConfig, module_count: int) -> int:
    """Each of Mimi's small operators waits for all of its threads, so one preempted thread stalls a room."""
    shares_cores = get_module_type(config).task == "codec" and module_count > 1
    return max(get_cpu_count() // 2, 1) if shares_cores else get_cpu_count()


def _has_same_engine(first: EngineProcessArgs | None, second: EngineProcessArgs | None) -> bool:
    if not (first and second):
        return first is second
    is_equal = (first.config, first.max_load) == (second.config, second.max_load)
    return is_equal and _has_same_engine(first.fallback, second.fallback)


class ModuleSet:
    """Every module with a task: the current ones, those that are loading to replace one, and the replaced."""

    def __init__(self) -> None:
        self._tasks: dict[ModuleHandle, asyncio.Task[None]] = {}
        self._failure: asyncio.Future[Never] = asyncio.Future()

    @property
    def modules(self) -> Collection[ModuleHandle]:
        return self._tasks.keys()

    async def start_modules(self, modules: Collection[ModuleHandle]) -> None:
        """Return once all have started. Raise the `SetupError` of one that cannot."""

        async def wait_until_started() -> None:
            for module in modules:
                await module.wait_until_started()

        for module in modules:
            module.share_cores_with(self.modules)
            self._tasks[module] = asyncio.create_task(module.run())
        tasks = [self._tasks[module] for module in modules]
        await run_until_first_complete(*map(wait_for_failure, tasks), wait_until_started())
        for task in tasks:
            task.add_done_callback(self._record_failure)

    async def wait_for_failure(self) -> Never:
        await asyncio.shield(self._failure)

    async def stop_modules(self, modules: Collection[ModuleHandle], message: str) -> None:
        tasks = [self._tasks[module] for module in modules if module in self._tasks]
        for module in modules:
            module.close_streams(UnavailableError(message))
        for task in tasks:
            task.cancel()
        await asyncio.gather(*tasks, return_exceptions=True)
        for module in list(modules):
            self._tasks.pop(module, None)

    async def retire_module(self, module: ModuleHandle, drain_seconds: float) -> None:
        """Uploads and whole texts always finish. Live streams get `drain_seconds`."""
        await _wait_until_idle(module, drain_seconds)
        await wait_while(lambda: module.has_finite_work, None, _POLL_SECONDS)
        module.finish_live_transcriptions()
        await _wait_until_idle(module, FLUSH_TIMEOUT_SECONDS)
        await self.stop_modules([module], f"module {module.name} is restarting with a new config")
        log.info("%s: the previous engine has stopped", module.name)

    def _record_failure(self, task: asyncio.Task[None]) -> None:
        if not (task.cancelled() or self._failure.done()) and (error := task.exception()):
            self._failure.set_exception(error)


async def wait_for_failure(task: asyncio.Task[Any]) -> None:
    """Raise the error of `task`. A cancellation leaves `task` running."""
    await asyncio.wait([task])
    task.result()


async def _wait_until_idle(module: ModuleHandle, timeout_seconds: float) -> None:
    def is_busy() -> bool:
        status = module.get_status()
        return bool(status.used_slots or status.waiter_count) or status.state == "starting"

    await wait_while(is_busy, timeout_seconds, _POLL_SECONDS)
