import asyncio

import pytest

from gateway.engines.base import Engine
from gateway.ipc.messages import CONTROL_STREAM_ID, Cancel, Ping, Pong, StreamEnd
from gateway.streams import EmbedVoiceFiles, RemoveVoice, StreamOptions
from tests.executor.conftest import run_in_virtual_time
from tests.executor.fakes import create_job_scheduler


class RecordingEngine(Engine):
    """Each batch takes one second."""

    def __init__(self, clock, worker_count=1):
        self._clock, self.worker_count = clock, worker_count
        self.batches, self.start_times = [], []

    def process_batch(self, items):
        self.batches.append(items)
        self.start_times.append(round(self._clock.elapsed, 3))
        self._clock.advance(1)
        if "bad" in items:
            raise ValueError("bad item")
        return [item.upper() for item in items]

    def embed_voice_files(self, files):
        return len(files)


def create_scheduler(clock, worker_count=1, expected_cost=0):
    async def wait_forever(*_):
        await asyncio.Future()

    engine = RecordingEngine(clock, worker_count)
    engine.expected_cost = expected_cost
    scheduler, connection = create_job_scheduler(clock, engine, wait_forever)

    def submit(item, is_live=True, deadline=0, **options):
        return scheduler.submit(engine.process_batch, item, is_live=is_live, deadline=deadline, **options)

    return engine, scheduler, connection, submit


@run_in_virtual_time
async def test_live_jobs_run_before_uploads_and_by_deadline(clock):
    engine, *_, submit = create_scheduler(clock)
    results = await asyncio.gather(
        submit("upload", False), submit("late", deadline=9), submit("early", deadline=1)
    )
    assert engine.batches == [["early"], ["late"], ["upload"]]
    assert results == ["UPLOAD", "LATE", "EARLY"]


@run_in_virtual_time
async def test_batches_are_bounded_and_never_mix_live_jobs_with_uploads(clock):
    engine, *_, submit = create_scheduler(clock)
    await asyncio.gather(*(submit(item, item in "abcd", batch_share=1 / 3) for item in "abcdxy"))
    assert engine.batches == [["a", "b", "c"], ["d"], ["x", "y"]]


@run_in_virtual_time
async def test_waiting_jobs_are_divided_among_idle_workers(clock):
    engine, *_, submit = create_scheduler(clock, worker_count=2)
    await asyncio.gather(*(submit(item, batch_share=1 / 8) for item in "abcd"))
    assert (engine.batches, engine.start_times) == ([["a", "b"], ["c", "d"]], [0, 0])


@run_in_virtual_time
async def test_a_failed_batch_is_retried_and_only_the_faulty_job_fails(clock):
    engine, *_, submit = create_scheduler(clock)
    futures = [submit(item, batch_share=1 / 4) for item in ("a", "bad", "c")]
    first, error, last = await asyncio.gather(*futures, return_exceptions=True)
    assert (first, type(error), last) == ("A", ValueError, "C")
    assert engine.batches == [["a", "bad", "c"], ["a"], ["bad"], ["c"]]


@run_in_virtual_time
async def test_a_new_job_is_not_batched_with_a_retried_one(clock):
    engine, *_, submit = create_scheduler(clock)
    futures = [submit(item, deadline=5, batch_share=1 / 4) for item in ("a", "bad")]
    await asyncio.sleep(0.5)
    await asyncio.gather(submit("new", batch_share=1 / 4), *futures, return_exceptions=True)
    assert engine.batches[1:] == [["new"], ["a"], ["bad"]]


@run_in_virtual_time
async def test_uploads_leave_one_worker_idle_until_the_live_stream_closes(clock):
    engine, scheduler, _, submit = create_scheduler(clock, worker_count=2)
    scheduler.on_message(1, StreamOptions(live=True))
    futures = [submit(item, is_live=False, batch_share=1 / 8) for item in "abcd"]
    await asyncio.sleep(1.5)
    scheduler.on_message(1, Cancel())
    await asyncio.gather(*futures)
    assert (engine.batches, engine.start_times) == ([["a"], ["b"], ["c", "d"]], [0, 1, 1.5])


@run_in_virtual_time
async def test_a_job_waits_for_its_dependencies_without_blocking_others(clock):
    engine, *_, submit = create_scheduler(clock, worker_count=2)
    first = submit("a")
    await asyncio.gather(submit("b", dependencies=[first]), submit("c", deadline=9))
    assert (engine.batches, engine.start_times) == ([["a"], ["c"], ["b"]], [0, 0, 1])


@run_in_virtual_time
async def test_a_cancelled_job_does_not_run(clock):
    engine, scheduler, _, submit = create_scheduler(clock)
    submit("a").cancel()
    assert scheduler.idle_worker_count == 1
    await submit("b")
    assert engine.batches == [["b"]]


@run_in_virtual_time
async def test_only_required_live_jobs_count_as_load(clock):
    _, scheduler, _, submit = create_scheduler(clock)
    scheduler.estimator.record_audio(20)
    await asyncio.gather(submit("live"), submit("speculative", is_speculative=True), submit("upload", False))
    assert scheduler.capacity == pytest.approx(20)


@run_in_virtual_time
async def test_a_pong_reports_the_age_of_the_running_job(clock):
    _, scheduler, connection, submit = create_scheduler(clock)
    future = submit("a")
    await asyncio.sleep(0.75)
    scheduler.on_message(CONTROL_STREAM_ID, Ping())
    await future
    scheduler.on_message(CONTROL_STREAM_ID, Ping())
    assert connection.get_messages(CONTROL_STREAM_ID, Pong) == [Pong(pytest.approx(0.75)), Pong(0)]


@run_in_virtual_time
async def test_an_rpc_request_ends_with_its_result_or_a_sanitized_error(clock):
    _, scheduler, connection, _ = create_scheduler(clock)
    scheduler.on_message(1, EmbedVoiceFiles(["a", "b"]))
    scheduler.on_message(2, RemoveVoice("a"))
    await connection.wait_for_end(2)
    assert connection.get_messages(1) == [StreamEnd(result=2)]
    assert connection.get_messages(2)[0].error.message == "the model failed; the server's log has the cause"


@run_in_virtual_time
async def test_memory_is_released_once_after_ten_seconds_without_a_stream(clock):
    async def serve_stream(*_):
        await asyncio.Future()

    release_times = []
    scheduler, _ = create_job_scheduler(
        clock, Engine(), serve_stream, release_memory=lambda: release_times.append(clock.elapsed)
    )
    for stream_id, message, seconds in [
        (1, StreamOptions(), 1),
        (1, Cancel(), 9),
        (2, StreamOptions(), 1),
        (3, StreamOptions(), 1),
        (2, Cancel(), 18),
        (3, Cancel(), 60),
    ]:
        scheduler.on_message(stream_id, message)
        await asyncio.sleep(seconds)
    assert release_times == [pytest.approx(40)]
