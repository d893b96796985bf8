"""The Qwen3-ASR engine."""

import time
from collections.abc import Callable
from dataclasses import replace
from itertools import islice
from pathlib import Path

import numpy as np

from gateway.audio.pcm import make_silence
from gateway.config.modules.qwen3 import Qwen3AsrConfig
from gateway.engines.base import EngineContext, OfflineSttEngine, Utterance
from gateway.engines.device_onnx import describe_onnx_runtime
from gateway.engines.languages import resolve_default_language
from gateway.engines.qwen3.model_runner import SAMPLE_RATE, Qwen3ModelRunner
from gateway.engines.qwen3.prompt import LANGUAGES, ChatTemplate
from gateway.engines.word_timestamps import estimate_word_timestamps, group_into_segments, split_words
from gateway.errors import GatewayError, SetupError
from gateway.streams import Capabilities, Pcm, TranscriptSegment

_PROFILE_SECONDS, _PROFILE_TOKEN_COUNT = 3, 14  # a short turn, with the tokens that name its language
_MAX_SPLIT_DEPTH = 2
_MIN_SPLIT_SECONDS = 2.0
_SPLIT_WINDOW_SAMPLES = SAMPLE_RATE // 10


class Qwen3Asr(OfflineSttEngine):
    max_utterance_seconds = 20.0  # fits the default `max_tokens` even at one token per letter

    def __init__(self, config: Qwen3AsrConfig, context: EngineContext) -> None:
        model_directory = Path(config.model)
        for name in ("embed_tokens.bin", "tokenizer.json", "config.json"):
            if not (model_directory / name).is_file():
                raise SetupError(
                    f"model: {model_directory} lacks {name}; it must be an ONNX export of Qwen3-ASR"
                )
        self.min_silence_seconds = config.pause_s
        self._config = config
        self._language = resolve_default_language(config.language, LANGUAGES)
        self._template = ChatTemplate(model_directory / "tokenizer.json")
        self._runner = Qwen3ModelRunner(model_directory, config.quantization, context)
        self.capabilities = Capabilities(
            SAMPLE_RATE,
            LANGUAGES,
            segments=True,
            details={"graphs": self._runner.file_names},
            runtime=describe_onnx_runtime(context, config.quantization or "f32"),
        )
        self.expected_cost = self._measure_cost()

    def _measure_cost(self) -> float:
        """Warm up, and return the calling thread's CPU seconds per second of speech."""
        self.decode_tokens(make_silence(SAMPLE_RATE), "", None, 2)
        start_time = time.thread_time()
        features = self._runner.encode(make_silence(_PROFILE_SECONDS * SAMPLE_RATE))
        prompt, audio_offset = self._template.build_prompt(features.shape[1], self._config.context, None)
        list(islice(self._runner.generate_tokens(prompt, features, audio_offset), _PROFILE_TOKEN_COUNT))
        return (time.thread_time() - start_time) / _PROFILE_SECONDS

    def transcribe(self, utterances: list[Utterance]) -> list[list[TranscriptSegment]]:
        return [self._transcribe_utterance(utterance) for utterance in utterances]

    def _transcribe_utterance(self, utterance: Utterance, depth: int = 0) -> list[TranscriptSegment]:
        options, max_tokens = utterance.options, self._config.max_tokens
        language = options.language or self._language
        context_text = " ".join(filter(None, [self._config.context, options.prompt_with_keywords]))
        tokens = self.decode_tokens(
            utterance.pcm, context_text, language, max_tokens + 1, utterance.is_cancelled
        )
        if is_truncated := len(tokens) > max_tokens:
            is_short = len(utterance.pcm) <= _MIN_SPLIT_SECONDS * SAMPLE_RATE
            if not is_short and depth < _MAX_SPLIT_DEPTH:
                return self._transcribe_halves(utterance, depth + 1)
            # In longer audio, a loop may have replaced the speech that follows it.
            if not (is_short and self._template.has_repetition_loop(tokens)):
                raise GatewayError(
                    f"the transcript of {len(utterance.pcm) / SAMPLE_RATE:.1f} s of audio is incomplete: "
                    f"it exceeds the module's max_tokens={max_tokens}"
                )
        text, detected_language = self._template.parse_output(tokens, is_truncated=is_truncated)
        return group_into_segments(
            estimate_word_timestamps(split_words(text), utterance, SAMPLE_RATE), language or detected_language
        )

    def _transcribe_halves(self, utterance: Utterance, depth: int) -> list[TranscriptSegment]:
        pcm, speech_end = utterance.pcm, utterance.speech_end
        index = _find_split_index(pcm)
        offset = index / SAMPLE_RATE
        first = replace(utterance, pcm=pcm[:index], speech_end=min(speech_end, offset))
        second = replace(utterance, pcm=pcm[index:], speech_end=max(speech_end - offset, 0))
        return self._transcribe_utterance(first, depth) + [
            segment.shift(offset) for segment in self._transcribe_utterance(second, depth)
        ]

    def decode_tokens(
        self,
        pcm: Pcm,
        context_text: str,
        language: str | None,
        max_tokens: int,
        is_cancelled: Callable[[], bool] = bool,
    ) -> list[int]:
        """Return at most `max_tokens` output tokens, excluding the stop token."""
        features = self._runner.encode(pcm)
        if is_cancelled():
            return []
        prompt, audio_offset = self._template.build_prompt(features.shape[1], context_text, language)
        tokens = []
        for token in islice(self._runner.generate_tokens(prompt, features, audio_offset), max_tokens):
            if token in self._template.stop_tokens or is_cancelled():
                break
            tokens.append(token)
        return tokens


def _find_split_index(pcm: Pcm) -> int:
    """Return the center of the lowest-energy window in the middle third of `pcm`."""
    start, window_count = len(pcm) // 3, len(pcm) // 3 // _SPLIT_WINDOW_SAMPLES
    windows = pcm[start : start + window_count * _SPLIT_WINDOW_SAMPLES].reshape(window_count, -1)
    return start + round((int(np.square(windows).sum(1).argmin()) + 0.5) * _SPLIT_WINDOW_SAMPLES)
