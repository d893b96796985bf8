import math

import numpy as np
import pytest

from gateway.executor.capacity import JobCapacityEstimator, StepCapacityEstimator
from gateway.executor.frame_scheduler import FrameScheduler
from gateway.ipc.flow_control import OUTPUT_WINDOW_BYTES
from gateway.ipc.messages import Cancel, Credit, StreamEnd
from gateway.streams import Audio, EndOfInput, StreamOptions, Text
from tests.executor.conftest import run_in_virtual_time
from tests.executor.fakes import FakeConnection, FakeFrameEngine

FRAME = Text("frame")


class Harness:
    def __init__(self, clock, stream_seconds=0.001):
        self.engine, self.connection = FakeFrameEngine(clock, stream_seconds), FakeConnection(clock)
        self.scheduler = FrameScheduler("fake", self.engine, self.connection, slot_count=8, max_load=1)

    def send_messages(self, stream_id, *messages):
        for message in messages:
            self.scheduler.on_message(stream_id, message)

    def run_until_idle(self):
        while self.scheduler.run_iteration() is not None:
            pass


@run_in_virtual_time
async def test_a_step_batches_exactly_the_streams_that_have_a_frame(clock):
    harness = Harness(clock)
    harness.send_messages(1, StreamOptions(), FRAME, FRAME, EndOfInput())
    harness.send_messages(2, StreamOptions())
    harness.send_messages(3, StreamOptions(), FRAME)
    harness.run_until_idle()
    assert harness.engine.batches == [[1, 3], [1]]
    assert harness.connection.get_messages(1) == [FRAME, FRAME, StreamEnd()]


@run_in_virtual_time
async def test_the_lowest_free_slot_is_reused_without_the_previous_input(clock):
    harness = Harness(clock)
    harness.send_messages(1, StreamOptions())
    harness.send_messages(2, StreamOptions())
    harness.run_until_idle()
    harness.send_messages(1, FRAME, Cancel())
    harness.send_messages(3, StreamOptions())
    harness.run_until_idle()
    assert (harness.engine.slots, harness.engine.batches) == ({2: 1, 3: 0}, [])


@run_in_virtual_time
async def test_uploads_share_the_capacity_that_live_streams_leave_in_round_robin(clock):
    harness = Harness(clock, stream_seconds=0.035)
    assert harness.scheduler.capacity == pytest.approx(0.08 / 0.035)
    harness.send_messages(1, StreamOptions(), *[FRAME] * 4)
    for stream_id in (2, 3):
        harness.send_messages(stream_id, StreamOptions(live=False), FRAME, FRAME)
    harness.run_until_idle()
    assert harness.engine.batches == [[1, 2], [1, 3], [1, 2], [1, 3]]


@run_in_virtual_time
async def test_uploads_fill_the_batch_when_no_stream_is_live(clock):
    harness = Harness(clock, stream_seconds=0.035)
    for stream_id in range(1, 6):
        harness.send_messages(stream_id, StreamOptions(live=False), FRAME)
    harness.run_until_idle()
    assert harness.engine.batches == [[1, 2, 3, 4, 5]]


@run_in_virtual_time
async def test_a_stream_without_output_credit_is_paused_until_it_gets_more(clock):
    harness = Harness(clock)
    harness.send_messages(1, StreamOptions(), Audio(np.zeros(OUTPUT_WINDOW_BYTES // 4, np.float32)), FRAME)
    harness.send_messages(2, StreamOptions(), FRAME, FRAME)
    harness.run_until_idle()
    assert harness.engine.batches == [[1, 2], [2]]
    harness.send_messages(1, Credit(OUTPUT_WINDOW_BYTES))
    harness.run_until_idle()
    assert harness.engine.batches[2:] == [[1]]


@run_in_virtual_time
async def test_a_failed_step_ends_only_its_batch_and_hides_the_cause(clock):
    harness = Harness(clock)
    harness.send_messages(1, StreamOptions(), Text("fail"))
    harness.send_messages(2, StreamOptions())
    harness.run_until_idle()
    harness.send_messages(2, FRAME)
    harness.run_until_idle()
    (end,) = harness.connection.get_messages(1)
    assert (end.error.status, "secret" in end.error.message) == (500, False)
    assert harness.connection.get_messages(2) == [FRAME]


def test_step_capacity_follows_a_linear_cost():
    estimator = StepCapacityEstimator(max_load=1)
    assert estimator.capacity == math.inf
    for batch_size in [1, 2, 3, 4] * 50:
        estimator.record_step(batch_size, 0.02 + 0.005 * batch_size)
    assert estimator.capacity == pytest.approx((0.08 - 0.02) / 0.005)


def test_job_capacity_moves_from_the_expected_cost_to_the_recent_one():
    estimator = JobCapacityEstimator(max_load=0.5, worker_count=2, expected_cost=0.5)
    assert estimator.capacity == 2
    for cost, expected in ((0.25, 4), (0.1, 10)):
        for _ in range(1000):
            estimator.record_compute(cost)
            estimator.record_audio(1)
        assert estimator.capacity == pytest.approx(expected, rel=0.01)
