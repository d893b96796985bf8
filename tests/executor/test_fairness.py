"""Mixed load on one engine. Virtual time gives each worker its own core, so an extra one is not slowed."""

import asyncio
import os
import sys
from concurrent.futures import ThreadPoolExecutor
from itertools import pairwise
from unittest import mock

import numpy as np
import pytest

from gateway.audio.vad import WINDOW_SECONDS, ExternalVad
from gateway.executor.stt_stream_adapter import serve_stt_stream
from gateway.executor.tts_stream_adapter import serve_tts_stream
from gateway.ipc.messages import CONTROL_STREAM_ID, Cancel, CapacityUpdate, StreamEnd
from gateway.streams import Audio, EndOfInput, StreamOptions, Transcript, Word
from gateway.utils.system import lower_thread_priority
from testing.fake_clock import FakeThreadPool
from tests.executor.conftest import run_in_virtual_time
from tests.executor.fakes import FakeSttEngine, FakeTtsEngine, create_job_scheduler, create_windows
from tests.executor.test_frame_scheduler import FRAME
from tests.executor.test_frame_scheduler import Harness as FrameHarness
from tests.executor.test_job_scheduler import create_scheduler
from tests.executor.test_tts_stream_adapter import make_phrase

WORDS = [Word("word", start + 0.3, start + 2.5) for start in range(0, 200, 5)]
WINDOWS = create_windows(WORDS, 200)


def build_audio(seconds):
    windows = WINDOWS[: round(seconds / WINDOW_SECONDS)]
    probabilities = [window.speech_probabilities[0] for window in windows]
    return Audio(np.concatenate([window.pcm for window in windows]), probabilities)


class Harness:
    def __init__(self, clock, engine, adapter):
        self.clock, self.engine = clock, engine
        self.scheduler, self.connection = create_job_scheduler(clock, engine, adapter)
        self._stream_count = 0

    def open_stream(self, key_name, is_live, *messages):
        self._stream_count += 1
        for message in (StreamOptions(is_live, external_vad_threshold=0.35, key_name=key_name), *messages):
            self.scheduler.on_message(self._stream_count, message)
        return self._stream_count

    async def time_request(self, key_name, *messages):
        start_time = self.clock.elapsed
        stream_id = self.open_stream(key_name, False, *messages, EndOfInput())
        await self.connection.wait_for_end(stream_id)
        return self.connection.get_times(stream_id, StreamEnd)[0] - start_time


def create_stt_harness(clock, **attributes):
    defaults = {"cost": 0.25, "max_pack_seconds": 20, "max_batch_size": 8, "max_batch_seconds": 12}
    return Harness(clock, FakeSttEngine(clock, WORDS, **defaults | attributes), serve_stt_stream)


@pytest.mark.parametrize("worker_count", [1, 2])
@pytest.mark.parametrize(("is_live", "stream_count", "seconds"), [(True, 1, 200), (False, 8, 40)])
@run_in_virtual_time
async def test_a_short_upload_does_not_wait_for_another_keys_load(
    clock, worker_count, is_live, stream_count, seconds
):
    harness = create_stt_harness(clock, worker_count=worker_count, extra_worker_count=1)
    idle_seconds = await harness.time_request("light", build_audio(3))
    for _ in range(stream_count):
        harness.open_stream("heavy", is_live, build_audio(seconds))
    for _ in range(4):
        await asyncio.sleep(0.7)
        assert harness.scheduler.idle_worker_count == 0
        assert await harness.time_request("light", build_audio(3)) == pytest.approx(idle_seconds)


@run_in_virtual_time
async def test_only_long_bulk_work_runs_at_a_lower_priority(clock):
    harness = create_stt_harness(clock)
    harness.scheduler._background_pool = pool = mock.Mock(wraps=FakeThreadPool(clock))
    await harness.time_request("key", build_audio(3))
    await harness.connection.wait_for_end(harness.open_stream("key", True, build_audio(3), EndOfInput()))
    assert pool.submit.call_count == 0
    await harness.time_request("key", build_audio(40))
    assert pool.submit.call_count == len(harness.engine.utterances) - 2 == 2


@run_in_virtual_time
async def test_an_unpaced_socket_runs_at_a_lower_priority_even_when_its_deadlines_are_near(clock):
    harness = create_stt_harness(clock, max_batch_size=1, cost=1)
    harness.scheduler._background_pool = pool = mock.Mock(wraps=FakeThreadPool(clock))
    await harness.connection.wait_for_end(harness.open_stream("key", True, build_audio(40), EndOfInput()))
    assert pool.submit.call_count == len(harness.engine.utterances) - 1 == 7


@run_in_virtual_time
async def test_the_vad_of_queued_uploads_pauses_during_another_keys_short_job(clock, monkeypatch):
    def record_call(vad, pcm):
        call_times.append(clock.elapsed)
        clock.advance(0.01)
        return compute_probabilities(vad, pcm)

    call_times, compute_probabilities = [], ExternalVad.compute_speech_probabilities
    monkeypatch.setattr(ExternalVad, "compute_speech_probabilities", record_call)
    harness = create_stt_harness(clock, extra_worker_count=1)
    for _ in range(8):
        harness.open_stream("heavy", False, build_audio(200))
    await asyncio.sleep(2)
    await harness.time_request("light", build_audio(3))
    end_time = clock.elapsed
    await asyncio.sleep(0.5)
    assert not [time for time in call_times if end_time - 0.5 < time < end_time - 0.1]
    assert call_times[-1] > end_time


@pytest.mark.skipif(sys.platform != "linux", reason="other systems have no priority by thread")
def test_lowering_a_threads_priority_leaves_the_others_unchanged():
    niceness = os.nice(0)
    with ThreadPoolExecutor(1, initializer=lower_thread_priority) as pool:
        assert (pool.submit(os.nice, 0).result(), os.nice(0)) == (min(niceness + 7, 19), niceness)


@run_in_virtual_time
async def test_the_vad_of_many_uploads_delays_another_key_like_that_of_one(clock, monkeypatch):
    def compute_slowly(vad, pcm):
        clock.advance(0.1)
        return compute_probabilities(vad, pcm)

    compute_probabilities = ExternalVad.compute_speech_probabilities
    monkeypatch.setattr(ExternalVad, "compute_speech_probabilities", compute_slowly)
    harness = create_stt_harness(clock, cost=0, job_seconds=0, extra_worker_count=1)
    for _ in range(8):
        harness.open_stream("heavy", False, build_audio(40))
    await asyncio.sleep(1)
    assert await harness.time_request("light", build_audio(10)) < 1.5


@run_in_virtual_time
async def test_without_an_extra_worker_an_upload_waits_for_one_job_of_a_fast_socket(clock):
    harness = create_stt_harness(clock, max_batch_size=1)
    idle_seconds = await harness.time_request("light", build_audio(3))
    harness.open_stream("heavy", True, build_audio(200))
    for _ in range(4):
        await asyncio.sleep(5)
        assert await harness.time_request("light", build_audio(3)) <= 2.1 * idle_seconds


@run_in_virtual_time
async def test_keys_share_the_time_equally_and_so_do_the_streams_of_a_key(clock):
    harness = create_stt_harness(clock, max_pack_seconds=0, max_batch_size=1)
    await harness.time_request("one", build_audio(100))  # time that no other key needed is not owed
    stream_ids = [harness.open_stream(name, False, build_audio(100)) for name in ("one", "two", "two", "two")]
    await asyncio.sleep(15)
    counts = [len(harness.connection.get_messages(stream_id, Transcript)) for stream_id in stream_ids]
    assert counts == pytest.approx([9, 3, 3, 3], abs=1)


@pytest.mark.parametrize(("worker_count", "extra_worker_count"), [(1, 1), (2, 0)])
@run_in_virtual_time
async def test_a_real_time_stream_keeps_its_latency_beside_bulk_work_of_its_own_key(
    clock, worker_count, extra_worker_count
):
    harness = create_stt_harness(clock, worker_count=worker_count, extra_worker_count=extra_worker_count)
    stream_id = harness.open_stream("key", True)
    for is_live in (True, False, False):
        harness.open_stream("key", is_live, build_audio(100))
    await asyncio.sleep(5)
    for window in WINDOWS[: round(15 / WINDOW_SECONDS)]:
        await asyncio.sleep(WINDOW_SECONDS)
        harness.scheduler.on_message(stream_id, window)
    times = harness.connection.get_times(stream_id, Transcript)
    assert times == pytest.approx([5 + word.end + 0.6 + 0.8 for word in WORDS[:3]], abs=0.15)


@run_in_virtual_time
async def test_a_fast_socket_uses_every_worker_and_does_not_change_the_estimate(clock):
    harness = create_stt_harness(clock, worker_count=2, expected_cost=0.2, max_batch_size=1)
    await harness.connection.wait_for_end(harness.open_stream("key", True, build_audio(200), EndOfInput()))
    assert clock.elapsed == pytest.approx(len(WORDS) * 0.8 / 2, rel=0.1)
    assert harness.scheduler.capacity == 10


@run_in_virtual_time
async def test_speech_that_is_ahead_of_playback_shares_the_engine_and_never_underruns(clock):
    harness = Harness(clock, FakeTtsEngine(clock, word_seconds=0.2), serve_tts_stream)
    idle_seconds = await harness.time_request("light", make_phrase("a b c"))
    stream_id = harness.open_stream("heavy", True, make_phrase("a " * 80))
    await asyncio.sleep(3)
    assert await harness.time_request("light", make_phrase("a b c")) <= 3 * idle_seconds
    for index in range(6):  # an equal share is now too little for real time
        harness.open_stream(f"key{index}", False, make_phrase("a " * 80))
    await asyncio.sleep(45)
    times = harness.connection.get_times(stream_id, Audio)
    assert len(times) == 80 and max(later - earlier for earlier, later in pairwise(times)) > 1
    assert all(time <= times[0] + index / 2 for index, time in enumerate(times))


@run_in_virtual_time
async def test_frames_of_uploads_and_fast_sockets_alternate_between_keys(clock):
    harness = FrameHarness(clock, stream_seconds=0.018)
    harness.scheduler._estimator.record_step = lambda *_: None
    harness.scheduler._estimator.capacity = 2
    for stream_id in (1, 2, 3):
        harness.send_messages(stream_id, StreamOptions(key_name="heavy"), *[FRAME] * 400)
    for _ in range(200):
        harness.scheduler.run_iteration()
    harness.send_messages(4, StreamOptions(live=False, key_name="light"), *[FRAME] * 10)
    for _ in range(10):
        harness.scheduler.run_iteration()
    assert all(len(batch) == 2 and 4 in batch for batch in harness.engine.batches[200:])
    assert {stream_id for batch in harness.engine.batches[200:] for stream_id in batch} == {1, 2, 3, 4}


@run_in_virtual_time
async def test_a_stall_lowers_the_job_estimate_little_and_only_until_the_engine_is_idle(clock):
    _, scheduler, connection, submit = create_scheduler(clock, expected_cost=0.1)
    scheduler.estimator.record_audio(100)
    for _ in range(10):
        await submit("a")
    await scheduler.submit_call(lambda: clock.advance(60), is_live=True, deadline=0)
    assert scheduler.capacity == pytest.approx(100 / 14)
    await asyncio.sleep(15)
    assert connection.get_messages(CONTROL_STREAM_ID, CapacityUpdate) == [CapacityUpdate(10)]


@run_in_virtual_time
async def test_a_stall_lowers_the_frame_estimate_little_and_only_until_the_engine_is_idle(clock):
    harness = FrameHarness(clock, stream_seconds=0.02)
    harness.send_messages(1, StreamOptions(), *[FRAME] * 100)
    harness.run_until_idle()
    harness.engine._stream_seconds = 20
    capacities = []
    for frame_count in (1, 20):
        harness.send_messages(1, *[FRAME] * frame_count)
        harness.run_until_idle()
        capacities.append(harness.scheduler.capacity)
    assert capacities[0] == pytest.approx(4, abs=0.3) and capacities[1] < 1
    harness.send_messages(1, Cancel())
    harness.run_until_idle()
    assert harness.connection.get_messages(CONTROL_STREAM_ID, CapacityUpdate) == [
        CapacityUpdate(pytest.approx(4))
    ]
