"""Applies a changed config to a running worker, completely or not at all."""

import asyncio
import logging
import operator
from collections.abc import Callable
from dataclasses import replace
from datetime import UTC, datetime
from typing import Never

from gateway.config.load import read_config
from gateway.config.worker import WorkerConfig
from gateway.errors import SetupError
from gateway.server.module_set import ModuleSet, create_modules
from gateway.server.options import WorkerOptions
from gateway.services.container import Services
from gateway.services.health import ReloadStatus
from gateway.supervisor.module_handle import ModuleHandle
from gateway.utils.asyncio_utils import TaskScope, open_task_scope
from gateway.utils.log_config import SecretRedactor, set_log_secrets
from gateway.utils.memory import release_unused_memory

log = logging.getLogger(__name__)

_RESTART_KEYS = ("data_dir", "log_dir", "instance_name", "cluster", "wyoming.listen", "wyoming.zeroconf")


class ConfigReloader:
    def __init__(
        self,
        services: Services,
        module_set: ModuleSet,
        options: WorkerOptions,
        *,
        check_server: Callable[[], object],
        update_server: Callable[[], None],
    ) -> None:
        """`check_server` may raise `SetupError`. `update_server` runs once `services` has the new config."""
        self.request_event = asyncio.Event()  # requests during a reload give one more
        self._services, self._module_set, self._options = services, module_set, options
        self._check_server, self._update_server = check_server, update_server

    async def run(self) -> Never:
        async with open_task_scope() as scope:
            while True:
                await self.request_event.wait()
                self.request_event.clear()
                self._record_status("loading")
                try:
                    await self._reload_config(scope)
                except SetupError as error:
                    log.error("the reload failed, and nothing has changed: %s", error)
                    self._record_status("failed", str(error))
                except Exception as error:  # the worker must keep serving
                    log.exception("the reload failed")
                    self._record_status("failed", repr(error))
                else:
                    log.info("reloaded the config")
                    self._record_status("applied")
                self._publish_metrics()
                release_unused_memory()  # the previous application is cyclic garbage

    async def _reload_config(self, scope: TaskScope) -> None:
        services, module_set = self._services, self._module_set
        config = await asyncio.to_thread(self._read_config)
        self._check_server()
        # Keys that were revoked stay redacted, since their clients may still send them.
        log_settings = self._options.log_settings
        secrets = tuple(dict.fromkeys([*log_settings.secrets, *config.get_api_keys()]))
        self._options = replace(self._options, log_settings=replace(log_settings, secrets=secrets))
        set_log_secrets(self._options.log_settings)
        previous_modules = {module.name: module for module in services.modules}
        modules = create_modules(config, self._options, services.metrics, services.modules)
        new_modules = [module for module in modules if module not in services.modules]
        try:
            services.add_modules(new_modules)
            await module_set.start_modules(new_modules)
            for module in new_modules:
                previous = previous_modules.get(module.name)
                if module.state == "waiting" and previous and previous.state != "waiting":
                    raise SetupError(f"modules.{module.name}: its backend is unreachable")
            services.apply_config(config, modules)
        except Exception:
            await module_set.stop_modules(new_modules, "the reload failed")
            services.remove_modules(new_modules)
            raise
        self._update_server()
        for module in modules:
            module.limits = config.limits
            if (previous := previous_modules.get(module.name)) and previous is not module:
                previous.set_successor(module)
        for previous in previous_modules.values():
            if previous not in modules:
                scope.start_task(self._retire_module(previous))

    def _read_config(self) -> WorkerConfig:
        current = self._services.config
        if self._options.config_path is None:
            return current
        config, report = read_config(self._options.config_path)
        for message in report.warnings + report.unknown_keys:
            log.warning("%s", message)
        if config is None or report.errors:
            raise SetupError("; ".join(report.errors))
        for key in _RESTART_KEYS:
            if operator.attrgetter(key)(config) != operator.attrgetter(key)(current):
                raise SetupError(f"{key}: a change needs a restart")
        return config

    async def _retire_module(self, module: ModuleHandle) -> None:
        await self._module_set.retire_module(module, self._services.config.limits.drain_s)
        self._services.remove_modules([module])
        self._publish_metrics()

    def _publish_metrics(self) -> None:
        """Modules of one name share their series."""
        self._services.metrics.clear_module_states()
        for module in self._services.modules:
            module.publish_metrics()

    def _record_status(self, state: str, error: str | None = None) -> None:
        error = error and SecretRedactor(self._options.log_settings.secrets).redact_secrets(error)
        self._services.reload_status = ReloadStatus(
            state, datetime.now(UTC).isoformat(timespec="milliseconds"), error
        )
