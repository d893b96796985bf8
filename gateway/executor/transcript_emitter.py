"""Sends the results of one speech-to-text stream in order, although its jobs finish in any order."""

import asyncio
from dataclasses import replace
from itertools import islice

from gateway.executor.local_agreement import Revision, TranscriptionJob
from gateway.executor.scheduler import ExecutorStream
from gateway.executor.turn_prediction import PendingPeek
from gateway.streams import Marker, Reset, Transcript, TranscriptSegment, Word

MAX_QUEUE_LENGTH = 1024
_MAX_BACKLOG_SECONDS = 120.0  # of audio that may wait for the model before the stream stops reading input

# A final job, a revision of the open utterance, a peek, a marker, a clock reset, or None at the end.
type _Item = TranscriptionJob | Revision | PendingPeek | Marker | Reset | None


class TranscriptEmitter:
    def __init__(self, stream: ExecutorStream) -> None:
        self.pending_jobs: list[TranscriptionJob] = []
        self._stream = stream
        self._queue: asyncio.Queue[_Item] = asyncio.Queue(MAX_QUEUE_LENGTH)
        self._job_emitted_event = asyncio.Event()
        self._utterance_id = 0
        self._stable_words: list[Word] = []  # of the current utterance, as they were sent
        self._has_unstable_words = False  # in the last transcript that was sent
        self._last_word_end = 0.0

    @property
    def backlog_seconds(self) -> float:
        return sum(job.pack.duration for job in self.pending_jobs)

    async def wait_for_capacity(self) -> None:
        while self.backlog_seconds > _MAX_BACKLOG_SECONDS:
            self._job_emitted_event.clear()
            await self._job_emitted_event.wait()

    async def enqueue(self, item: _Item) -> None:
        if isinstance(item, TranscriptionJob):
            self.pending_jobs.append(item)
        await self._queue.put(item)

    async def run(self) -> None:
        while (item := await self._queue.get()) is not None:
            match item:
                case Marker():
                    await self._stream.send(item)
                case PendingPeek():
                    await self._stream.send(await item.wait_for_result())
                case Reset():
                    await self._end_utterance()
                    self._last_word_end = 0.0
                case TranscriptionJob(pack, _, result):
                    await asyncio.wait([result])
                    if not result.cancelled():
                        await self._send_final(
                            [pack.convert_to_stream_time(item) for item in result.result()]
                        )
                    await self._end_utterance()
                    self.pending_jobs.remove(item)
                    self._job_emitted_event.set()
                case Revision(new_stable_words, unstable_words):
                    self._stable_words = [*self._stable_words, *self._add_stable_words(new_stable_words)]
                    await self._send_partial(_clamp_word_times(unstable_words, self._last_word_end))

    async def _end_utterance(self) -> None:
        if self._has_unstable_words:  # no final transcript has replaced them
            await self._send_partial([])
        self._utterance_id += 1
        self._stable_words = []

    async def _send_final(self, segments: list[TranscriptSegment]) -> None:
        decoded_words = [word for segment in segments for word in segment.words]
        words = [*self._stable_words, *self._add_stable_words(decoded_words[len(self._stable_words) :])]
        remaining_words = iter(words)
        for segment in segments:
            segment.words = list(islice(remaining_words, len(segment.words)))
        if words or segments:
            self._has_unstable_words = False
            await self._stream.send(Transcript(self._utterance_id, words, True, len(words), segments))

    async def _send_partial(self, unstable_words: list[Word]) -> None:
        self._has_unstable_words = bool(unstable_words)
        words = self._stable_words + unstable_words
        await self._stream.send(Transcript(self._utterance_id, words, False, len(self._stable_words)))

    def _add_stable_words(self, words: list[Word]) -> list[Word]:
        """Return `words` with clamped times, and make their end the lower bound for later words."""
        if words := _clamp_word_times(words, self._last_word_end):
            self._last_word_end = words[-1].end
        return words


def _clamp_word_times(words: list[Word], min_time: float) -> list[Word]:
    """Two hypotheses time a word slightly differently, and word times must never decrease."""
    clamped = []
    for word in words:
        start = max(round(word.start, 3), min_time)
        min_time = max(round(word.end, 3), start)
        clamped.append(replace(word, start=start, end=min_time))
    return clamped
