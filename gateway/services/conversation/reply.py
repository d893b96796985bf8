"""Generates one reply: the language model's text, synthesized as it arrives. It only fills a buffer."""

import asyncio
import time
from collections.abc import AsyncGenerator, AsyncIterator
from contextlib import aclosing
from dataclasses import dataclass

import numpy as np

from gateway.audio.pcm import make_silence
from gateway.audio.time_stretch import TimeStretcher
from gateway.errors import GatewayError
from gateway.services.conversation.agent import Agent
from gateway.services.conversation.chat_client import ChatRequest
from gateway.services.conversation.chat_stream import ChatCompletion
from gateway.services.synthesis.request import SynthesisRequest
from gateway.services.synthesis.stream import SpeechStream, scale_timestamp
from gateway.streams import FRAME_SAMPLES, Audio, EndOfInput, Pcm, StreamOptions, Text, WordTimestamp
from gateway.supervisor.module_handle import ModuleHandle
from gateway.utils.asyncio_utils import TaskScope, open_task_scope

_MAX_BUFFERED_EVENTS = 32
_MAX_CHUNK_SAMPLES = 6 * FRAME_SAMPLES
_MAX_UNSPOKEN_CHARACTERS = 200  # of markup, between two words that have timestamps


@dataclass(frozen=True)
class SpeechOptions:
    module: ModuleHandle
    voice: str | None = None
    speed: float = 1.0


@dataclass(frozen=True)
class ReplyRequest:
    chat: ChatRequest
    speech: SpeechOptions | None  # None: text only


@dataclass(frozen=True, slots=True)
class ReplyText:
    """The pieces add up to the model's text. With speech, each ends with one word, and has its times."""

    text: str
    start: float | None = None
    end: float | None = None


class Reply:
    def __init__(self, agent: Agent, scope: TaskScope, request: ReplyRequest) -> None:
        self.request = request
        self.completion = ChatCompletion()
        self.start_time = time.monotonic()
        self.first_token_time: float | None = None
        self.first_output_time: float | None = None  # of audio, if the reply has speech
        self._agent = agent
        self._text, self._aligned_length = "", 0
        self._events: asyncio.Queue[ReplyText | Audio] = asyncio.Queue(_MAX_BUFFERED_EVENTS)
        self._error: GatewayError | None = None
        self._task = scope.start_task(self._run())

    def close(self) -> None:
        """Abort the language model's request and the synthesis."""
        self._task.cancel()

    @property
    def has_failed(self) -> bool:
        return self._error is not None

    async def iter_events(self) -> AsyncIterator[ReplyText | Audio]:
        """Raise `GatewayError` after the last event of a reply that failed."""
        try:
            while True:
                yield await self._events.get()
        except asyncio.QueueShutDown:
            if self._error:
                raise self._error from None

    async def _run(self) -> None:
        try:
            if self.request.speech:
                await self._generate_speech(self.request.speech)
            else:
                async with aclosing(self._iter_text()) as deltas:
                    async for text in deltas:
                        self.first_output_time = self.first_token_time
                        await self._events.put(ReplyText(text))
        except GatewayError as error:
            self._error = error
        finally:
            self._events.shutdown()

    async def _iter_text(self) -> AsyncGenerator[str]:
        async with aclosing(self._agent.chat.iter_text(self.request.chat, self.completion)) as deltas:
            async for text in deltas:
                self.first_token_time = self.first_token_time or time.monotonic()
                self._text += text
                yield text

    async def _generate_speech(self, options: SpeechOptions) -> None:
        """The stream opens at the first text, so a reply that only calls a tool needs no voice."""
        stream_options = StreamOptions(voice=options.voice, speed=options.speed)
        request = SynthesisRequest([], stream_options, has_deltas=True)
        async with aclosing(self._iter_text()) as deltas:
            if (text := await anext(deltas, None)) is None:
                return
            with await self._agent.synthesis.open_stream([options.module], request) as stream:
                async with open_task_scope() as scope:
                    reader = scope.start_task(self._read_speech(stream))
                    await stream.send(Text(text))
                    async for text in deltas:
                        await stream.send(Text(text))
                    await stream.send(EndOfInput())
                    await reader
        if remainder := self._text[self._aligned_length :]:
            await self._events.put(ReplyText(remainder))

    async def _read_speech(self, stream: SpeechStream) -> None:
        factor = stream.stretch_factor
        stretcher = TimeStretcher(factor) if factor != 1 else None
        chunks: list[Pcm] = []
        async for event in stream.output:
            if isinstance(event, WordTimestamp):
                await self._add_word(scale_timestamp(event, factor))
            elif isinstance(event, Audio):
                chunks.append(event.pcm)
            if chunks and (not stream.output.inbox or sum(map(len, chunks)) >= _MAX_CHUNK_SAMPLES):
                pcm, chunks = np.concatenate(chunks), []
                await self._add_audio(
                    await asyncio.to_thread(stretcher.stretch_chunk, pcm, False) if stretcher else pcm
                )
        if stretcher:
            await self._add_audio(stretcher.stretch_chunk(make_silence(0), True))

    async def _add_word(self, word: WordTimestamp) -> None:
        """A word that is not in the text, such as a spoken form, is covered by the next one that is."""
        start = self._aligned_length
        index = self._text.find(word.text, start, start + _MAX_UNSPOKEN_CHARACTERS + len(word.text))
        if index >= 0 and word.text:
            self._aligned_length = index + len(word.text)
            await self._events.put(ReplyText(self._text[start : self._aligned_length], word.start, word.end))

    async def _add_audio(self, pcm: Pcm) -> None:
        for start in range(0, len(pcm), _MAX_CHUNK_SAMPLES):
            self.first_output_time = self.first_output_time or time.monotonic()
            await self._events.put(Audio(pcm[start : start + _MAX_CHUNK_SAMPLES]))
