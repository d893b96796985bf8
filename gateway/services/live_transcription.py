"""Transcribes a caller's turns, which a VAD gate has found, on streams that are open only during speech."""

import asyncio
from collections import deque
from collections.abc import AsyncIterator
from dataclasses import replace

import soxr

from gateway.audio.pcm import make_silence
from gateway.streams import (
    Audio,
    EndOfInput,
    FrameProcessed,
    Peek,
    PeekResult,
    RecognizerState,
    StableWordCursor,
    StreamOptions,
    Transcript,
    Word,
)
from gateway.supervisor.client_stream import ClientStream
from gateway.supervisor.module_handle import ModuleHandle
from gateway.text.transcript import TranscriptBuilder, add_leading_space, collapse_whitespace

_PAUSE_HEAD_INDEX = 2  # of a frame model's `pause_probabilities`: the one that Kyutai's clients read


class TurnTranscription:
    """One stream of a recognizer. It continues from the language and context of the caller's previous one."""

    @classmethod
    async def open(
        cls,
        module: ModuleHandle,
        options: StreamOptions,
        sample_rate: int,
        previous: TurnTranscription | None,
    ) -> TurnTranscription:
        """`sample_rate` is that of the audio that will be sent."""
        await (module := module.latest).load_capabilities()
        capabilities = module.capabilities
        state = b"" if capabilities.recognizer_state else None
        if capabilities.recognizer_state and previous and previous._module is module:
            await previous.wait_until_done()
            state = previous._recognizer_state
        # A streaming resampler holds back samples, which would delay the decode at a pause.
        stream_rate = sample_rate if capabilities.peek else capabilities.sample_rate
        options = replace(options, sample_rate=stream_rate, recognizer_state=state)
        stream = await module.open_stream(options, queue_seconds=module.limits.queue_s)
        return cls(module, stream, soxr.ResampleStream(sample_rate, stream_rate, 1), state)

    def __init__(
        self,
        module: ModuleHandle,
        stream: ClientStream,
        resampler: soxr.ResampleStream,
        recognizer_state: bytes | None,
    ) -> None:
        self.result = TranscriptBuilder(module.capabilities)  # filled by `iter_words`
        self._module, self._stream = module, stream
        self._resampler = resampler
        self.can_peek = module.capabilities.peek
        self.pause_probability: float | None = None  # the latest, from a frame model that predicts pauses
        self._peeks: deque[asyncio.Future[PeekResult]] = deque()
        self._recognizer_state = recognizer_state  # the stream's initial state, then its final one
        self._done_event = asyncio.Event()

    @property
    def is_ended(self) -> bool:
        return self._stream.is_ended

    async def send_audio(self, audio: Audio) -> None:
        await self._stream.send(replace(audio, pcm=self._resampler.resample_chunk(audio.pcm)))

    def request_peek(self, *, predicts_completion: bool) -> asyncio.Future[PeekResult]:
        """Return the stream's whole text, as if it ended now. `iter_words` resolves the future."""
        future = asyncio.Future[PeekResult]()
        if self.can_peek and not self._done_event.is_set():
            self._peeks.append(future)
            self._stream.send_nowait(Peek(predicts_completion))
        else:
            future.set_result(PeekResult(None))
        return future

    async def wait_until_done(self) -> None:
        await self._done_event.wait()

    def end_input(self) -> None:
        self._stream.send_nowait(Audio(self._resampler.resample_chunk(make_silence(0), last=True)))
        self._stream.send_nowait(EndOfInput())

    def close(self) -> None:
        self._stream.close()

    async def iter_words(self) -> AsyncIterator[Word]:
        """Yield each word once it is stable, and release the slot at the end."""
        cursor = StableWordCursor()
        try:
            async for event in self._stream:
                match event:
                    case RecognizerState(data):
                        self._recognizer_state = data
                    case FrameProcessed(pause_probabilities=list(probabilities)) if probabilities:
                        self.pause_probability = probabilities[min(_PAUSE_HEAD_INDEX, len(probabilities) - 1)]
                    case PeekResult(text):
                        if text is not None:
                            event.text = self.result.text + add_leading_space(self.result.text, text)
                        self._peeks.popleft().set_result(event)
                    case Transcript():
                        self.result.add_transcript(event)
                        for word in cursor.advance(event)[1]:
                            if text := collapse_whitespace(word.text):
                                yield replace(word, text=text)
        finally:
            self.close()
            self._done_event.set()
            while self._peeks:
                self._peeks.popleft().set_result(PeekResult(None))
