"""The Piper engine. `piper_tts` only phonemizes the text; `StreamingModel` runs the model."""

import json
import re
import time
from collections.abc import Iterable, Iterator, Sequence
from itertools import chain
from pathlib import Path

import numpy as np
from piper_tts import PiperConfig as VoiceConfig
from piper_tts import PiperVoice
from piper_tts.phonemize_espeak import split_raw_phonemes

from gateway.config.modules.piper import PiperConfig
from gateway.engines.base import EngineContext, FastStartTtsEngine, SentenceSynthesizer
from gateway.engines.device_onnx import describe_onnx_runtime, select_onnx_providers
from gateway.engines.phonemes.alignment import phonemize_words
from gateway.engines.phonemes.ipa import convert_to_espeak
from gateway.engines.phonemes.synthesis import synthesize_phonemes
from gateway.engines.piper.streaming_model import StreamingModel
from gateway.errors import SetupError
from gateway.streams import Audio, Capabilities, Pcm, StreamOptions, WordTimestamp
from gateway.text.language import get_language_code

_CALIBRATION_TEXT = "1, 2, 3, 4, 5, 6, 7, 8, 9, 10."  # pronounceable in most languages
_CALIBRATION_PEAK = 0.6
_GAIN_RANGE = (0.5, 3.0)
_MIN_PROBE_PHONEMES = 20
_OPEN_VOWELS = ("a", "ɑ", "а", "α")  # Latin, IPA, Cyrillic and Greek
_MAX_WORKER_COUNT = 8
# `piper_tts` reads [[...]] as raw phonemes. espeak reads control characters as commands or the end of input.
_CONTROL_SYNTAX = re.compile(r"[\x00-\x1f\x7f]|(?<=\[)\[")


class _VoiceModel:
    """One ONNX file, which may have several speakers."""

    def __init__(self, path: str, context: EngineContext) -> None:
        try:
            raw_config = json.loads(Path(f"{path}.json").read_text(encoding="utf-8-sig"))
            self.config = config = VoiceConfig.from_dict(raw_config)
        except (ValueError, KeyError, TypeError) as error:
            raise SetupError(f"{path}.json is not a Piper voice's config ({error!r})") from error
        self.language = get_language_code(raw_config.get("language", {}).get("code") or config.espeak_voice)
        self._phonemizer = PiperVoice(session=None, config=config)
        self._model = StreamingModel(path, select_onnx_providers(context), context.threads)
        # Piper normalizes each sentence by its peak, which is unknown while streaming, so a fixed gain is
        # calibrated here. The noise scales are 0 to make it deterministic.
        start_time, self._gain = time.process_time(), 1.0
        scales = [0, config.length_scale, 0]
        pcm = np.concatenate(
            list(self._synthesize(self._build_probe(), scales, config.default_speaker_id)[1])
        )
        self._gain = float(np.clip(_CALIBRATION_PEAK / max(float(np.abs(pcm).max()), 1e-6), *_GAIN_RANGE))
        self.real_time_factor = (time.process_time() - start_time) / (len(pcm) / config.sample_rate)

    def _build_probe(self) -> list[str]:
        """Return phonemes that the voice pronounces. Some phonemizers drop digits."""
        phonemes = self._phonemize_text(_CALIBRATION_TEXT)
        if sum(map(str.isalpha, phonemes)) >= _MIN_PROBE_PHONEMES:
            return phonemes
        letters = [phoneme for phoneme in self.config.phoneme_id_map if phoneme.isalpha()]
        vowel = next((letter for letter in letters if letter in _OPEN_VOWELS), None)
        syllables = ((letter, vowel or letter, " ") for letter in letters[:_MIN_PROBE_PHONEMES])
        return self._filter_phonemes(chain.from_iterable(syllables))

    def _filter_phonemes(self, phonemes: Iterable[str]) -> list[str]:
        return [phoneme for phoneme in phonemes if phoneme in self.config.phoneme_id_map]

    def _phonemize_text(self, text: str) -> list[str]:
        sentences = self._phonemizer.phonemize(_CONTROL_SYNTAX.sub(" ", text))
        return self._filter_phonemes([phoneme for sentence in sentences for phoneme in (" ", *sentence)][1:])

    def _convert_ipa(self, ipa: str) -> list[str]:
        return self._filter_phonemes(split_raw_phonemes(convert_to_espeak(ipa, self.language == "en")))

    def _synthesize(
        self, phonemes: Sequence[str], scales: list[float], speaker_id: int, is_urgent: bool = True
    ) -> tuple[list[float], Iterator[Pcm]]:
        phoneme_ids = self._phonemizer.phonemes_to_ids(list(phonemes))
        durations, chunks = self._model.synthesize(phoneme_ids, scales, speaker_id, is_urgent)
        end_times = np.cumsum(durations) * self.config.hop_length / self.config.sample_rate
        # The ids are BOS and PAD, then each phoneme followed by PAD, then EOS.
        boundary_indexes = np.linspace(1, len(phoneme_ids) - 2, len(phonemes) + 1).round().astype(int)
        return end_times[boundary_indexes].tolist(), (chunk * self._gain for chunk in chunks)

    def create_session(self, speaker_id: int, is_urgent: bool) -> SentenceSynthesizer:
        config = self.config
        scales = [config.noise_scale, config.length_scale, config.noise_w_scale]

        def synthesize(phonemes: Sequence[str], is_urgent: bool) -> tuple[list[float], Iterator[Pcm]]:
            return self._synthesize(phonemes, scales, speaker_id, is_urgent)

        def synthesize_words(words: list[str]) -> Iterator[Audio | WordTimestamp]:
            transcription = phonemize_words(words, self._phonemize_text, self._convert_ipa)
            return synthesize_phonemes(words, transcription, synthesize, config.sample_rate, is_urgent)

        return synthesize_words


class Piper(FastStartTtsEngine):
    step_timeout = 60.0
    is_fast_start_exact = True

    def __init__(self, config: PiperConfig, context: EngineContext) -> None:
        self.worker_count = min(context.threads, _MAX_WORKER_COUNT)
        self._voices: dict[str, tuple[_VoiceModel, int]] = {}  # name -> model and speaker id
        for name, path in config.voices.items():
            try:
                model = _VoiceModel(path, context)
            except SetupError as error:
                raise SetupError(f"voices.{name}: {error}") from error
            self._voices[name] = model, model.config.default_speaker_id
            for speaker_name, speaker_id in model.config.speaker_id_map.items():
                self._voices[f"{name}/{speaker_name}"] = model, speaker_id
        self.expected_cost = min(model.real_time_factor for model, _ in self._voices.values())
        self.capabilities = Capabilities(
            languages=tuple(dict.fromkeys(model.language for model, _ in self._voices.values())),
            phonemes=True,
            voices={name: model.language for name, (model, _) in self._voices.items()},
            default_voice=config.default_voice or next(iter(config.voices)),
            needs_leading_silence=True,
            runtime=describe_onnx_runtime(context, "f32"),
        )

    def get_sample_rate(self, options: StreamOptions) -> int:
        model, _ = self._get_voice(options)
        return int(model.config.sample_rate)

    def create_session(self, options: StreamOptions, is_urgent: bool = False) -> SentenceSynthesizer:
        model, speaker_id = self._get_voice(options)
        return model.create_session(speaker_id, is_urgent)

    def _get_voice(self, options: StreamOptions) -> tuple[_VoiceModel, int]:
        assert options.voice
        return self._voices[options.voice]
