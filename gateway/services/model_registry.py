"""Maps the names that clients send as `model` to speech modules."""

import re
from contextlib import suppress
from contextvars import ContextVar

from gateway.errors import BadInput, UnavailableError, UnknownModelError
from gateway.streams import StreamOptions, Task
from gateway.supervisor.module_handle import ModuleHandle
from gateway.supervisor.option_validation import resolve_options

# The default model names of OpenAI, Maya3, s2-pro and Kokoro-FastAPI clients.
_STOCK_MODEL_PATTERN = re.compile(r"whisper-1|tts-1.*|gpt-.*|maya3|s2pro-egy|kokoro", re.IGNORECASE)
_CONVERSATION_MODEL_PATTERN = re.compile(r"gpt-(?!.*(whisper|transcribe)).*realtime.*")
_TASK_DESCRIPTIONS = {"stt": "speech to text", "tts": "text to speech"}

# The names of the modules that the request's API key may use. None: all.
permitted_modules: ContextVar[frozenset[str] | None] = ContextVar("permitted_modules", default=None)


def is_permitted(module_name: str) -> bool:
    return (names := permitted_modules.get()) is None or module_name in names


class ModelRegistry:
    """It shows a request only the modules that its API key may use."""

    def __init__(self) -> None:
        self.set_modules([], {})

    def get_module(self, name: str) -> ModuleHandle:
        """Return a module that the config refers to, whether or not the API key may use it."""
        if name not in self._modules:
            raise UnavailableError(f"module {name} was removed")
        return self._modules[name]

    def set_modules(self, modules: list[ModuleHandle], aliases: dict[str, str]) -> None:
        self._modules = {module.name: module for module in modules}
        self._aliases = aliases

    def list_modules(self, task: Task | None = None) -> list[ModuleHandle]:
        """Return the modules for `task` in config order. None selects both speech tasks."""
        tasks = [task] if task else _TASK_DESCRIPTIONS
        return [
            module
            for module in self._modules.values()
            if module.module_type.task in tasks and is_permitted(module.name)
        ]

    def find_modules(self, task: Task | None, name: str | None) -> list[ModuleHandle]:
        """Return the module that `name` selects. An absent or stock name selects all modules for `task`."""
        modules = self.list_modules(task)
        if module := self._find_named_module(modules, name, name and self._aliases.get(name)):
            return [module]
        if module := self._find_named_module(modules, self._aliases.get("*")):
            return [module]
        description = _TASK_DESCRIPTIONS.get(task or "", "speech")
        if not modules:
            owner = "this server" if permitted_modules.get() is None else "this API key"
            raise UnknownModelError(f"{owner} has no module for {description}", "model")
        if not name or is_stock_model(name):
            return modules
        names = ", ".join(module.name for module in modules)
        raise UnknownModelError(f"unknown model {name[:200]!r}; for {description} there is: {names}", "model")

    async def get_stt_module(self, name: str | None, options: StreamOptions | None = None) -> ModuleHandle:
        """Return the first module that `name` selects and that has the language and task of `options`."""
        return await select_capable_module(self.find_modules("stt", name), options or StreamOptions())

    async def get_module_or_fallback(self, module: ModuleHandle, options: StreamOptions) -> ModuleHandle:
        """For a request on the module's own route."""
        return await select_capable_module(self.list_with_fallback(module), options)

    async def select_recognizer(
        self, name: str | None, options: StreamOptions, default: ModuleHandle | None
    ) -> ModuleHandle:
        """Without `name`, use `default` or its fallback. Raise `BadInput` if `options` cannot be honored."""
        modules = self.list_with_fallback(default) if default and not name else self.find_modules("stt", name)
        module = await select_capable_module(modules, options)
        resolve_options(options, module.capabilities)
        return module

    def list_with_fallback(self, module: ModuleHandle) -> list[ModuleHandle]:
        name = module.config.fallback_module_name
        return [module, self.get_module(name)] if name else [module]

    def get_tts_module(self, name: str | None) -> ModuleHandle:
        """For a request without a voice. Otherwise use `VoiceService.select_module`."""
        return self.find_modules("tts", name)[0]

    def get_duplex_module(self, name: str) -> ModuleHandle | None:
        return self._find_named_module(self.list_modules("duplex"), name)

    def resolve_alias(self, name: str) -> str:
        """Return the module name for `name`. The alias "*" covers OpenAI's conversation models."""
        default = self._aliases.get("*", name) if _CONVERSATION_MODEL_PATTERN.fullmatch(name) else name
        return name if name in self._modules else self._aliases.get(name, default)

    def infer_task(self, name: str) -> Task | None:
        if module := self._find_named_module(self.list_modules(), name, self._aliases.get(name)):
            return module.module_type.task
        if "whisper" in name or "transcribe" in name:
            return "stt"
        return "tts" if is_stock_model(name) else None

    def _find_named_module(self, modules: list[ModuleHandle], *names: str | None) -> ModuleHandle | None:
        """Return the module for the first of `names` that is in `modules`."""
        candidates = (self._modules.get(name) for name in names if name)
        return next((module for module in candidates if module in modules), None)


def is_stock_model(name: str) -> bool:
    return bool(_STOCK_MODEL_PATTERN.fullmatch(name))


async def select_capable_module(modules: list[ModuleHandle], options: StreamOptions) -> ModuleHandle:
    """If none is capable, return the first, whose error then names the option."""
    for module in modules:
        await module.load_capabilities()
        if module.state == "loading":  # its capabilities are not known yet
            return module
        with suppress(BadInput):
            resolve_options(options, module.capabilities)
            return module
    return modules[0]
