"""The TTS libraries, each with its default settings."""

import tempfile
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from huggingface_hub import hf_hub_download

from bench.harness import BenchmarkSkipped
from gateway.streams import SAMPLE_RATE, Pcm

_KOKORO_REPOSITORY = "onnx-community/Kokoro-82M-v1.0-ONNX"
_PIPER_FILE = "en/en_US/ljspeech/medium/en_US-ljspeech-medium.onnx"


@dataclass(frozen=True)
class Chunk:
    pcm: Pcm
    sample_rate: int = SAMPLE_RATE

    @property
    def seconds(self) -> float:
        return len(self.pcm) / self.sample_rate


type Synthesizer = Callable[[str], Iterator[Chunk]]


def load_piper() -> Synthesizer:
    from piper_tts import PiperVoice

    voice = PiperVoice.load(
        *(hf_hub_download("rhasspy/piper-voices", _PIPER_FILE + suffix) for suffix in ("", ".json"))
    )
    return lambda text: (
        Chunk(chunk.audio_float_array, chunk.sample_rate) for chunk in voice.synthesize(text)
    )


def load_hibari() -> Synthesizer:
    from hibari import Hibari

    model = Hibari()
    return lambda text: map(Chunk, model.stream(text))


def build_kokoro_config(voices_directory: Path | None) -> str:
    voices_key = f'voices_dir = "{voices_directory.resolve()}"\n' if voices_directory else ""
    return f'type = "Kokoro"\nmodel = "{_KOKORO_REPOSITORY}"\n{voices_key}'


def find_kokoro_voice(voices_directory: Path | None, name: str) -> Path:
    if voices_directory:
        return voices_directory / f"{name}.bin"
    try:
        return Path(hf_hub_download(_KOKORO_REPOSITORY, f"voices/{name}.bin"))
    except OSError as error:
        raise BenchmarkSkipped("needs --kokoro-voices, because the hub's voices are unavailable") from error


def load_kokoro(voices_directory: Path | None, name: str, language: str = "en-us") -> Synthesizer:
    from kokoro_onnx import Kokoro

    style = np.fromfile(find_kokoro_voice(voices_directory, name), "<f4").reshape(-1, 1, 256)
    with tempfile.NamedTemporaryFile(suffix=".npz") as file:
        np.savez(file.name, voice=style)
        model = Kokoro(hf_hub_download(_KOKORO_REPOSITORY, "onnx/model.onnx"), file.name)
    return lambda text: iter([Chunk(*model.create(text, style, lang=language))])
