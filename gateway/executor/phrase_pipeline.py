"""Synthesizes the phrases of one stream in order, and later ones early while workers are idle."""

import asyncio
import threading
from collections.abc import AsyncGenerator, Callable, Generator, Iterable, Iterator
from contextlib import aclosing
from dataclasses import dataclass, field
from itertools import islice

from gateway.engines.base import SentenceSynthesizer
from gateway.executor.job_scheduler import JobScheduler
from gateway.executor.scheduler import ExecutorStream
from gateway.executor.word_labels import label_words
from gateway.streams import Audio, Phrase, WordTimestamp

type Events = list[Audio | WordTimestamp]

_PHRASE_SECONDS = 1.0  # by which each phrase of lookahead postpones a job's deadline


class PhraseGenerator:
    """The engine's iterator for one phrase. Only worker threads use it, one at a time."""

    def __init__(self, events: Generator[Audio | WordTimestamp]) -> None:
        self._events = events
        self._lock = threading.Lock()

    def generate_chunk(self) -> Events:
        """Return the events up to and including the next `Audio`. The list is empty after the last."""
        events = []
        with self._lock:
            for event in self._events:
                events.append(event)
                if isinstance(event, Audio):
                    break
        return events

    def close(self) -> None:
        with self._lock:
            self._events.close()


@dataclass(slots=True)
class _Lookahead:
    phrase: Phrase
    task: asyncio.Task[None] = field(init=False)
    chunks: asyncio.Queue[Events | Exception] = field(default_factory=asyncio.Queue)  # ends with []


class PhrasePipeline:
    def __init__(
        self,
        scheduler: JobScheduler,
        get_deadline: Callable[[], float],
        *,
        sample_rate: int,
        stream: ExecutorStream,
        max_lookahead: int,
    ) -> None:
        self._scheduler, self._get_deadline = scheduler, get_deadline
        self._sample_rate, self._stream, self._max_lookahead = sample_rate, stream, max_lookahead
        self._lookaheads: list[_Lookahead] = []

    async def iter_chunks(self, phrase: Phrase, synthesize: SentenceSynthesizer) -> AsyncGenerator[Events]:
        """Call it for each phrase, in order. `synthesize` applies unless `phrase` has started already."""
        if not self._lookaheads:
            async with aclosing(self._generate_chunks(phrase, synthesize)) as chunks:
                async for events in chunks:
                    yield events
            return
        lookahead = self._lookaheads.pop(0)
        try:
            while chunk := await lookahead.chunks.get():
                if isinstance(chunk, Exception):
                    raise chunk
                yield chunk
        finally:
            lookahead.task.cancel()

    def start_lookahead(
        self, messages: Iterable[object], select_session: Callable[[int], SentenceSynthesizer]
    ) -> None:
        """`messages` are the stream's unread ones. Start as many of their phrases as workers are idle.

        `select_session` takes the index of a phrase among them.
        """
        free_count = min(self._max_lookahead - len(self._lookaheads), self._scheduler.idle_worker_count)
        phrases: Iterator[Phrase] = (message for message in messages if isinstance(message, Phrase))
        for phrase in islice(phrases, len(self._lookaheads), len(self._lookaheads) + free_count):
            lookahead = _Lookahead(phrase)
            synthesize = select_session(len(self._lookaheads))
            lookahead.task = asyncio.create_task(self._fill_queue(lookahead, synthesize))
            self._lookaheads.append(lookahead)

    def cancel(self) -> None:
        for lookahead in self._lookaheads:
            lookahead.task.cancel()

    async def _fill_queue(self, lookahead: _Lookahead, synthesize: SentenceSynthesizer) -> None:
        try:
            async with aclosing(self._generate_chunks(lookahead.phrase, synthesize)) as chunks:
                async for events in chunks:
                    lookahead.chunks.put_nowait(events)
            lookahead.chunks.put_nowait([])
        except Exception as error:  # raised when its phrase is due
            lookahead.chunks.put_nowait(error)

    async def _generate_chunks(
        self, phrase: Phrase, synthesize: SentenceSynthesizer
    ) -> AsyncGenerator[Events]:
        generator, is_complete = PhraseGenerator(label_words(synthesize, phrase)), False
        try:
            while events := await self._scheduler.submit_call(
                generator.generate_chunk,
                is_live=self._stream.options.live,
                deadline=self._get_job_deadline(phrase),
                stream=self._stream,
            ):
                if isinstance(events[-1], Audio) and self._stream.options.live:
                    self._scheduler.estimator.record_audio(len(events[-1].pcm) / self._sample_rate)
                yield events
            is_complete = True
        finally:
            if not is_complete:
                self._scheduler.submit_call(generator.close, is_live=True, deadline=0, is_speculative=True)

    def _get_job_deadline(self, phrase: Phrase) -> float:
        positions = (index for index, entry in enumerate(self._lookaheads, 1) if entry.phrase is phrase)
        return self._get_deadline() + _PHRASE_SECONDS * next(positions, 0)
