import asyncio

import pytest

from gateway.config.worker import LimitsConfig
from gateway.errors import OverloadedError
from gateway.ipc.messages import CapacityUpdate
from gateway.streams import Capabilities, EndOfInput, Runtime, StreamOptions
from gateway.supervisor import module_handle
from gateway.supervisor.admission import AdmissionController
from gateway.supervisor.client_stream import ClientStream
from gateway.supervisor.metrics import Metrics
from tests.executor.conftest import run_in_virtual_time
from tests.executor.fakes import FakeConnection
from tests.openai_api.fake_server import FakeRecognizer


class Harness:
    def __init__(self, clock, slot_count):
        self.admission, self._connection = AdmissionController(slot_count), FakeConnection(clock)
        self._stream_count = 0

    async def open_stream(self, is_live=True, timeout_seconds=0, key_name=None):
        if not await self.admission.wait_for_slot(is_live, timeout_seconds, key_name):
            return None
        self._stream_count += 1
        stream = ClientStream(
            self._connection, self._stream_count, StreamOptions(is_live), self._release_stream
        )
        self.admission.add_stream(stream, key_name)
        return stream

    def _release_stream(self, stream):
        self.admission.remove_stream(stream)
        self.admission.notify_next_waiter()


@run_in_virtual_time
async def test_a_quarter_of_the_slots_is_reserved_for_live_streams(clock):
    harness = Harness(clock, 8)
    assert [bool(await harness.open_stream(is_live=False)) for _ in range(7)] == [True] * 6 + [False]
    assert [bool(await harness.open_stream()) for _ in range(3)] == [True, True, False]


@run_in_virtual_time
async def test_capacity_counts_only_live_streams_that_are_active_or_waiting_for_the_engine(clock):
    harness = Harness(clock, 8)
    harness.admission.capacity = 2
    await harness.open_stream(is_live=False)
    _idle, waiting = await harness.open_stream(), await harness.open_stream()
    waiting.send_nowait(EndOfInput())
    assert not await harness.open_stream()
    await asyncio.sleep(3.1)
    assert [bool(await harness.open_stream()) for _ in range(2)] == [True, False]


@run_in_virtual_time
async def test_one_live_stream_is_admitted_at_any_capacity(clock):
    harness = Harness(clock, 8)
    harness.admission.capacity = 0.2
    assert [bool(await harness.open_stream()) for _ in range(2)] == [True, False]


@run_in_virtual_time
async def test_waiters_are_admitted_in_order_and_a_cancelled_one_is_skipped(clock):
    harness = Harness(clock, 1)
    holder = await harness.open_stream()
    cancelled, first, second = (asyncio.create_task(harness.open_stream(True, 10)) for _ in range(3))
    await asyncio.sleep(1)
    holder.close()
    cancelled.cancel()
    assert (await first).id == 2
    assert await second is None
    assert (clock.elapsed, harness.admission.waiter_count) == (pytest.approx(10), 0)


@run_in_virtual_time
async def test_queued_uploads_delay_neither_another_keys_first_upload_nor_a_live_stream(clock):
    harness = Harness(clock, 8)
    uploads = [asyncio.create_task(harness.open_stream(False, 10, "bulk")) for _ in range(9)]
    await asyncio.sleep(1)
    assert await harness.open_stream(False, 10, "other")
    assert not await harness.open_stream(False, 0, "third")  # the last slot is only for a live stream
    assert await harness.open_stream(True, 10, "bulk")
    assert clock.elapsed == pytest.approx(1)
    assert list(map(bool, await asyncio.gather(*uploads))) == [True] * 6 + [False] * 3


@run_in_virtual_time
async def test_a_free_slot_goes_to_the_key_with_the_fewest_streams(clock):
    harness = Harness(clock, 2)
    holder, _ = [await harness.open_stream(False, 0, "bulk") for _ in range(2)]
    earlier, later = (asyncio.create_task(harness.open_stream(False, 10, key)) for key in ("bulk", "other"))
    await asyncio.sleep(1)
    holder.close()
    assert await later and clock.elapsed == pytest.approx(1)
    assert await earlier is None


@run_in_virtual_time
async def test_a_full_wait_queue_rejects_at_once(clock):
    harness = Harness(clock, 1)
    await harness.open_stream()
    waiters = [asyncio.create_task(harness.open_stream(True, 10)) for _ in range(64)]
    await asyncio.sleep(1)
    assert (await harness.open_stream(True, 10), clock.elapsed) == (None, pytest.approx(1))
    assert not any(await asyncio.gather(*waiters))


@pytest.mark.parametrize(("device", "expected_count"), [("cpu", 5), ("cuda", 10)])
def test_modules_on_the_same_cores_count_each_others_load(monkeypatch, device, expected_count):
    monkeypatch.setattr(module_handle, "_CPU_COUNT", 1)
    modules = []
    for name, capacity, module_device in (("busy", 4, device), ("other", 10, "cpu")):
        capabilities = Capabilities(runtime=Runtime(module_device, "int8"))
        modules.append(module := FakeRecognizer(name, LimitsConfig(), Metrics(), capabilities))
        module.share_cores_with(modules)
        module._on_message(0, CapacityUpdate(capacity))
    busy, other = modules
    for _ in range(2):
        busy.reserve_slot()
    for _ in range(expected_count):
        other.reserve_slot()
    with pytest.raises(OverloadedError):
        other.reserve_slot()
    assert busy.has_spare_slot(is_live=True) == (device == "cuda")
