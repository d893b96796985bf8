"""Single requests to an engine. `Result` is the type of the response."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from gateway.streams.common import Pcm
from gateway.streams.tts import VoiceClip


class RpcRequest[Result]:
    pass


@dataclass
class AddVoice(RpcRequest[None]):
    clip: VoiceClip


@dataclass
class RemoveVoice(RpcRequest[None]):
    name: str


@dataclass
class EmbedVoiceFiles(RpcRequest[NDArray[np.float32]]):
    files: list[str]  # one for each speaker, relative to the module's `voice_dir`


@dataclass
class EmbedClip(RpcRequest[NDArray[np.float32]]):
    pcm: Pcm
