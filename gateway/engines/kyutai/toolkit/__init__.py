"""The public API for scripts that run Kyutai checkpoints in the layout that `moshi` publishes.

Users save and edit copies of the built-in scripts, so these names, and the members that docs/scripts.md
lists, must stay compatible. The native engines do not import this package.
"""

from gateway.engines.kyutai.sampling import SamplingState
from gateway.engines.kyutai.tokenizer import PAD_TOKEN
from gateway.engines.kyutai.toolkit.checkpoint import Checkpoint
from gateway.engines.kyutai.toolkit.conditioners import MoshiConditioners
from gateway.engines.kyutai.toolkit.runners import CheckpointSttRunner, CheckpointTtsRunner
from gateway.engines.kyutai.toolkit.script_config import ModelScriptConfig, ScriptConfig
from gateway.engines.kyutai.toolkit.speakers import Speaker, load_voice_directory
from gateway.engines.kyutai.toolkit.voice_encoder import VoiceEncoder
from gateway.engines.kyutai.tts_runner import TtsSequence

__all__ = [
    "PAD_TOKEN",
    "Checkpoint",
    "CheckpointSttRunner",
    "CheckpointTtsRunner",
    "ModelScriptConfig",
    "MoshiConditioners",
    "SamplingState",
    "ScriptConfig",
    "Speaker",
    "TtsSequence",
    "VoiceEncoder",
    "load_voice_directory",
]
