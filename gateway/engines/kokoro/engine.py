"""The Kokoro engine."""

import json
import re
from collections.abc import Iterator, Sequence
from importlib.util import find_spec
from pathlib import Path
from typing import Protocol

import numpy as np

from gateway.config.modules.kokoro import MODEL_FILE, KokoroConfig
from gateway.engines.base import EngineContext, FastStartTtsEngine, SentenceSynthesizer
from gateway.engines.device_onnx import describe_onnx_runtime, select_onnx_providers
from gateway.engines.kokoro.model import FRAME_SAMPLES, KokoroModel, Tensor
from gateway.engines.phonemes.english import EnglishPhonemizer
from gateway.engines.phonemes.synthesis import Transcription, measure_cost, synthesize_phonemes, trim_silence
from gateway.errors import BadInput, SetupError
from gateway.streams import (
    SAMPLE_RATE,
    Capabilities,
    Pcm,
    StreamOptions,
    parse_voice_mix,
)
from gateway.text.language import KOKORO_LANGUAGES, get_language_name, get_primary_subtag
from gateway.utils.extras import describe_missing_package

_STYLE_WIDTH = 256  # a voice has one such vector for each number of phonemes
_ENGLISH_LANGUAGES, _ESPEAK_LANGUAGES = ("en-US", "en-GB"), ("es", "fr", "hi", "it", "pt-BR")
_PREFERRED_VOICE = "af_heart"
_MAX_WORKER_COUNT = 4


class Phonemizer(Protocol):
    def transcribe(self, words: list[str]) -> Transcription: ...


class Kokoro(FastStartTtsEngine):
    step_timeout = 120.0

    def __init__(self, config: KokoroConfig, context: EngineContext) -> None:
        directory = Path(config.model)
        if missing := [name for name in (MODEL_FILE, "tokenizer.json") if not (directory / name).is_file()]:
            raise SetupError(f"model: {directory} has no {missing[0]}")
        self._voices = _read_voices([directory / "voices", *filter(None, [config.voices_dir])])
        self._voice_languages = {name: _get_voice_language(name) for name in self._voices}
        self._vocabulary: dict[str, int] = json.loads((directory / "tokenizer.json").read_bytes())["model"][
            "vocab"
        ]
        del self._vocabulary["$"]  # the padding token
        self._phonemizers: dict[str, Phonemizer] = {
            language: EnglishPhonemizer(language, self._vocabulary) for language in _ENGLISH_LANGUAGES
        }
        if find_spec("piper_tts"):
            from gateway.engines.phonemes.espeak import EspeakKokoroPhonemizer

            self._phonemizers |= {
                language: EspeakKokoroPhonemizer(language, self._vocabulary) for language in _ESPEAK_LANGUAGES
            }
        self.worker_count = min(context.threads, _MAX_WORKER_COUNT)
        self._model = KokoroModel(directory / MODEL_FILE, select_onnx_providers(context), context.threads)
        first_voice = _PREFERRED_VOICE if _PREFERRED_VOICE in self._voices else next(iter(self._voices))
        self.capabilities = Capabilities(
            languages=tuple(dict.fromkeys(map(get_primary_subtag, self._phonemizers))),
            voices=self._voice_languages,
            default_voice=config.default_voice or first_voice,
            needs_leading_silence=True,
            phonemes=True,
            cross_lingual_voices=True,
            voice_mixing=True,
            speed_range=(0.5, 2.0),
            runtime=describe_onnx_runtime(context, "f32"),
        )
        session = self.create_session(StreamOptions(voice=first_voice, language="en"))
        self.expected_cost = measure_cost(session, repeat_count=1)

    def get_sample_rate(self, options: StreamOptions) -> int:
        return SAMPLE_RATE

    def create_session(self, options: StreamOptions, is_urgent: bool = False) -> SentenceSynthesizer:
        assert options.voice
        terms = (
            [(options.voice, 1.0)] if options.voice in self._voices else parse_voice_mix(options.voice) or []
        )
        phonemizer = self._select_phonemizer(terms[0][0], options.language)

        def synthesize(phonemes: Sequence[str], is_urgent: bool) -> tuple[list[float], Iterator[Pcm]]:
            rows = [(self._voices[name], weight) for name, weight in terms]
            style = np.sum([weight * voice[min(len(phonemes), len(voice)) - 1] for voice, weight in rows], 0)
            token_ids = [self._vocabulary[phoneme] for phoneme in phonemes]
            frames, chunks = self._model.synthesize(token_ids, style[None], options.speed, is_urgent)
            return trim_silence(frames, FRAME_SAMPLES, chunks, phonemes)

        return lambda words: synthesize_phonemes(
            words, phonemizer.transcribe(words), synthesize, SAMPLE_RATE, is_urgent
        )

    def _select_phonemizer(self, voice: str, requested_language: str | None) -> Phonemizer:
        """The voice's own region applies if `requested_language` is its language."""
        language = self._voice_languages[voice]
        if requested_language and requested_language != get_primary_subtag(language):
            language = next(tag for tag in self._phonemizers if get_primary_subtag(tag) == requested_language)
        if language not in self._phonemizers:
            reason = (
                describe_missing_package("piper_tts")
                if language in _ESPEAK_LANGUAGES
                else "has no phonemizer"
            )
            name = get_language_name(get_primary_subtag(language))
            raise BadInput(
                f"the voice {voice!r} speaks {name}, which {reason}; set language to use it for another one",
                "language",
            )
        return self._phonemizers[language]


def _get_voice_language(name: str) -> str:
    return KOKORO_LANGUAGES.get(name[0], "en-US") if re.match(r".[fm](?:_|\Z)", name) else "en-US"


def _read_voices(directories: list[Path | str]) -> dict[str, Tensor]:
    voices = {}
    for path in (path for directory in directories for path in sorted(Path(directory).glob("*.bin"))):
        values = np.fromfile(path, "<f4")
        if not values.size or values.size % _STYLE_WIDTH or not np.isfinite(values).all():
            raise SetupError(f"{path} is not a Kokoro voice, which is rows of {_STYLE_WIDTH} f32 values")
        voices[path.stem] = values.reshape(-1, _STYLE_WIDTH)
    if not voices:
        raise SetupError("the model has no voices/NAME.bin; set voices_dir to a directory with such files")
    return voices
