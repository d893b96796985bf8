"""Transcribes turns in order. A recognizer stream is open only during speech, so a turn may span several."""

import asyncio
from collections.abc import Awaitable, Callable
from dataclasses import replace

from gateway.errors import GatewayError
from gateway.services.live_transcription import TurnTranscription
from gateway.services.model_registry import ModelRegistry
from gateway.services.turns.events import Turn, TurnEvent, TurnTranscribed, TurnWord
from gateway.services.turns.options import TurnInputOptions
from gateway.streams import Audio
from gateway.text.language import get_language_code
from gateway.text.transcript import add_leading_space
from gateway.utils.asyncio_utils import TaskScope

_MAX_PENDING_RESULTS = 4  # streams and commits not yet reported, which bounds the slots of one connection

type TurnEventHandler = Callable[[TurnEvent], Awaitable[None]]


class TurnTranscriber:
    def __init__(self, models: ModelRegistry, scope: TaskScope, emit: TurnEventHandler) -> None:
        self.stream: TurnTranscription | None = None  # that receives audio
        self._models, self._emit = models, emit
        self._last_stream: TurnTranscription | None = None
        self._open_streams: set[TurnTranscription] = set()
        # A turn with one of its streams, or with None once it is committed.
        self._results: asyncio.Queue[tuple[Turn, TurnTranscription | None]] = asyncio.Queue(
            _MAX_PENDING_RESULTS
        )
        scope.start_task(self._send_results())

    async def send_audio(
        self, turn: Turn, audio: Audio, options: TurnInputOptions, vad_threshold: float | None
    ) -> None:
        """With `vad_threshold`, `audio` carries its speech probabilities."""
        if turn.error or not len(audio.pcm):
            return
        # A draining worker ends the stream itself. Later audio must fail the turn, not be dropped.
        if self.stream is None or self.stream.is_ended:
            stream_options = replace(options.stream, external_vad_threshold=vad_threshold)
            try:
                module = await self._models.get_stt_module(options.model, stream_options)
                stream = await TurnTranscription.open(
                    module, stream_options, options.sample_rate, self._last_stream
                )
            except GatewayError as error:
                turn.error, self.stream = error, None
                return
            self.stream = self._last_stream = stream
            self._open_streams.add(stream)
            await self._results.put((turn, stream))
        await self.stream.send_audio(audio)

    def end_stream(self) -> None:
        if self.stream:
            self.stream.end_input()
            self.stream = None

    def abort_stream(self) -> None:
        if self.stream:
            self.stream.close()
            self.stream = None

    async def wait_for_text(self) -> None:
        """Return once every stream that has ended has added its text to its turn."""
        await self._results.join()

    async def finish_turn(self, turn: Turn) -> None:
        await self._results.put((turn, None))

    async def send_new_words(self, turn: Turn) -> None:
        while not turn.is_hidden and (index := turn.sent_word_count) < len(turn.words):
            turn.sent_word_count += 1
            previous_text, word = turn.words[index - 1].text if index else "", turn.words[index]
            await self._emit(TurnWord(turn, word, add_leading_space(previous_text, word.text)))

    def close(self) -> None:
        for stream in self._open_streams:
            stream.close()

    async def _send_results(self) -> None:
        while True:
            turn, stream = await self._results.get()
            if stream:
                await self._read_stream(turn, stream)
            else:
                await self._emit(TurnTranscribed(turn))
            self._results.task_done()

    async def _read_stream(self, turn: Turn, stream: TurnTranscription) -> None:
        try:
            async for word in stream.iter_words():
                turn.words.append(word)
                await self.send_new_words(turn)
        except GatewayError as error:
            turn.error = error
        self._open_streams.discard(stream)
        turn.text += add_leading_space(turn.text, stream.result.text)
        turn.languages += [
            get_language_code(segment.language) for segment in stream.result.segments if segment.language
        ]
