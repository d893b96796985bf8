"""The Hibari engine."""

import json
from collections.abc import Iterator, Sequence
from importlib.metadata import version
from importlib.resources import files
from pathlib import Path

from hibari.voices import voice_path

from gateway.config.modules.hibari import BUNDLED_VOICE, HibariConfig
from gateway.engines.base import EngineContext, FastStartTtsEngine, SentenceSynthesizer
from gateway.engines.hibari.model import FRAME_SAMPLES, HibariModel
from gateway.engines.phonemes.english import EnglishPhonemizer
from gateway.engines.phonemes.synthesis import measure_cost, synthesize_phonemes, trim_silence
from gateway.errors import SetupError
from gateway.streams import SAMPLE_RATE, Capabilities, Pcm, Runtime, StreamOptions, WeightsSource


class Hibari(FastStartTtsEngine):
    step_timeout = 60.0

    def __init__(self, config: HibariConfig, context: EngineContext) -> None:
        if context.device not in ("auto", "cpu"):
            raise SetupError(f"Hibari's int8 model runs only on the CPU; got device={context.device!r}")
        self.worker_count = context.threads
        self._vocabulary: dict[str, int] = json.loads(
            files("hibari").joinpath("assets/vocab.json").read_bytes()
        )
        paths = {BUNDLED_VOICE: voice_path(BUNDLED_VOICE, download_missing=False)} | config.voices
        self._models = {name: HibariModel(path, context.threads) for name, path in paths.items()}
        # As in Kokoro's names, the file of a British voice starts with "bf_" or "bm_".
        self._languages = {
            name: "en-GB" if Path(path).name.startswith(("bf_", "bm_")) else "en-US"
            for name, path in paths.items()
        }
        self._phonemizers = {
            language: EnglishPhonemizer(language, self._vocabulary)
            for language in set(self._languages.values())
        }
        self.capabilities = Capabilities(
            languages=("en",),
            voices=self._languages,
            default_voice=config.default_voice,
            needs_leading_silence=True,
            phonemes=True,
            speed_range=(0.5, 2.0),
            runtime=Runtime("cpu", "int8"),
            weights=(WeightsSource("hibari-tts", version("hibari-tts")),),
        )
        options = StreamOptions(voice=BUNDLED_VOICE)
        measure_cost(self.create_session(options, is_urgent=True), repeat_count=1)
        self.expected_cost = measure_cost(self.create_session(options), repeat_count=2)

    def get_sample_rate(self, options: StreamOptions) -> int:
        return SAMPLE_RATE

    def create_session(self, options: StreamOptions, is_urgent: bool = False) -> SentenceSynthesizer:
        assert options.voice
        model, phonemizer = self._models[options.voice], self._phonemizers[self._languages[options.voice]]
        seed = abs(options.sampling.seed or 0)

        def synthesize(phonemes: Sequence[str], is_urgent: bool) -> tuple[list[float], Iterator[Pcm]]:
            token_ids = [self._vocabulary[phoneme] for phoneme in phonemes]
            frames, chunks = model.synthesize(token_ids, options.speed, seed, is_urgent)
            return trim_silence(frames, FRAME_SAMPLES, chunks, phonemes)

        return lambda words: synthesize_phonemes(
            words, phonemizer.transcribe(words), synthesize, SAMPLE_RATE, is_urgent
        )
