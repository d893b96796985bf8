"""Whisper in int8 on a CPU, on ONNX Runtime."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from faster_whisper.feature_extractor import FeatureExtractor
from numpy.typing import ArrayLike, NDArray

from gateway.engines.whisper.alignment import find_token_positions
from gateway.engines.whisper.backend import (
    POSITION_SAMPLES,
    POSITION_SECONDS,
    Alignment,
    DecodeRequest,
    Hypothesis,
    Span,
    compute_features,
)
from gateway.engines.whisper.beam_search import Logits, compute_log_softmax, search_beams
from gateway.engines.whisper.checkpoint import WhisperCheckpoint
from gateway.engines.whisper.graphs import build_decoder, build_encoder
from gateway.engines.whisper.padding import WINDOW_POSITIONS, sample_positions
from gateway.streams import Pcm, Runtime

# Padding positions that go through the convolutions, enough for the last two to see no audio.
_CONVOLVED_PADDING_POSITIONS = 6
_MAX_WORKER_COUNT = 8
# By encoder width and mel count: the models for which the accuracy suite shows no loss from this stride.
_PADDING_STRIDES = {(384, 80): 5, (512, 80): 5, (768, 80): 5, (1280, 128): 5}


class OnnxBackend:
    runtime = Runtime("cpu", "int8")

    def __init__(
        self,
        checkpoint: WhisperCheckpoint,
        *,
        beam_size: int,
        thread_count: int,
        padding_stride: int | None,
    ) -> None:
        weights = checkpoint.weights
        width, mel_count, _ = weights.get_shape("encoder/conv1/weight")
        alignment_heads = checkpoint.config["alignment_heads"]
        self.vocabulary, self.beam_size = checkpoint.vocabulary, beam_size
        self.worker_count = min(thread_count, _MAX_WORKER_COUNT)
        self.head_shape = weights.get_head_shape("decoder")
        # Concurrent runs share a session's thread pool, so a single window is encoded on all cores.
        self._encoder = build_encoder(weights, thread_count)
        self.decoder = build_decoder(weights, alignment_heads, max(1, thread_count // self.worker_count))
        self._extractor = FeatureExtractor(mel_count)
        self._padding_stride = padding_stride or _PADDING_STRIDES.get((width, mel_count), 1)

    def encode(self, pcm: Pcm) -> _OnnxWindow:
        audio_positions = min(max(len(pcm) // POSITION_SAMPLES, 1), WINDOW_POSITIONS)
        convolved = min(audio_positions + _CONVOLVED_PADDING_POSITIONS, WINDOW_POSITIONS)
        sample = sample_positions(audio_positions, self._padding_stride)
        # The convolutions give one value for all padding, and another at the end of the window.
        rows = np.append(np.minimum(sample.positions[:-1], convolved - 2), convolved - 1)
        inputs = {
            "features": compute_features(self._extractor, pcm, convolved * POSITION_SAMPLES),
            "rows": rows,
            "positions": sample.positions,
            "log_weights": sample.log_weights,
        }
        return _OnnxWindow(self, self._encoder.run(None, inputs), sample.log_weights, audio_positions)


class _OnnxWindow:
    def __init__(
        self,
        backend: OnnxBackend,
        cross_cache: list[NDArray[np.float32]],
        log_weights: NDArray[np.float32],
        audio_positions: int,
    ) -> None:
        self._backend, self._vocabulary = backend, backend.vocabulary
        self._cross_inputs = {f"cross_{index}": array for index, array in enumerate(cross_cache)}
        self._log_weights, self._audio_positions = log_weights, audio_positions
        head_count, head_width = backend.head_shape
        self._cache = [np.zeros((head_count, 1, head_width), np.float32)] * len(cross_cache)
        self._decoded_logprobs: dict[tuple[int, ...], list[float]] = {}  # by each hypothesis's tokens

    def _run_decoder(
        self,
        tokens: ArrayLike,
        positions: ArrayLike,
        visible: NDArray[np.bool_],
        logit_rows: ArrayLike,
        *,
        retained: ArrayLike = (),
        log_weights: NDArray[np.float32] | None = None,
    ) -> tuple[Logits, NDArray[np.float32]]:
        indexes = {"tokens": tokens, "positions": positions, "logit_rows": logit_rows, "retained": retained}
        inputs: dict[str, Any] = {name: np.asarray(value, np.int64) for name, value in indexes.items()}
        inputs["mask"] = np.where(visible, np.float32(0), np.float32(-np.inf))
        inputs["log_weights"] = self._log_weights if log_weights is None else log_weights
        inputs |= {f"cache_{index}": array for index, array in enumerate(self._cache)}
        logits, attention, *self._cache = self._backend.decoder.run(None, inputs | self._cross_inputs)
        return logits, attention

    def _run_prefill(self, tokens: list[int], logit_rows: list[int]) -> tuple[Logits, NDArray[np.float32]]:
        return self._run_decoder(
            tokens, np.arange(len(tokens)), np.tri(len(tokens), dtype=np.bool_), logit_rows
        )

    def detect_languages(self, spans: Sequence[Span]) -> list[dict[str, float]]:
        """One decoder row per span, whose cross-attention is masked from the rest of the audio."""
        vocabulary, count = self._vocabulary, len(spans)
        log_weights = np.tile(self._log_weights, (count, 1))
        for row, (start, end) in zip(log_weights, spans, strict=True):
            row[: round(start / POSITION_SECONDS)] = -np.inf
            row[round(end / POSITION_SECONDS) : self._audio_positions] = -np.inf
        tokens, visible = [vocabulary.start_token] * count, np.eye(count, dtype=np.bool_)
        logits, _ = self._run_decoder(tokens, [0] * count, visible, range(count), log_weights=log_weights)
        probabilities = np.exp(compute_log_softmax(logits[:, vocabulary.language_tokens]))
        return [dict(zip(vocabulary.languages, row, strict=True)) for row in probabilities.tolist()]

    def decode(self, request: DecodeRequest) -> Hypothesis:
        vocabulary, prompt = self._vocabulary, request.prompt + request.prefix

        def suppress_tokens(logits: Logits) -> Logits:
            logits[:, vocabulary.suppressed_tokens] = -np.inf
            logits[:, vocabulary.end_token + 1 :] = -np.inf
            return logits

        def step(tokens: ArrayLike, positions: ArrayLike, retained: ArrayLike, visible: Any) -> Logits:
            logits, _ = self._run_decoder(tokens, positions, visible, range(len(visible)), retained=retained)
            return suppress_tokens(logits)

        logits, _ = self._run_prefill(prompt, [prompt.index(vocabulary.start_token), len(prompt) - 1])
        no_speech_prob = float(np.exp(compute_log_softmax(logits[0])[vocabulary.no_speech_token]))
        if not request.prefix:
            logits[1, [vocabulary.blank_token, vocabulary.end_token]] = -np.inf
        tokens, logprobs = search_beams(
            suppress_tokens(logits[1:]),
            len(prompt),
            step,
            end_token=vocabulary.end_token,
            beam_size=self._backend.beam_size,
            max_tokens=request.max_tokens,
            repetition_penalty=request.repetition_penalty,
        )
        self._decoded_logprobs.setdefault(tuple(tokens), logprobs[: len(tokens)])
        return Hypothesis(tokens, sum(logprobs) / (len(tokens) + 1), no_speech_prob)

    def align_tokens(self, start_tokens: list[int], prefix: list[int], tokens: list[int]) -> Alignment:
        """Logits are computed only for `tokens` that no beam search returned, such as a respelling."""
        vocabulary, logprobs = self._vocabulary, self._decoded_logprobs.get(tuple(tokens))
        prompt = [*start_tokens, vocabulary.no_timestamps_token, *prefix]
        logit_rows = list(range(len(prompt) - 1, len(prompt) + len(tokens))) if logprobs is None else [0]
        logits, attention = self._run_prefill(prompt + tokens, logit_rows)
        if logprobs is None:
            text_logprobs = compute_log_softmax(logits[:, : vocabulary.end_token])
            logprobs = text_logprobs[range(len(tokens)), tokens].tolist()
        # The row that predicts a token attends to that token's audio.
        positions = find_token_positions(attention[:, :, : self._audio_positions], len(start_tokens))
        return Alignment([position * POSITION_SECONDS for position in positions], np.exp(logprobs).tolist())
