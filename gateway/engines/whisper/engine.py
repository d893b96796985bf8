"""The Whisper engine."""

import time
from dataclasses import replace
from pathlib import Path

from gateway.audio.pcm import make_silence
from gateway.config.modules.whisper import WhisperConfig
from gateway.engines.base import EngineContext, OfflineSttEngine, Utterance
from gateway.engines.language_prior import LanguagePrior
from gateway.engines.languages import resolve_default_language
from gateway.engines.speech_region import SpeechRegion
from gateway.engines.whisper.backend import SAMPLE_RATE
from gateway.engines.whisper.checkpoint import WhisperCheckpoint
from gateway.engines.whisper.context import MAX_CONTEXT_SECONDS, DecodingContext
from gateway.engines.whisper.convert import convert_checkpoint
from gateway.engines.whisper.loading import create_backend
from gateway.engines.whisper.transcriber import DecodedSpan, Transcriber
from gateway.engines.whisper.window import DecodingWindow
from gateway.engines.word_timestamps import group_into_segments
from gateway.streams import Capabilities, Pcm, StreamOptions, TranscriptSegment

_WARM_UP_SECONDS = 8  # of audio, which costs about as much as a turn in its context
_TYPICAL_TURN_SECONDS = 5.0  # of a live stream, per utterance


class Whisper(OfflineSttEngine):
    supports_partials = True
    extra_worker_count = 1
    max_pack_seconds = 20.0  # fuller windows are slower per second, and more often skip a sentence
    context_seconds = MAX_CONTEXT_SECONDS + 2  # context and utterance together

    def __init__(self, config: WhisperConfig, context: EngineContext) -> None:
        checkpoint = WhisperCheckpoint(convert_checkpoint(Path(config.model)))
        self._backend, self._vocabulary = create_backend(checkpoint, config, context), checkpoint.vocabulary
        self.min_silence_seconds = config.pause_s
        self.supports_prefix = config.early_words
        self.worker_count = self._backend.worker_count
        languages = tuple(sorted(self._vocabulary.languages))
        self._language = resolve_default_language(config.language, languages) if len(languages) > 1 else "en"
        self.capabilities = Capabilities(
            SAMPLE_RATE,
            languages,
            translation=checkpoint.can_translate,
            segments=True,
            language_candidates=True,
            recognizer_state=True,
            runtime=self._backend.runtime,
        )
        start_time = time.process_time()
        self.transcribe(
            [Utterance(make_silence(_WARM_UP_SECONDS * SAMPLE_RATE), 0, StreamOptions(), {}, is_partial=True)]
        )
        self.expected_cost = (time.process_time() - start_time) / _TYPICAL_TURN_SECONDS

    def transcribe(self, utterances: list[Utterance]) -> list[list[TranscriptSegment]]:
        return [self._transcribe_utterance(utterance) for utterance in utterances]

    def detect_languages(self, pcm: Pcm) -> dict[str, float]:
        speech = SpeechRegion.from_utterance(Utterance(pcm, 0, StreamOptions(), {}))
        return DecodingWindow(self._backend, speech, DecodingContext(), []).detect_languages([speech])[0]

    def _transcribe_utterance(self, utterance: Utterance) -> list[TranscriptSegment]:
        stream_state, options = utterance.stream_state, utterance.options
        speech = SpeechRegion.from_utterance(utterance)
        language = options.language or (None if options.languages else self._language)
        prior: LanguagePrior = stream_state.get("language_prior", LanguagePrior())
        history: DecodingContext = stream_state.get("context", DecodingContext())
        if history.language not in ((language,) if language else options.languages or (history.language,)):
            history = DecodingContext()  # a realtime session has changed its languages
        context = history.trim_to_duration(self.context_seconds - speech.duration)
        transcriber = Transcriber(self._backend, self._vocabulary, utterance, language, prior)
        committed_tokens = [token for word in utterance.committed_words for token in word.tokens]
        spans = transcriber.transcribe(speech, context, committed_tokens)
        stream_state["language_prior"] = transcriber.prior
        languages = {span.language for span in spans}
        if len(languages) > 1:
            stream_state["context"] = DecodingContext()
        elif languages and not options.translate:
            words = [word for span in spans for word in span.words]
            stream_state["context"] = history.append_speech(speech.pcm, words, languages.pop())
        return [segment for span in spans for segment in _create_segments(span)]


def _create_segments(span: DecodedSpan) -> list[TranscriptSegment]:
    hypothesis = span.hypothesis
    return [
        replace(segment, avg_logprob=hypothesis.avg_logprob, no_speech_prob=hypothesis.no_speech_prob)
        for segment in group_into_segments(span.words, span.language)
    ]
