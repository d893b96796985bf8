"""The checks of `gateway validate` that go beyond the config's text and the existence of its files."""

from collections.abc import Callable, Iterator
from functools import partial
from importlib.util import find_spec

import uvloop

from gateway.config.address import parse_hub_address
from gateway.config.base import FILE, CloningTtsModuleConfig, ModuleConfig, OfflineSttModuleConfig
from gateway.config.modules.parakeet import ParakeetConfig
from gateway.config.worker import WorkerConfig
from gateway.engines.languages import resolve_default_language
from gateway.errors import SetupError
from gateway.services.voices.config_sources import read_configured_voices
from gateway.services.voices.lexicon import read_pronunciations
from gateway.text.language import is_auto_language
from gateway.utils.extras import describe_missing_package
from gateway.utils.log_config import LogSettings, set_up_logging

_OPTIONAL_PACKAGES = {"Piper": "piper_tts", "VoxCpm": "voxcpm"}  # by module type


def iter_config_errors(config: WorkerConfig, may_download: bool) -> Iterator[str]:
    """Yield the errors that would stop a worker, as far as they can be found without loading a model."""
    has_rooms = any(module.type == "Mimi" for module in config.modules.values())
    if config.cluster.redis_url and has_rooms and not find_spec("redis"):
        yield f"cluster.redis_url: {describe_missing_package('redis')}"
    checks: list[Callable[[ModuleConfig], object]] = [
        _check_packages,
        _check_language,
        read_pronunciations,
        partial(_check_voices, may_download=may_download),
    ]
    for name, module in config.modules.items():
        for check in checks:
            try:
                check(module)
            except SetupError as error:
                yield f"modules.{name}: {error}"


def load_modules(config: WorkerConfig) -> None:
    """Start every module as a worker does, without listening, and stop it. Raises `SetupError`."""
    from gateway.server.module_set import ModuleSet, create_modules
    from gateway.server.options import WorkerOptions
    from gateway.services.container import Services
    from gateway.supervisor.metrics import Metrics

    async def run_modules() -> None:
        metrics, module_set = Metrics(), ModuleSet()
        modules = create_modules(config, WorkerOptions("", 0, False, log_settings), metrics)
        Services(config, modules, metrics)  # they add their startup hooks
        for module in modules:
            module.request_preload()
        try:
            await module_set.start_modules(modules)
        finally:
            await module_set.stop_modules(modules, "the check has ended")

    log_settings = LogSettings("warn", False, config.log_dir, config.instance_name)
    set_up_logging(log_settings)
    uvloop.run(run_modules())


def _check_packages(module: ModuleConfig) -> None:
    is_builtin_tts_script = module.type == "Py" and not getattr(module, "script", None)
    package = "moshi" if is_builtin_tts_script else _OPTIONAL_PACKAGES.get(module.type)
    if package and not find_spec(package):
        raise SetupError(describe_missing_package(package))


def _check_voices(module: ModuleConfig, may_download: bool) -> None:
    addresses = [getattr(module, key, None) or "" for key in ("clips_dir", "voices_file")]
    if isinstance(module, CloningTtsModuleConfig):
        addresses += module.voices.values()
    if may_download or not any(parse_hub_address(address, FILE) for address in addresses):
        read_configured_voices(module)


def _check_language(module: ModuleConfig) -> None:
    if isinstance(module, OfflineSttModuleConfig) and not is_auto_language(module.language):
        resolve_default_language(module.language, _get_languages(module))


def _get_languages(module: OfflineSttModuleConfig) -> tuple[str, ...] | None:
    """Return the languages of the module's model family, or None if only the loaded engine knows them."""
    if isinstance(module, ParakeetConfig):
        from gateway.engines.parakeet.vocabulary import resolve_languages

        return resolve_languages(module.languages)
    if module.type == "Qwen3Asr":
        from gateway.engines.qwen3.prompt import LANGUAGES

        return LANGUAGES
    if module.type == "Whisper":
        from gateway.engines.whisper.vocabulary import ALL_LANGUAGES

        return ALL_LANGUAGES
    return None
