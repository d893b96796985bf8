"""The Parakeet engine."""

import time
from pathlib import Path

import numpy as np

from gateway.config.modules.parakeet import ParakeetConfig
from gateway.engines.base import EngineContext, OfflineSttEngine, Utterance
from gateway.engines.languages import resolve_default_language
from gateway.engines.parakeet.boosting import build_phrase_set
from gateway.engines.parakeet.checkpoint import Checkpoint
from gateway.engines.parakeet.features import SAMPLE_RATE
from gateway.engines.parakeet.language import TextLanguageDetector
from gateway.engines.parakeet.loading import create_backend
from gateway.engines.parakeet.runner import ModelRunner
from gateway.engines.parakeet.transcriber import MAX_SHORT_TURN_SECONDS, Steps, Transcriber
from gateway.engines.parakeet.vocabulary import resolve_languages
from gateway.errors import SetupError
from gateway.streams import Capabilities, StreamOptions, TranscriptSegment

_WARM_UP_SECONDS = 3


class Parakeet(OfflineSttEngine):
    max_pack_seconds = 20.0
    context_seconds = MAX_SHORT_TURN_SECONDS
    supports_partials = True
    extra_worker_count = 1

    def __init__(self, config: ParakeetConfig, context: EngineContext) -> None:
        languages = resolve_languages(config.languages)
        self._language = resolve_default_language(config.language, languages)
        try:
            self._detector = TextLanguageDetector(languages)
        except ValueError as error:
            raise SetupError(f"languages: {error}") from error
        checkpoint = Checkpoint(Path(config.model))
        backend = create_backend(checkpoint, config, context)
        self._runner = ModelRunner(backend, checkpoint)
        self.worker_count, self.max_batch_size = backend.worker_count, backend.max_batch_size
        self.max_batch_seconds = backend.max_batch_seconds
        self.min_silence_seconds, self.supports_prefix = config.pause_s, config.early_words
        self.capabilities = Capabilities(
            SAMPLE_RATE,
            languages,
            segments=True,
            language_candidates=True,
            recognizer_state=True,
            runtime=backend.runtime,
        )
        noise = np.random.default_rng(0).normal(0, 0.01, _WARM_UP_SECONDS * SAMPLE_RATE).astype(np.float32)
        for _ in range(2):  # the first run also allocates memory
            start_time = time.process_time()
            self.transcribe([Utterance(noise, 0, StreamOptions(), {}, is_partial=True)])
        self.expected_cost = (time.process_time() - start_time) / _WARM_UP_SECONDS / backend.batching_gain

    def transcribe(self, utterances: list[Utterance]) -> list[list[TranscriptSegment]]:
        """Advance all utterances' transcribers together, so that each round of windows is one batch."""
        results: list[list[TranscriptSegment]] = [[] for _ in utterances]
        transcribers = dict(enumerate(map(self._start_transcriber, utterances)))
        pending = {index: next(steps) for index, steps in transcribers.items()}
        while pending:
            hypotheses = iter(
                self._runner.decode_windows([window for item in pending.values() for window in item])
            )
            for index, windows in list(pending.items()):
                try:
                    pending[index] = transcribers[index].send([next(hypotheses) for _ in windows])
                except StopIteration as stop:
                    results[index] = stop.value
                    del pending[index]
        return results

    def _start_transcriber(self, utterance: Utterance) -> Steps[list[TranscriptSegment]]:
        options = utterance.options
        language = options.language or (None if options.languages else self._language)
        phrases = build_phrase_set(options.keywords, options.prompt)
        return Transcriber(utterance, language, phrases, self._detector).iter_steps()
