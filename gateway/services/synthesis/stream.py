"""A synthesis stream whose text passes through the front end."""

import asyncio
import re
from collections.abc import Iterable
from typing import Self

from gateway.errors import GatewayError
from gateway.streams import (
    Capabilities,
    EndOfInput,
    Flush,
    Input,
    MainSpeakerText,
    Pause,
    Phrase,
    Text,
    WordTimestamp,
)
from gateway.supervisor.client_stream import ClientStream
from gateway.text.frontend import TextFrontEnd

_FLUSH_TIMEOUT_SECONDS = 1.0  # without text, after which an incomplete phrase is synthesized
# A long text is processed in slices, so that its first phrase is sent at once and backpressure applies.
_FIRST_SLICE_CHARACTERS, _SLICE_CHARACTERS = 200, 2000
_MAX_WORD_CHARACTERS = 1000
_LAST_WORD = re.compile(r"(?<!\S)\S*\Z")


class SpeechStream:
    """Send with `send`, and read events from `output`. Use it as a context manager."""

    def __init__(
        self,
        output: ClientStream,
        front_end: TextFrontEnd | None,
        capabilities: Capabilities,
        *,
        has_deltas: bool,
        stretch_factor: float,
    ) -> None:
        """With `has_deltas`, a `Text` may end inside a word. Without `front_end`, it is sent as it is."""
        self.output, self.capabilities = output, capabilities
        self.stretch_factor = stretch_factor  # the part of the requested speed that the engine leaves out
        self._front_end, self._has_deltas = front_end, has_deltas
        self._incomplete_word = ""
        self._is_main_speaker = self._needs_speaker_mark = False
        self._lock = asyncio.Lock()
        self._flush_deadline = 0.0
        self._flush_task: asyncio.Task[None] | None = None

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        if self._flush_task:
            self._flush_task.cancel()
        self.output.close()

    async def send(self, message: Input) -> None:
        """Raise `BadInput` for a text that the voice cannot read."""
        async with self._lock:
            if isinstance(message, Text):
                await self._send_text(message)
                return
            if isinstance(message, EndOfInput):
                if self._flush_task:
                    self._flush_task.cancel()
                if self._front_end:
                    await self._send_items(await asyncio.to_thread(self._front_end.flush))
                elif self._incomplete_word:
                    await self.output.send(Text(self._incomplete_word))
            await self.output.send(message)

    async def _send_text(self, message: Text) -> None:
        if not self._front_end:
            if self._has_deltas:
                text = self._incomplete_word + message.text
                last_word = _LAST_WORD.search(text, max(len(text) - _MAX_WORD_CHARACTERS, 0))
                end = last_word.start() if last_word else len(text)
                message, self._incomplete_word = Text(text[:end]), text[end:]
            await self.output.send(message)
            return
        if isinstance(message, MainSpeakerText) or self._is_main_speaker:  # a new turn of a dialogue
            await self._send_items(await asyncio.to_thread(self._front_end.flush))
            self._is_main_speaker = self._needs_speaker_mark = isinstance(message, MainSpeakerText)
        text = message.text if self._has_deltas else f"{message.text} "
        start, end = 0, _FIRST_SLICE_CHARACTERS
        while start < len(text):
            # In a thread, because a rule may first have to load its library or its language's data.
            await self._send_items(await asyncio.to_thread(self._front_end.add_text, text[start:end]))
            start, end = end, end + _SLICE_CHARACTERS
        self._flush_deadline = asyncio.get_running_loop().time() + _FLUSH_TIMEOUT_SECONDS
        self._flush_task = self._flush_task or asyncio.create_task(self._flush_when_idle(self._front_end))

    async def _flush_when_idle(self, front_end: TextFrontEnd) -> None:
        loop = asyncio.get_running_loop()
        while True:
            await asyncio.sleep(self._flush_deadline - loop.time())
            async with self._lock:
                if loop.time() < self._flush_deadline:
                    continue
                try:
                    await self._send_items(await asyncio.to_thread(front_end.flush, keeps_last_token=True))
                except GatewayError as error:
                    self.output.close(error)
                if self.capabilities.phrase_input:
                    await self.output.send(Flush())
                self._flush_task = None
                return

    async def _send_items(self, items: Iterable[Phrase | Pause]) -> None:
        for item in items:
            if self.capabilities.phrase_input:
                await self.output.send(item)
            elif isinstance(item, Phrase):
                if text := " ".join(item.spoken_words):
                    await self.output.send(MainSpeakerText(text) if self._needs_speaker_mark else Text(text))
                    self._needs_speaker_mark = False
            elif item.label:  # a frame model pauses at a line's final period by itself
                await self.output.send(Text(f'<break time="{item.seconds:.2f}s"/>'))


def scale_timestamp(word: WordTimestamp, stretch_factor: float) -> WordTimestamp:
    return WordTimestamp(word.text, word.start / stretch_factor, word.end / stretch_factor)
