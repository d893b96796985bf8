"""Synthesizes one complete text, from admission to the last encoded byte."""

import asyncio
import logging
import math
import time
from collections.abc import AsyncGenerator, Awaitable, Callable, Iterator
from contextlib import ExitStack, aclosing, contextmanager

import numpy as np

from gateway.audio.encoder import AudioEncoder
from gateway.errors import GatewayError, SlowConsumerError
from gateway.services.synthesis.request import SynthesisRequest
from gateway.services.synthesis.slow_consumer import SlowConsumerGuard
from gateway.services.synthesis.stream import SpeechStream, scale_timestamp
from gateway.services.synthesis.tracker import RequestTracker
from gateway.streams import FRAME_SAMPLES, Audio, EndOfInput, Pcm, WordTimestamp
from gateway.supervisor.client_stream import ClientStream

log = logging.getLogger(__name__)

_MAX_CHUNK_SAMPLES = 6 * FRAME_SAMPLES


class SynthesisJob:
    """A validated request. It takes no slot until `iter_audio` is iterated, which may be done once."""

    def __init__(
        self,
        request: SynthesisRequest,
        open_stream: Callable[[], Awaitable[SpeechStream]],
        tracker: RequestTracker,
        *,
        voice: str | None,
        language: str,
        is_normalized: bool,
        stretch_factor: float,
    ) -> None:
        self.voice, self.language, self.is_normalized = voice, language, is_normalized
        self.stretch_factor = stretch_factor  # the `speed` for the encoder
        self.words: list[WordTimestamp] = []  # received so far
        self.first_audio_seconds: float | None = None
        self.is_cancelled_by_client = False  # set before the cancellation, to tell it from a disconnect
        self._turns, self._open_stream, self._tracker = request.turns, open_stream, tracker
        max_frames = request.options.max_frames
        self._max_samples = max_frames * FRAME_SAMPLES if max_frames else math.inf
        self._sample_count = 0  # from the engine, before time stretching and resampling

    @property
    def frame_count(self) -> int:
        return math.ceil(self._sample_count / FRAME_SAMPLES)

    @property
    def finish_reason(self) -> str:
        return "max_frames" if self._sample_count >= self._max_samples else "aeos"

    async def read_audio(self, encoder: AudioEncoder) -> bytes:
        """Return the complete file from an encoder with `is_buffered`, which never blocks on the client."""
        return b"".join([chunk async for chunk in self.iter_audio(encoder, max_lag_seconds=0)])

    async def iter_audio(self, encoder: AudioEncoder, max_lag_seconds: float) -> AsyncGenerator[bytes]:
        """Yield nothing, not even a header, before the first audio. Closing it cancels the engine's work."""

        async def run_encoder[*Args, Result](method: Callable[[*Args], Result], *args: *Args) -> Result:
            return await asyncio.to_thread(method, *args) if encoder.needs_thread else method(*args)

        start_time = time.monotonic()
        with self._record_outcome(), ExitStack() as exit_stack:
            async with self._tracker.track_pending():
                self._tracker.outcomes["normalised"] += self.is_normalized
                speech_stream = exit_stack.enter_context(await self._open_stream())
                stream = speech_stream.output
                exit_stack.callback(asyncio.create_task(self._send_turns(speech_stream)).cancel)
                await run_encoder(encoder.start)
                chunks = self._iter_pcm(stream)
                pcm = await anext(chunks, None)
            self.first_audio_seconds = None if pcm is None else time.monotonic() - start_time
            guard = SlowConsumerGuard(stream, max_lag_seconds)
            async with aclosing(chunks):
                while pcm is not None:
                    previous_seconds = encoder.encoded_seconds
                    if data := await run_encoder(encoder.encode, pcm):
                        with guard.measure_write(encoder.encoded_seconds - previous_seconds):
                            yield data
                    pcm = await anext(chunks, None)
        if data := await run_encoder(encoder.finish):
            yield data

    @contextmanager
    def _record_outcome(self) -> Iterator[None]:
        outcomes = self._tracker.outcomes
        try:
            yield
        except GatewayError as error:
            if isinstance(error, SlowConsumerError):
                outcomes["slow_consumer"] += 1
            elif self._sample_count:
                outcomes["aborted_midstream"] += 1
            raise
        except asyncio.CancelledError, GeneratorExit:
            outcomes["cancelled" if self.is_cancelled_by_client else "client_gone"] += 1
            raise
        outcomes["completed"] += 1

    async def _send_turns(self, stream: SpeechStream) -> None:
        try:
            for turn in self._turns:
                await stream.send(turn)
            await stream.send(EndOfInput())
        except GatewayError as error:
            stream.output.close(error)
        except Exception:
            log.exception("the text front end failed")
            stream.output.close(GatewayError("the text could not be processed"))

    async def _iter_pcm(self, stream: ClientStream) -> AsyncGenerator[Pcm]:
        """Join the audio that is already queued into chunks of limited size. Never wait to fill one."""
        async for event in stream:
            parts, size = [], 0
            while True:
                if isinstance(event, Audio):
                    parts.append(event.pcm)
                    size += len(event.pcm)
                elif isinstance(event, WordTimestamp):
                    self.words.append(scale_timestamp(event, self.stretch_factor))
                if not stream.inbox or size >= _MAX_CHUNK_SAMPLES:
                    break
                event = stream.recv_nowait()
            if size := int(min(size, self._max_samples - self._sample_count)):
                pcm = np.concatenate(parts)[:size]
                for start in range(0, size, _MAX_CHUNK_SAMPLES):
                    chunk = pcm[start : start + _MAX_CHUNK_SAMPLES]
                    self._sample_count += len(chunk)
                    yield chunk
                    await asyncio.sleep(0)  # interleaves the audio of other requests
            if self._sample_count >= self._max_samples:
                return
