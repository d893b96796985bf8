import asyncio
from concurrent.futures import Future
from itertools import pairwise

import pytest

from gateway.audio.vad import WINDOW_SECONDS
from gateway.engines.cancellation import Cancellation
from gateway.executor.job_scheduler import JobScheduler
from gateway.executor.stt_stream_adapter import serve_stt_stream
from gateway.ipc.messages import Cancel
from gateway.streams import (
    FRAME_SECONDS,
    EndOfInput,
    Reset,
    StableWordCursor,
    StreamOptions,
    Transcript,
    Word,
)
from testing.fake_clock import FakeThreadPool
from tests.executor.conftest import run_in_virtual_time
from tests.executor.fakes import FakeConnection, FakeSttEngine, create_windows

LONG_TURN = [Word(f"word{index}", 1 + index / 4, 1.24 + index / 4) for index in range(24)]
SHORT_TURN = LONG_TURN[:8]


class AbortingThreadPool(FakeThreadPool):
    """A job returns as soon as all of its utterances are cancelled, as Parakeet's encoder does."""

    def __init__(self, clock, engine):
        super().__init__(clock)
        self._engine = engine
        self.batch_sizes = []

    def submit(self, function, /, *args):
        first_index, future = len(self._engine.utterances), Future()
        completed = super().submit(function, *args)
        utterances = self._engine.utterances[first_index:]
        self.batch_sizes.append(len(utterances))

        def resolve_future(result):
            if not future.done():
                future.set_result(result)

        completed.add_done_callback(lambda _: resolve_future(completed.result()))
        cancellation = Cancellation.combine_all([utterance.is_cancelled for utterance in utterances])
        cancellation.add_callback(lambda: resolve_future([[[] for _ in utterances]]))
        return future


class Harness:
    def __init__(self, clock, engine_class=FakeSttEngine, thread_pool_class=None, **attributes):
        self.engine = engine_class(clock, LONG_TURN, **{"supports_partials": True} | attributes)
        self.connection = FakeConnection(clock)
        self.thread_pool = (
            thread_pool_class(clock) if thread_pool_class else AbortingThreadPool(clock, self.engine)
        )
        self.scheduler = JobScheduler(
            "fake",
            self.engine,
            self.connection,
            adapter=serve_stt_stream,
            thread_pool=self.thread_pool,
            max_load=1,
        )

    async def send_audio(self, stream_id, speech, seconds, *, speed=1, **options):
        """Open a stream in which the VAD detects the words of `speech`."""
        options = {"external_vad_threshold": 0.35, "partials": True} | options
        self.scheduler.on_message(stream_id, StreamOptions(**options))
        for window in create_windows(speech, seconds):
            await asyncio.sleep(WINDOW_SECONDS / speed)
            self.scheduler.on_message(stream_id, window)

    async def finish_stream(self, stream_id):
        self.scheduler.on_message(stream_id, EndOfInput())
        await self.connection.wait_for_end(stream_id)

    def get_transcripts(self, stream_id):
        return self.connection.get_messages(stream_id, Transcript)

    def get_times(self, stream_id, condition):
        times = self.connection.get_times(stream_id, Transcript)
        return [
            time for time, item in zip(times, self.get_transcripts(stream_id), strict=True) if condition(item)
        ]


def get_unstable_words(transcript):
    return transcript.words[transcript.stable_word_count :]


@pytest.mark.parametrize("supports_prefix", [False, True])
@run_in_virtual_time
async def test_partials_start_within_a_second_and_end_with_the_final_transcript(clock, supports_prefix):
    harness = Harness(clock, supports_prefix=supports_prefix)
    await harness.send_audio(1, LONG_TURN, 9)
    *partials, final = transcripts = harness.get_transcripts(1)
    times = harness.get_times(1, get_unstable_words)
    assert times[0] - LONG_TURN[0].start < 0.6
    assert max(later - earlier for earlier, later in pairwise(times)) < 0.5
    assert all(not item.is_final and item.words == LONG_TURN[: len(item.words)] for item in partials)
    assert any(item.stable_word_count for item in partials) == supports_prefix
    assert (final.is_final, final.words, get_unstable_words(final)) == (True, LONG_TURN, [])
    cursor = StableWordCursor()
    assert [word for item in transcripts for word in cursor.advance(item)[1]] == LONG_TURN


@run_in_virtual_time
async def test_a_word_is_stable_only_after_three_hypotheses_that_are_0_7_seconds_apart(clock):
    harness = Harness(clock, supports_prefix=True, job_seconds=0.01)
    await harness.send_audio(1, LONG_TURN, 6.5)
    times = harness.connection.get_times(1, Transcript)
    delays = [
        time - item.words[item.stable_word_count - 1].end
        for time, item in zip(times, harness.get_transcripts(1), strict=True)
        if item.stable_word_count
    ]
    assert min(delays) >= 0.3 + 2 * 0.7  # the unstable tail of the first hypothesis, and two intervals


@pytest.mark.parametrize(
    ("attributes", "options"),
    [
        ({"supports_prefix": True}, {"partials": False}),
        ({"supports_prefix": True, "supports_partials": False}, {}),
        ({}, {"live": False}),
        ({}, {"speed": 4}),
    ],
)
@run_in_virtual_time
async def test_streams_that_get_no_unstable_words(clock, attributes, options):
    harness = Harness(clock, job_seconds=0.01, **attributes)
    await harness.send_audio(1, LONG_TURN, 9, **options)
    await harness.finish_stream(1)
    assert harness.get_transcripts(1)[-1].words == LONG_TURN
    assert harness.get_times(1, get_unstable_words) == []


@pytest.mark.parametrize("message", [Reset(), EndOfInput()])
@run_in_virtual_time
async def test_a_partial_is_cleared_after_a_reset_or_an_empty_final_result(clock, message):
    harness = Harness(clock)
    await harness.send_audio(1, LONG_TURN, 3)
    harness.engine.words = []
    harness.scheduler.on_message(1, message)
    await asyncio.sleep(1)
    *_, last_partial, cleared = harness.get_transcripts(1)
    assert get_unstable_words(last_partial)
    assert cleared == Transcript(last_partial.utterance_id, [], False, 0)


class SlowPartialEngine(FakeSttEngine):
    def transcribe(self, utterances):
        self.job_seconds = 5 if utterances[0].is_partial else 0.3
        return super().transcribe(utterances)


@pytest.mark.parametrize("worker_count", [1, 2])
@pytest.mark.parametrize("speech_seconds", [2.5, 4], ids=["end of input", "pause"])
@run_in_virtual_time
async def test_partial_jobs_do_not_delay_the_finals_of_other_streams(clock, worker_count, speech_seconds):
    async def measure_final_times(has_partial_stream):
        harness, start_time = Harness(clock, SlowPartialEngine, worker_count=worker_count), clock.elapsed
        stream_ids = range(1, worker_count + 1)

        async def run_stream(stream_id):
            await harness.send_audio(stream_id, SHORT_TURN, speech_seconds, partials=False)
            await harness.finish_stream(stream_id)

        partial_streams = [harness.send_audio(9, LONG_TURN, 5)] if has_partial_stream else []
        await asyncio.gather(*map(run_stream, stream_ids), *partial_streams)
        harness.scheduler.on_message(9, Cancel())
        assert any(utterance.is_partial for utterance in harness.engine.utterances) == has_partial_stream
        return [time - start_time for index in stream_ids for time in harness.get_times(index, bool)]

    expected = await measure_final_times(False)
    assert len(expected) == worker_count
    assert sorted(await measure_final_times(True)) == pytest.approx(sorted(expected), abs=1e-3)


@run_in_virtual_time
async def test_streams_share_the_idle_worker_equally(clock):
    harness = Harness(clock, job_seconds=0.2, worker_count=2)
    await asyncio.gather(*(harness.send_audio(stream_id, LONG_TURN, 7) for stream_id in range(1, 6)))
    counts = [len(harness.get_times(stream_id, get_unstable_words)) for stream_id in range(1, 6)]
    assert min(counts) >= 5 and max(counts) - min(counts) <= 1


@run_in_virtual_time
async def test_the_first_partial_of_an_utterance_precedes_the_revisions_of_others(clock):
    harness = Harness(clock, job_seconds=0.2)
    late_turn = LONG_TURN[12:]
    busy_streams = [harness.send_audio(stream_id, LONG_TURN, 6) for stream_id in range(2, 10)]
    await asyncio.gather(harness.send_audio(1, late_turn, 6), *busy_streams)
    assert harness.get_times(1, get_unstable_words)[0] - late_turn[0].start < 0.4 + 2 * 0.2 + FRAME_SECONDS


@run_in_virtual_time
async def test_a_fast_engine_decodes_the_partials_of_many_streams_in_batches(clock):
    harness = Harness(clock, job_seconds=0.02, max_batch_size=8)
    await asyncio.gather(*(harness.send_audio(stream_id, LONG_TURN, 2.5) for stream_id in range(1, 31)))
    assert max(harness.thread_pool.batch_sizes) == 8
    assert all(len(harness.get_times(stream_id, get_unstable_words)) >= 4 for stream_id in range(1, 31))


class FailingPartialEngine(FakeSttEngine):
    def transcribe(self, utterances):
        results = super().transcribe(utterances)
        if utterances[0].is_partial:
            raise RuntimeError("partial decode failed")
        return results


@run_in_virtual_time
async def test_a_failed_partial_does_not_fail_the_stream(clock):
    harness = Harness(clock, FailingPartialEngine, FakeThreadPool)
    await harness.send_audio(1, LONG_TURN, 9)
    assert harness.engine.utterances[0].is_partial
    assert harness.get_transcripts(1)[-1].words == LONG_TURN


@run_in_virtual_time
async def test_a_cancelled_stream_leaves_no_partial_job(clock):
    harness = Harness(clock, job_seconds=5)
    await asyncio.gather(*(harness.send_audio(stream_id, LONG_TURN, 2) for stream_id in (1, 2)))
    for stream_id in (2, 1):
        harness.scheduler.on_message(stream_id, Cancel())
    await asyncio.sleep(20)
    (utterance,) = harness.engine.utterances
    assert utterance.is_cancelled()
