"""What the three hosts share: the `Script` hooks, script loading, and the polling backoff."""

import sys
import traceback
from contextvars import ContextVar
from pathlib import Path
from types import ModuleType
from typing import Any

from gateway.config.modules.scripts import ScriptModuleConfig
from gateway.engines.base import EngineContext
from gateway.errors import SetupError
from gateway.streams import FRAME_SAMPLES, SAMPLE_RATE, Capabilities, StreamOptions, VoiceClip

BUILTIN_DIRECTORY = Path(__file__).with_name("builtin")
FRAME_RATE = SAMPLE_RATE / FRAME_SAMPLES
_MODULE_NAME = "gateway_script"
_MIN_POLL_SECONDS, _MAX_POLL_SECONDS = 0.002, 0.02

# Set while a script's `init` runs. It cannot be an argument, because moshi-server fixes the signature.
CURRENT_CONTEXT: ContextVar[EngineContext] = ContextVar("engine_context")


class Script:
    """An optional base class for the result of `init`, with hooks that moshi-server does not have."""

    capabilities = Capabilities()
    fixed_cost = True  # false if step time grows with the active slots, which enables load-based admission

    def open(self, slot: int, options: StreamOptions) -> None:
        """Called when a stream is assigned to `slot`. Raise a `GatewayError` to reject it."""

    def close(self, slot: int) -> None:
        """Called when the stream in `slot` has ended."""

    def profile_step(self, batch_size: int) -> None:
        """Run one worst-case step on the first `batch_size` slots, to estimate capacity at startup."""

    def add_voice(self, clip: VoiceClip) -> None:
        raise NotImplementedError

    def remove_voice(self, name: str) -> None:
        raise NotImplementedError


def load_script(
    config: ScriptModuleConfig,
    context: EngineContext,
    builtin_name: str,
    required_method: str,
    *init_args: int,
) -> Any:
    """Execute the script, and return the result of its `init(*init_args, config.py)`."""
    path = str(config.script or BUILTIN_DIRECTORY / builtin_name)
    module = sys.modules[_MODULE_NAME] = ModuleType(_MODULE_NAME)  # dataclasses and pickle look it up
    module.__file__ = path
    try:
        exec(compile(Path(path).read_bytes(), path, "exec", dont_inherit=True), vars(module))
        if not hasattr(module, "init"):
            raise SetupError(f"{path} has no function `init`")
        with CURRENT_CONTEXT.set(context):
            script = module.init(*init_args, config.py)
    except SetupError, ModuleNotFoundError:
        raise
    except (Exception, SystemExit) as error:
        frames = [frame for frame in traceback.extract_tb(error.__traceback__) if frame.filename == path]
        location = f"{path}, line {frames[-1].lineno}" if frames else path
        raise SetupError(f"{location}: {type(error).__name__}: {error}") from error
    if not hasattr(script, required_method):
        raise SetupError(f"{path}: `init` must return an object with a method `{required_method}`")
    return script


def get_hooks(script: object) -> Script:
    """Only a `Script` has hooks: on another object, `close` or `capabilities` may mean something else."""
    return script if isinstance(script, Script) else Script()


def compute_poll_timeout(previous_seconds: float, has_progressed: bool) -> float:
    """Back off, but keep polling: moshi-server calls `step` in a busy loop, so a script may use a thread."""
    return 0 if has_progressed else min(max(4 * previous_seconds, _MIN_POLL_SECONDS), _MAX_POLL_SECONDS)
