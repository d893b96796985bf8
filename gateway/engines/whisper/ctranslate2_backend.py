"""Whisper on CTranslate2: for CUDA, and for compute types other than int8 on a CPU."""

import json
from collections.abc import Sequence

import ctranslate2
import numpy as np
from faster_whisper.feature_extractor import FeatureExtractor

from gateway.engines.whisper.backend import (
    MAX_SEQUENCE_TOKENS,
    POSITION_SAMPLES,
    SAMPLE_RATE,
    WINDOW_SAMPLES,
    Alignment,
    DecodeRequest,
    Hypothesis,
    Span,
    compute_features,
)
from gateway.engines.whisper.checkpoint import WhisperCheckpoint
from gateway.streams import Pcm, Runtime

_MAX_CPU_WORKER_COUNT, _CUDA_WORKER_COUNT = 8, 2


class CTranslate2Backend:
    def __init__(
        self,
        checkpoint: WhisperCheckpoint,
        *,
        beam_size: int,
        thread_count: int,
        device: str,
        compute_type: str,
    ) -> None:
        device_type, _, device_index = device.partition(":")
        self.vocabulary, self.beam_size = checkpoint.vocabulary, beam_size
        self.worker_count = (
            min(thread_count, _MAX_CPU_WORKER_COUNT) if device == "cpu" else _CUDA_WORKER_COUNT
        )
        paths = [checkpoint.directory / "model.bin", *checkpoint.directory.glob("vocabulary.*")]
        files = {path.name: path.read_bytes() for path in paths}
        self.model = ctranslate2.models.Whisper(
            str(checkpoint.directory),
            device_type,
            files=files | {"config.json": json.dumps(checkpoint.config).encode()},
            device_index=int(device_index or 0),
            compute_type=compute_type,
            inter_threads=self.worker_count,
            intra_threads=max(1, thread_count // self.worker_count),
        )
        self.runtime = Runtime(device, self.model.compute_type.replace("float", "f"))
        self.extractor = FeatureExtractor(self.model.n_mels)

    def encode(self, pcm: Pcm) -> _CTranslate2Window:
        return _CTranslate2Window(self, pcm)


class _CTranslate2Window:
    def __init__(self, backend: CTranslate2Backend, pcm: Pcm) -> None:
        self._backend, self._model, self._pcm = backend, backend.model, pcm
        features = compute_features(backend.extractor, pcm, WINDOW_SAMPLES)
        self._encoded = self._model.encode(ctranslate2.StorageView.from_array(features))

    def detect_languages(self, spans: Sequence[Span]) -> list[dict[str, float]]:
        """CTranslate2 cannot mask cross-attention, so each span is cut out of the encoder's output."""
        encoded = np.asarray(self._encoded.to_device(ctranslate2.Device.cpu).to(ctranslate2.DataType.float32))
        results = []
        for span in spans:
            start, end = (round(seconds * SAMPLE_RATE / POSITION_SAMPLES) for seconds in span)
            visible = np.hstack([encoded[:, start:end], encoded[:, len(self._pcm) // POSITION_SAMPLES :]])
            (scores,) = self._model.detect_language(ctranslate2.StorageView.from_array(visible))
            results.append({token[2:-2]: probability for token, probability in scores})
        return results

    def decode(self, request: DecodeRequest) -> Hypothesis:
        vocabulary, prefix_length = self._backend.vocabulary, len(request.prefix)
        # It generates at most half of `max_length`, the prefix included.
        max_length = 2 * max(len(request.prompt), prefix_length + request.max_tokens)
        (result,) = self._model.generate(
            self._encoded,
            [request.prompt + request.prefix],
            beam_size=self._backend.beam_size,
            repetition_penalty=request.repetition_penalty,
            max_length=min(max_length, MAX_SEQUENCE_TOKENS),
            suppress_tokens=vocabulary.suppressed_tokens,
            return_scores=True,
            return_no_speech_prob=True,
        )
        sequence = result.sequences_ids[0]
        tokens = [token for token in sequence[prefix_length:] if token < vocabulary.end_token]
        # The score is a mean over the whole sequence, in which the forced prefix has a log-probability of 0.
        return Hypothesis(tokens, result.scores[0] * len(sequence) / (len(tokens) + 1), result.no_speech_prob)

    def align_tokens(self, start_tokens: list[int], prefix: list[int], tokens: list[int]) -> Alignment:
        frame_count = 2 * max(min(len(self._pcm), WINDOW_SAMPLES) // POSITION_SAMPLES, 1)
        (result,) = self._model.align(self._encoded, start_tokens, [prefix + tokens], frame_count)
        path = np.array(result.alignments).reshape(-1, 2)  # (token, position) pairs
        rows = np.searchsorted(path[:, 0], np.arange(len(prefix) + len(tokens) + 1)).clip(max=len(path) - 1)
        times = (path[rows, 1] * POSITION_SAMPLES / SAMPLE_RATE).tolist()
        return Alignment(times, result.text_token_probs[len(prefix) :])
