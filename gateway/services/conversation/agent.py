"""One Agent module: its language model, its speech modules and its conversation slots."""

from collections import Counter
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager

from gateway.config.modules.agent import AgentConfig
from gateway.errors import NO_FREE_CHANNELS, OverloadedError
from gateway.services.conversation.chat_client import ChatClient
from gateway.services.model_registry import ModelRegistry, permitted_modules
from gateway.services.synthesis.service import SynthesisService
from gateway.services.voices.service import VoiceService
from gateway.supervisor.metrics import Metrics
from gateway.supervisor.module_handle import ModuleHandle
from gateway.supervisor.module_lifecycle import SERVING_STATES, ModuleState
from gateway.supervisor.quotas import current_quota


class Agent:
    def __init__(
        self,
        name: str,
        config: AgentConfig,
        models: ModelRegistry,
        voices: VoiceService,
        synthesis: SynthesisService,
        metrics: Metrics,
        conversation_counts: Counter[str],
    ) -> None:
        """`config` names both speech modules. `conversation_counts` outlives a reload."""
        self.name, self.config = name, config
        self.models, self.voices, self.synthesis, self.metrics = models, voices, synthesis, metrics
        self.chat = ChatClient(name, config.llm)
        self._conversation_counts = conversation_counts
        metrics.conversations.labels(name).set_function(lambda: conversation_counts[name])

    @property
    def stt(self) -> ModuleHandle:
        return self.models.get_module(str(self.config.stt))

    @property
    def tts(self) -> ModuleHandle:
        return self.models.get_module(str(self.config.tts))

    @property
    def conversation_count(self) -> int:
        return self._conversation_counts[self.name]

    @property
    def state(self) -> ModuleState:
        """The language model is not probed, since its failure ends only a response."""
        return next(
            (module.state for module in (self.stt, self.tts) if module.state not in SERVING_STATES), "ready"
        )

    def require_ready(self) -> None:
        self.stt.require_ready()
        self.tts.require_ready()

    async def select_tts_module(self, voice: str | None) -> ModuleHandle:
        """Return the agent's module, or another if only that has `voice`. Raise for an unknown voice."""
        modules = list(dict.fromkeys([self.tts, *self.models.list_modules("tts")]))
        module = await self.voices.select_among(modules, voice, None)
        await module.wait_until_ready()
        await self.voices.validate_voice(module, voice)
        return module

    @contextmanager
    def admit_conversation(self) -> Iterator[None]:
        """A conversation counts as one stream of its API key."""
        self.require_ready()
        if self.conversation_count >= self.config.batch_size:
            self.metrics.rejected.labels(self.name).inc()
            raise OverloadedError(NO_FREE_CHANNELS)
        with ExitStack() as exit_stack:
            if (names := permitted_modules.get()) is not None:  # the agent's own modules come with it
                own_names = {module.name for module in (*self.models.list_with_fallback(self.stt), self.tts)}
                exit_stack.enter_context(permitted_modules.set(names | own_names))
            if quota := current_quota.get():
                quota.acquire()
                exit_stack.callback(quota.release, 0)
            self._conversation_counts[self.name] += 1
            try:
                yield
            finally:
                self._conversation_counts[self.name] -= 1
