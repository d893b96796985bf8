"""The registry of module types: the built-in ones, and those of `gateway.engines` entry points.

Engines are named, not imported, so that neither the API process nor `gateway validate` loads their libraries.
"""

import functools
import re
from dataclasses import dataclass
from importlib.metadata import EntryPoint, EntryPoints, entry_points
from typing import TYPE_CHECKING, Literal

from gateway.config.base import ModuleConfig, PathModuleConfig, TtsModuleConfig
from gateway.config.modules import (
    agent,
    hibari,
    kokoro,
    kyutai,
    parakeet,
    piper,
    qwen3,
    remote,
    scripts,
    voxcpm,
    whisper,
)
from gateway.errors import SetupError

if TYPE_CHECKING:
    from gateway.streams import Task

type MoshiType = Literal["Asr", "BatchedAsr", "Tts", "Lm", "Py", "PyBatchedAsr", "PyPost", "Mimi"]

_DEFAULT_MOSHI_TYPES: dict[Task, MoshiType] = {
    "stt": "BatchedAsr",
    "tts": "Py",
    "duplex": "Lm",
    "codec": "Mimi",
    "call": "PyPost",
    "agent": "Lm",
}
_ENTRY_POINT_GROUP = "gateway.engines"
# The tasks that a plugin may have, and the config class whose keys the routes of each one read.
_PLUGIN_CONFIG_BASES = {"stt": PathModuleConfig, "tts": TtsModuleConfig, "duplex": PathModuleConfig}


@dataclass(frozen=True, kw_only=True)
class ModuleType:
    name: str  # the value of a module's `type` key
    task: Task
    config: type[ModuleConfig]
    engine: str  # "package.module:Class", called with (config, EngineContext) in the engine process
    moshi_type_override: MoshiType | None = None

    @property
    def moshi_type(self) -> MoshiType:
        """The moshi-server module type whose routes and metrics this type serves."""
        return self.moshi_type_override or _DEFAULT_MOSHI_TYPES[self.task]


# Rows may share a name if they share a config class with a `task` key, which then selects the row.
BUILT_IN_MODULE_TYPES = [
    ModuleType(
        name="Asr",
        task="stt",
        config=kyutai.AsrConfig,
        engine="gateway.engines.kyutai.stt:KyutaiStt",
        moshi_type_override="Asr",
    ),
    ModuleType(
        name="BatchedAsr",
        task="stt",
        config=kyutai.BatchedAsrConfig,
        engine="gateway.engines.kyutai.stt:KyutaiStt",
    ),
    ModuleType(
        name="Tts",
        task="tts",
        config=kyutai.TtsConfig,
        engine="gateway.engines.kyutai.tts:KyutaiTts",
        moshi_type_override="Tts",
    ),
    ModuleType(
        name="Lm",
        task="duplex",
        config=kyutai.LmModuleConfig,
        engine="gateway.engines.kyutai.duplex:KyutaiDuplex",
    ),
    ModuleType(
        name="Py",
        task="tts",
        config=scripts.PyConfig,
        engine="gateway.engines.scripts.tts:ScriptTts",
    ),
    ModuleType(
        name="PyBatchedAsr",
        task="stt",
        config=scripts.PyBatchedAsrConfig,
        engine="gateway.engines.scripts.stt:ScriptStt",
        moshi_type_override="PyBatchedAsr",
    ),
    ModuleType(
        name="PyPost",
        task="call",
        config=scripts.PyPostConfig,
        engine="gateway.engines.scripts.post:ScriptPost",
    ),
    ModuleType(
        name="Mimi",
        task="codec",
        config=kyutai.MimiConfig,
        engine="gateway.engines.mimi:MimiEngine",
    ),
    # It has no engine, and runs in the API process.
    ModuleType(name="Agent", task="agent", config=agent.AgentConfig, engine=""),
    ModuleType(
        name="Parakeet",
        task="stt",
        config=parakeet.ParakeetConfig,
        engine="gateway.engines.parakeet.engine:Parakeet",
    ),
    ModuleType(
        name="Whisper",
        task="stt",
        config=whisper.WhisperConfig,
        engine="gateway.engines.whisper.engine:Whisper",
    ),
    ModuleType(
        name="Hibari",
        task="tts",
        config=hibari.HibariConfig,
        engine="gateway.engines.hibari.engine:Hibari",
    ),
    ModuleType(
        name="Kokoro",
        task="tts",
        config=kokoro.KokoroConfig,
        engine="gateway.engines.kokoro.engine:Kokoro",
    ),
    ModuleType(
        name="Piper",
        task="tts",
        config=piper.PiperConfig,
        engine="gateway.engines.piper.engine:Piper",
    ),
    ModuleType(
        name="Qwen3Asr",
        task="stt",
        config=qwen3.Qwen3AsrConfig,
        engine="gateway.engines.qwen3.engine:Qwen3Asr",
    ),
    ModuleType(
        name="VoxCpm",
        task="tts",
        config=voxcpm.VoxCpmConfig,
        engine="gateway.engines.voxcpm.engine:VoxCpm",
    ),
    ModuleType(
        name="Remote",
        task="stt",
        config=remote.RemoteConfig,
        engine="gateway.engines.remote.stt:RemoteStt",
    ),
    ModuleType(
        name="Remote",
        task="tts",
        config=remote.RemoteConfig,
        engine="gateway.engines.remote.tts:RemoteTts",
    ),
]


def get_module_type_names() -> list[str]:
    """Return the built-in names, and then those of the plugins, without importing any plugin."""
    names = [module_type.name for module_type in BUILT_IN_MODULE_TYPES] + sorted(_get_entry_points().names)
    return list(dict.fromkeys(names))


def is_module_type_name(name: str) -> bool:
    return any(_is_same_name(name, known_name) for known_name in get_module_type_names())


def find_module_type(name: str, task: object = None) -> ModuleType | None:
    """Look up `name`, ignoring case and underscores. `task` selects among rows that share the name.

    Only a plugin with that name is imported. Raise `SetupError` if it is invalid or its name is ambiguous.
    """
    rows = [module_type for module_type in BUILT_IN_MODULE_TYPES if _is_same_name(module_type.name, name)]
    plugins = [entry_point for entry_point in _get_entry_points() if _is_same_name(entry_point.name, name)]
    if plugins and (rows or len(plugins) > 1):
        providers = [f"the built-in type {row.name}" for row in rows[:1]]
        providers += sorted(map(_describe_entry_point, plugins))
        raise SetupError(f"type {name!r} is ambiguous: it names {' and '.join(providers)}")
    if plugins:
        return _load_plugin(plugins[0])
    return min(rows, key=lambda row: row.task != task, default=None)


def get_module_type(config: ModuleConfig) -> ModuleType:
    """Return the type of a validated section."""
    module_type = find_module_type(config.type, getattr(config, "task", None))
    assert module_type, config.type
    return module_type


def _is_same_name(name: str, other_name: str) -> bool:
    return name.replace("_", "").lower() == other_name.replace("_", "").lower()


@functools.cache
def _get_entry_points() -> EntryPoints:
    return entry_points(group=_ENTRY_POINT_GROUP)


def _describe_entry_point(entry_point: EntryPoint) -> str:
    assert entry_point.dist
    distribution = f"{entry_point.dist.name} {entry_point.dist.version}"
    return f"the entry point '{entry_point.name} = {entry_point.value}' of the distribution {distribution}"


def _load_plugin(entry_point: EntryPoint) -> ModuleType:
    try:
        module_type = _validate_plugin(entry_point.load(), entry_point.name)
        module_type.config.model_json_schema()  # pydantic defers the errors of a class until its first use
    except (Exception, SystemExit) as error:  # a plugin's import may raise anything
        cause = str(error) if isinstance(error, SetupError) else f"{type(error).__name__}: {error}"
        message = f"cannot load {_describe_entry_point(entry_point)}: {' '.join(cause.split())}"
        raise SetupError(message) from error
    return module_type


def _validate_plugin(value: object, entry_point_name: str) -> ModuleType:
    if not isinstance(value, ModuleType):
        raise SetupError(f"its value must be a gateway.config.registry.ModuleType; got {value!r}")
    if not (re.fullmatch(r"[A-Za-z0-9]+", value.name) and _is_same_name(value.name, entry_point_name)):
        raise SetupError(f"name must be alphanumeric and match the entry point's name; got {value.name!r}")
    if not (config_base := _PLUGIN_CONFIG_BASES.get(value.task)):
        raise SetupError(f"task must be one of {', '.join(_PLUGIN_CONFIG_BASES)}; got {value.task!r}")
    if not (isinstance(value.config, type) and issubclass(value.config, config_base)):
        raise SetupError(f"config must be a subclass of {config_base.__name__}; got {value.config!r}")
    if not (isinstance(value.engine, str) and re.fullmatch(r"[\w.]+:[\w.]+", value.engine)):
        raise SetupError(f"engine must be a string 'package.module:Class'; got {value.engine!r}")
    return value
