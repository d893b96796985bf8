"""Runs a recognizer's `turn_model` at pauses, and derives a stream's end of turn from it."""

import asyncio
import time
from collections import deque
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np

from gateway.audio.segmentation import UtteranceSegmenter
from gateway.engines.base import TurnModel
from gateway.executor.job_scheduler import JobScheduler
from gateway.executor.partial_scheduler import SegmentsFuture
from gateway.executor.scheduler import ExecutorStream
from gateway.streams import Pcm, PeekResult
from gateway.text.end_of_turn import MIN_PAUSE_SECONDS, get_max_turn_timeout, get_turn_timeout
from gateway.text.transcript import add_leading_space, collapse_whitespace

_PREFIX_PADDING_SECONDS = 0.5


@dataclass(slots=True)
class PendingPeek:
    segments: SegmentsFuture | None  # None: no utterance was open
    probability: asyncio.Future[float] | None

    @property
    def is_done(self) -> bool:
        return all(future.done() for future in self._futures)

    @property
    def _futures(self) -> list[asyncio.Future[Any]]:
        return [future for future in (self.segments, self.probability) if future]

    def get_result(self) -> PeekResult:
        """Raise the error of a job that failed."""
        segments, probability = self.segments, self.probability
        if any(future.cancelled() for future in self._futures):
            return PeekResult(None)
        text = ""
        for segment in segments.result() if segments else []:
            text += add_leading_space(text, collapse_whitespace(segment.text))
        return PeekResult(text, probability.result() if probability else None)

    async def wait_for_result(self) -> PeekResult:
        await asyncio.gather(*self._futures, return_exceptions=True)
        return self.get_result()


class TurnPredictor:
    """Keeps the audio that the model reads."""

    def __init__(self, model: TurnModel, scheduler: JobScheduler, stream: ExecutorStream) -> None:
        self._model, self._scheduler, self._stream = model, scheduler, stream
        self._sample_rate = stream.options.sample_rate
        self._chunks: deque[Pcm] = deque()
        self._sample_count = 0
        self._prediction: asyncio.Future[float] | None = None

    def add_audio(self, pcm: Pcm) -> None:
        self._chunks.append(pcm)
        self._sample_count += len(pcm)
        self.trim_audio(self._model.window_seconds)

    def trim_audio(self, seconds: float) -> None:
        """Drop the chunks before the last `seconds`."""
        while self._sample_count - len(self._chunks[0]) >= seconds * self._sample_rate:
            self._sample_count -= len(self._chunks.popleft())

    def submit_prediction(self) -> asyncio.Future[float] | None:
        """It cancels the previous one. Return None if there is no audio."""
        self.cancel_pending()
        if self._chunks:
            predict = partial(self._model.predict_completion, np.concatenate(self._chunks), self._sample_rate)
            self._prediction = self._scheduler.submit_call(
                predict, is_live=True, deadline=time.monotonic(), stream=self._stream
            )
        return self._prediction

    def cancel_pending(self) -> None:
        if self._prediction:
            self._prediction.cancel()


class PauseSignal:
    """Keeps a turn open through a pause until the timeout that the prediction for that pause gives."""

    def __init__(
        self, segmenter: UtteranceSegmenter, predictor: TurnPredictor, start_peek: Callable[[], PendingPeek]
    ) -> None:
        self.is_turn_open = False
        self._segmenter, self._predictor, self._start_peek = segmenter, predictor, start_peek
        self._speech_end = 0.0
        self._peek: PendingPeek | None = None

    def detect_end_of_turn(self) -> bool:
        """Call it after each chunk of audio. Return True once for each turn."""
        segmenter = self._segmenter
        if segmenter.is_speaking and segmenter.speech_end > self._speech_end:
            self.is_turn_open, self._speech_end, self._peek = True, segmenter.speech_end, None
        if not self.is_turn_open:
            self._predictor.trim_audio(_PREFIX_PADDING_SECONDS)
            return False
        silence_seconds = segmenter.duration - self._speech_end
        is_at_onset = segmenter.utterance_start is not None and not segmenter.is_speaking
        if silence_seconds < MIN_PAUSE_SECONDS or is_at_onset:
            return False
        self._peek = self._peek or self._start_peek()
        timeout = get_turn_timeout(self._peek.get_result()) if self._peek.is_done else get_max_turn_timeout()
        self.is_turn_open = silence_seconds < timeout
        return not self.is_turn_open
