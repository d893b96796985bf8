"""The services of one worker, which every protocol receives. A reload updates them in place."""

from collections import Counter
from collections.abc import Iterable
from pathlib import Path

from gateway.config.modules.agent import AgentConfig
from gateway.config.registry import get_module_type
from gateway.config.worker import WorkerConfig
from gateway.services.conversation.agent import Agent
from gateway.services.health import ReloadStatus
from gateway.services.model_registry import ModelRegistry, is_permitted
from gateway.services.rooms.service import RoomService
from gateway.services.synthesis.service import SynthesisService
from gateway.services.uploads import UploadSpool
from gateway.services.voices.registry import VoiceRegistry
from gateway.services.voices.service import VoiceService
from gateway.supervisor.metrics import Metrics
from gateway.supervisor.module_handle import ModuleHandle


class Services:
    def __init__(self, config: WorkerConfig, modules: list[ModuleHandle], metrics: Metrics) -> None:
        self.config, self.metrics = config, metrics
        self.reload_status: ReloadStatus | None = None
        self.models = ModelRegistry()
        self.voices = VoiceService(self.models)
        self.synthesis = SynthesisService(config.openai, self.models, self.voices)
        self.rooms = RoomService(config.cluster)
        self.uploads = UploadSpool(config.limits)
        self._agents: dict[str, Agent] = {}
        self._conversation_counts = Counter[str]()
        self.add_modules(modules)
        self.apply_config(config, modules)

    @property
    def agents(self) -> dict[str, Agent]:
        """Those that the request's API key may use."""
        return {name: agent for name, agent in self._agents.items() if is_permitted(name)}

    def add_modules(self, modules: Iterable[ModuleHandle]) -> None:
        """Call it before they run. Requests reach them only after `apply_config`."""
        for module in modules:
            self.rooms.add_module(module)
            if module.module_type.task == "tts":
                registry = self.voices.registries[module] = VoiceRegistry(module, Path(self.config.data_dir))
                module.add_startup_hook(registry.load_voices)
                module.add_backend_down_hook(registry.validate_config)

    def remove_modules(self, modules: Iterable[ModuleHandle]) -> None:
        for module in modules:
            self.rooms.remove_module(module)
            self.voices.registries.pop(module, None)

    def apply_config(self, config: WorkerConfig, modules: list[ModuleHandle]) -> None:
        """Raise `SetupError` before anything changes."""
        first_names = {
            get_module_type(section).task: name for name, section in reversed(config.modules.items())
        }
        agents = {}
        for name, section in config.modules.items():
            if isinstance(section, AgentConfig):
                section = section.model_copy(
                    update={
                        "stt": section.stt or first_names["stt"],
                        "tts": section.tts or first_names["tts"],
                    }
                )
                if (agent := self._agents.get(name)) is None or agent.config != section:
                    agent = Agent(
                        name,
                        section,
                        self.models,
                        self.voices,
                        self.synthesis,
                        self.metrics,
                        self._conversation_counts,
                    )
                agents[name] = agent
        self.config, self.modules, self._agents = config, modules, agents
        self.models.set_modules(modules, config.openai.model_aliases)
        self.synthesis.config, self.uploads.limits = config.openai, config.limits
