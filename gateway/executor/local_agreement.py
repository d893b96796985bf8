"""Decodes the open utterance on idle workers, and commits the words on which consecutive hypotheses agree.

The utterance is also decoded as soon as a pause begins. If the pause lasts, that result is the final one.
"""

from collections import deque
from collections.abc import Callable
from dataclasses import dataclass
from itertools import takewhile
from typing import Protocol

from gateway.audio.segmentation import UtteranceSegmenter
from gateway.engines.base import Utterance
from gateway.executor.packing import Pack
from gateway.executor.partial_scheduler import PartialScheduler, SegmentsFuture
from gateway.streams import Word
from gateway.text.transcript import strip_word

# Of audio. The first decode is also due after the agreement interval, which then includes the prefix padding.
_AGREEMENT_INTERVAL_SECONDS = 0.7  # between two hypotheses that count toward agreement
_REVISION_INTERVAL_SECONDS = 0.23  # between two hypotheses whose unstable words are sent: three frames
_UNSTABLE_TAIL_SECONDS = 0.3  # of a partial, where a word may be truncated
_AGREEMENT_COUNT = 3  # a committed word is final; with 2, twice as many differ from the final hypothesis


@dataclass(slots=True)
class TranscriptionJob:
    pack: Pack
    utterance: Utterance
    result: SegmentsFuture

    def __post_init__(self) -> None:
        is_cancelled = self.utterance.is_cancelled
        self.result.add_done_callback(lambda result: is_cancelled.set() if result.cancelled() else None)


class JobSubmitter(Protocol):
    def __call__(self, pack: Pack, utterance: Utterance, *, is_speculative: bool) -> TranscriptionJob: ...


@dataclass(slots=True)
class Revision:
    """A change to the open utterance, in stream time."""

    new_stable_words: list[Word]
    unstable_words: list[Word]  # they replace those of the previous revision


class LocalAgreementDecoder:
    """Serves one utterance."""

    def __init__(
        self,
        segmenter: UtteranceSegmenter,
        partial_scheduler: PartialScheduler,
        create_utterance: Callable[[Pack, list[Word]], Utterance],
        submit_job: JobSubmitter,
        *,
        commits_words: bool,
        sends_unstable_words: bool,
    ) -> None:
        self.committed_words: list[Word] = []  # timed from the start of the utterance
        self._segmenter, self._partial_scheduler = segmenter, partial_scheduler
        self._create_utterance, self._submit_job = create_utterance, submit_job
        self._commits_words, self._sends_unstable_words = commits_words, sends_unstable_words
        self._job: TranscriptionJob | None = None
        self._is_job_read = False
        self._hypotheses: deque[list[str]] = deque(maxlen=_AGREEMENT_COUNT)
        # In stream time: the end of the last hypothesis, and of the last one in `_hypotheses`.
        self._decoded_end: float | None = None
        self._compared_end: float | None = None

    def schedule_decode(self, *, is_allowed: bool) -> None:
        """Called on each frame. Unless `is_allowed`, no new decode starts."""
        job, pause_end = self._job, self._segmenter.pending_end
        is_final_submitted = self._is_final_submitted()
        if job and not is_final_submitted:  # this includes the decode of a pause after which speech resumed
            self._partial_scheduler.mark_preemptible(job.result)
        if is_allowed and pause_end is None and self._is_partial_due():
            audio_seconds = self._segmenter.duration - (self._segmenter.utterance_start or 0.0)
            self._partial_scheduler.request_decode(
                self._start_partial, audio_seconds, is_first=self._decoded_end is None
            )
            return
        self._partial_scheduler.cancel_request(self._start_partial)
        needs_final = is_allowed and pause_end is not None and not is_final_submitted
        if needs_final and self._partial_scheduler.reclaim_worker():
            self._replace_job(self._submit_job(*self._peek_utterance(), is_speculative=True))

    def decode_open_utterance(self) -> SegmentsFuture:
        """Decode it as if it ended now, even under load. Newer audio may preempt the job."""
        if not (self._job and self._is_final_submitted() and not self._job.result.cancelled()):
            self.cancel_pending()
            self._partial_scheduler.reclaim_worker()
            self._replace_job(self._submit_job(*self._peek_utterance(), is_speculative=False))
        assert self._job
        return self._job.result

    def _is_final_submitted(self) -> bool:
        """Return whether the current job decodes the utterance up to the current pause."""
        job = self._job
        return bool(job and not job.utterance.is_partial and job.pack.end == self._segmenter.pending_end)

    def _is_partial_due(self) -> bool:
        if self._job and not self._is_job_read:
            return False
        segmenter = self._segmenter
        if self._sends_unstable_words and self._decoded_end is not None:
            return segmenter.duration - self._decoded_end >= _REVISION_INTERVAL_SECONDS
        is_needed = self._commits_words or self._sends_unstable_words
        return is_needed and self._is_comparison_due(segmenter.duration)

    def _is_comparison_due(self, end: float) -> bool:
        previous_end = self._compared_end or self._segmenter.utterance_start or 0.0
        return end - previous_end >= _AGREEMENT_INTERVAL_SECONDS

    def _peek_utterance(self) -> tuple[Pack, Utterance]:
        pack = Pack([self._segmenter.peek_utterance()])
        return pack, self._create_utterance(pack, list(self.committed_words))

    def _start_partial(self, result: SegmentsFuture) -> Utterance:
        pack, utterance = self._peek_utterance()
        utterance.is_partial = True
        self._replace_job(TranscriptionJob(pack, utterance, result))
        return utterance

    def _replace_job(self, job: TranscriptionJob) -> None:
        self.cancel_pending()
        self._job, self._is_job_read = job, False

    def read_revision(self) -> Revision | None:
        """Return what a decode that has finished since the last call changes for the client."""
        job = self._job
        if self._is_job_read or not (job and job.result.done()):
            return None
        self._is_job_read = True
        if job.result.cancelled() or job.result.exception():
            return None
        self._decoded_end = job.pack.end
        words = [word for segment in job.result.result() for word in segment.words]
        stable_words = self._commit_words(words, job.pack)
        unstable_words = words[len(self.committed_words) :] if self._sends_unstable_words else []
        # An engine in doubt returns no words, and the previous revision then stands.
        if not (stable_words or unstable_words):
            return None
        return Revision(
            [word.shift(job.pack.start) for word in stable_words],
            [word.shift(job.pack.start) for word in unstable_words],
        )

    def _commit_words(self, words: list[Word], pack: Pack) -> list[Word]:
        """Return those of `words` that have become stable."""
        if not (self._commits_words and self._is_comparison_due(pack.end)):
            return []
        self._compared_end = pack.end
        committed_count, max_end = len(self.committed_words), pack.duration - _UNSTABLE_TAIL_SECONDS
        self._hypotheses.append([strip_word(word.text) for word in words[:-1] if word.end < max_end])
        columns = zip(*(hypothesis[committed_count:] for hypothesis in self._hypotheses), strict=False)
        agreed = list(takewhile(lambda column: column.count(column[0]) == _AGREEMENT_COUNT, columns))
        stable_words = words[committed_count : committed_count + len(agreed)]
        self.committed_words += stable_words
        return stable_words

    def finalize_utterance(self, pack: Pack) -> TranscriptionJob | None:
        """Return the job that decodes exactly `pack`, if there is one. Cancel any other."""
        self._partial_scheduler.cancel_request(self._start_partial)
        job = self._job
        is_match = job and (job.pack.start, job.pack.end) == (pack.start, pack.end)
        if job and is_match and not job.utterance.is_partial and not job.result.cancelled():
            self._partial_scheduler.unmark_preemptible(job.result)
            return job
        self.cancel_pending()
        return None

    def cancel_pending(self) -> None:
        self._partial_scheduler.cancel_request(self._start_partial)
        if self._job:
            self._job.result.cancel()
