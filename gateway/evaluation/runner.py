"""Transcribes clips on a gateway, by upload or over its streaming WebSocket, and scores them."""

import asyncio
import math
import time
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from typing import IO, Any

from gateway.audio.files import decode_file
from gateway.client import (
    FRAME,
    SAMPLE_RATE,
    Busy,
    Client,
    ClientError,
    ModuleHealth,
    Transcription,
    Word,
    WrongKey,
)
from gateway.errors import GatewayError
from gateway.evaluation.manifest import Clip
from gateway.evaluation.scoring import ClipFailure, ClipResult, HypothesisWord, score_clip
from gateway.text.transcript import add_leading_space
from gateway.utils.asyncio_utils import run_until_first_complete

_MIN_RETRY_SECONDS, _MAX_RETRY_SECONDS = 0.1, 2.0

type _Hypothesis = tuple[str, str | None, tuple[HypothesisWord, ...]]  # text, reported language, words


async def evaluate_clips(
    client: Client,
    clips: Sequence[Clip],
    *,
    model: str | None = None,
    live: bool = False,
    realtime: bool = False,
    detect_language: bool = False,
    include_words: bool = False,
    concurrency: int = 1,
    busy_timeout: float = 120,
    on_result: Callable[[ClipResult], object] | None = None,
) -> list[ClipResult]:
    """Return a score or a failure for each of `clips`, in order.

    `realtime` implies `live`, and paces the audio. `Busy` is retried until no clip has made progress for
    `busy_timeout` seconds. An unknown `model`, an invalid API key or an unreachable server raises.
    `include_words` fills `ClipScore.words`, with their confidence, for uploads.
    """
    module = (await client.health()).find("stt", model)
    evaluator = _ClipEvaluator(
        client, model, module, live or realtime, realtime, detect_language, include_words, busy_timeout
    )
    semaphore = asyncio.Semaphore(concurrency)

    async def evaluate_clip(clip: Clip) -> ClipResult:
        async with semaphore:
            result = await evaluator.evaluate_clip(clip)
        if on_result:
            on_result(result)
        return result

    try:
        async with asyncio.TaskGroup() as group:
            tasks = [group.create_task(evaluate_clip(clip)) for clip in clips]
    except* WrongKey as errors:
        raise errors.exceptions[0] from None
    return [task.result() for task in tasks]


@dataclass
class _ClipEvaluator:
    client: Client
    model: str | None
    module: ModuleHealth
    is_live: bool
    is_realtime: bool
    detect_language: bool
    include_words: bool
    busy_timeout: float
    last_progress_time: float = field(default_factory=time.monotonic)

    async def evaluate_clip(self, clip: Clip) -> ClipResult:
        try:
            hypothesis, reported_language, words = await self._transcribe_with_retry(clip)
        except WrongKey:
            raise
        except (ClientError, GatewayError) as error:
            return ClipFailure(clip, str(error))
        except OSError as error:
            return ClipFailure(clip, error.strerror or str(error))
        self._record_progress()
        return replace(await asyncio.to_thread(score_clip, clip, hypothesis, reported_language), words=words)

    def _record_progress(self, *_: object) -> None:
        self.last_progress_time = time.monotonic()

    async def _transcribe_with_retry(self, clip: Clip) -> _Hypothesis:
        language = None if self.detect_language else clip.language
        transcribe = self._transcribe_live if self.is_live else self._transcribe_upload
        delay = _MIN_RETRY_SECONDS
        while True:
            try:
                with clip.path.open("rb") as file:
                    return await transcribe(file, language)
            except Busy:
                if time.monotonic() - self.last_progress_time >= self.busy_timeout:
                    raise
            await asyncio.sleep(delay)
            delay = min(2 * delay, _MAX_RETRY_SECONDS)

    async def _transcribe_upload(self, file: IO[bytes], language: str | None) -> _Hypothesis:
        form: dict[str, Any] = {
            "model": self.model,
            "language": language,
            "timestamp_granularities[]": "word" if self.include_words else "segment",
        }
        response = await self.client.transcribe(file, on_progress=self._record_progress, **form)
        words = (HypothesisWord(word["word"], word.get("confidence")) for word in response.get("words", ()))
        return response["text"], response.get("language"), tuple(words)

    async def _transcribe_live(self, file: IO[bytes], language: str | None) -> _Hypothesis:
        async with self.client.transcription(path=self.module.routes[0], language=language) as stream:
            text = await run_until_first_complete(self._receive_text(stream), self._send_audio(stream, file))
        return text, None, ()

    async def _receive_text(self, stream: Transcription) -> str:
        words = [""]
        async for event in stream:
            self._record_progress()
            if isinstance(event, Word) and (text := event.text.strip()):
                words.append(add_leading_space(words[-1], text))
        return "".join(words)

    async def _send_audio(self, stream: Transcription, file: IO[bytes]) -> str:
        """Ends only with a decoding error or by cancellation: the receiver reports why a socket closed."""
        deadline = time.monotonic()
        with suppress(ClientError):
            await stream.send_silence_prefix(self.module)
            for chunk in decode_file(file, SAMPLE_RATE, math.inf):
                for start in range(0, len(chunk), FRAME):
                    frame = chunk[start : start + FRAME]
                    deadline += len(frame) / SAMPLE_RATE
                    await asyncio.sleep(deadline - time.monotonic() if self.is_realtime else 0)
                    await stream.send(frame)
            await stream.finish()
        return await asyncio.Future[str]()
