"""Mimi rooms against moshi-server."""

import asyncio
import itertools
import time
from collections import Counter
from collections.abc import Callable, Iterator
from functools import partial

import numpy as np
import uvloop

from bench.harness import (
    BenchmarkContext,
    Measurement,
    log_progress,
    measure_interleaved,
    measure_max_streams,
    run_metered_trial,
)
from gateway.cli.loadgen import workloads
from gateway.cli.loadgen.trial import Workload
from gateway.client import Busy, Client
from gateway.streams import FRAME_SECONDS
from gateway.utils.asyncio_utils import run_until_first_complete
from testing import tiny_kyutai
from testing.oracle import COMMON_CONFIG_HEADER
from testing.worker import API_KEY, Worker

SEND_PATH, RECV_PATH = "/api/rooms/send", "/api/rooms/recv"
ROOM_NAMES = [f"room{index}" for index in range(96)]
FLOOD_ROOM_COUNT = 16
_FLOOD_WINDOW_FRAMES = 8  # of one room, sent and not yet received
_FLOOD_WARM_UP_SECONDS = 3
_FLOOD_ROUND_COUNT = 3


def _build_config(room_count: int, limits: str = "") -> str:
    module_config = tiny_kyutai.build_rooms_config(
        rooms=ROOM_NAMES[:room_count], default_room=None, dtype_override=None, threads=None
    )
    return COMMON_CONFIG_HEADER + limits + module_config


def _create_workload(client: Client, is_single_room: bool = False) -> Workload:
    return workloads.create_room_workload(
        client, SEND_PATH, RECV_PATH, ROOM_NAMES, is_single_room=is_single_room
    )


def _run_peer_trial(
    context: BenchmarkContext, is_single_room: bool, stream_count: int, seconds: float
) -> dict:
    # Restart it per trial: it keeps decoding a failed trial's backlog, and a room accepts only one producer.
    with context.create_moshi_server(_build_config(1 if is_single_room else stream_count)) as peer:
        return run_metered_trial(
            peer, partial(_create_workload, is_single_room=is_single_room), stream_count, seconds
        )


def measure_rooms_held(context: BenchmarkContext) -> Iterator[Measurement]:
    peer, peer_details = measure_max_streams(
        partial(_run_peer_trial, context, False), context.seconds, 2, len(ROOM_NAMES)
    )
    with context.create_gateway(_build_config(len(ROOM_NAMES))) as server:
        ours, details = measure_max_streams(
            partial(run_metered_trial, server, _create_workload), context.seconds, 16, len(ROOM_NAMES)
        )
    yield Measurement(
        "Mimi rooms held",
        "rooms",
        ours,
        peer,
        "moshi-server",
        target=5,
        details={"ours": details, "peer": peer_details},
    )


async def _flood_rooms(server: Worker, seconds: float) -> float:
    """Return the frames a second that all listeners receive while no room's decoder waits for input."""
    arrival_times: list[float] = []
    codes = np.random.default_rng(0).integers(2048, size=(250, 8)).tolist()

    async def flood_room(client: Client, name: str) -> None:
        async with (
            client.room_listener(name, path=RECV_PATH) as listener,
            client.room_sender(name, path=SEND_PATH) as sender,
        ):
            frames, next_codes = aiter(listener), itertools.cycle(codes)
            await anext(frames)  # the Ogg header pages
            for _ in range(_FLOOD_WINDOW_FRAMES):
                await sender.send(next(next_codes))
            while time.perf_counter() < end_time:
                await anext(frames)
                arrival_times.append(time.perf_counter())
                await sender.send(next(next_codes))

    start_time = time.perf_counter() + _FLOOD_WARM_UP_SECONDS
    end_time = start_time + seconds
    async with Client(server.url, API_KEY, connect_timeout=30) as client, asyncio.timeout(seconds + 120):
        await asyncio.gather(*(flood_room(client, name) for name in ROOM_NAMES[:FLOOD_ROOM_COUNT]))
    # Frames arrive in batches, so the interval runs from one arrival to another.
    first_index, last_index = np.searchsorted(arrival_times, [start_time, end_time])
    return (last_index - first_index) / (arrival_times[last_index] - arrival_times[first_index])


def measure_rooms_flood(context: BenchmarkContext) -> Iterator[Measurement]:
    """`--seconds` is divided among the rounds. Admission is off, since the rooms may exceed the capacity."""
    config = _build_config(FLOOD_ROOM_COUNT, tiny_kyutai.UNLIMITED_LOAD_CONFIG)

    def run_round(create_server: Callable[[str], Worker], _: int) -> float:
        with create_server(config) as server:
            frame_rate = uvloop.run(_flood_rooms(server, context.seconds / _FLOOD_ROUND_COUNT))
        log_progress(f"{type(server).__name__}: {frame_rate:.1f} frames/s")
        return frame_rate

    medians = measure_interleaved(
        _FLOOD_ROUND_COUNT,
        peer=partial(run_round, context.create_moshi_server),
        ours=partial(run_round, context.create_gateway),
    )
    label = f"Mimi decoding, {FLOOD_ROOM_COUNT} rooms flooded"
    yield Measurement(label, "frames/s", medians["ours"], medians["peer"], "moshi-server", target=7)


def measure_room_latency(context: BenchmarkContext) -> Iterator[Measurement]:
    with context.create_gateway(_build_config(1)) as server:
        medians = measure_interleaved(
            3,
            ours=lambda _: run_metered_trial(server, _create_workload, 1, 4)["result"].latency_ms["p50"],
            peer=lambda _: _run_peer_trial(context, False, 1, 4)["result"].latency_ms["p50"],
        )
    yield Measurement(
        "Codes in to audio out, one room",
        "ms",
        medians["ours"],
        medians["peer"],
        "moshi-server",
        lower_is_better=True,
        target=3,
    )


def measure_listeners_held(context: BenchmarkContext) -> Iterator[Measurement]:
    peer, peer_details = measure_max_streams(
        partial(_run_peer_trial, context, True), context.seconds, 2000, 16_000
    )
    with context.create_gateway(_build_config(1)) as server:
        run_attempt = partial(run_metered_trial, server, partial(_create_workload, is_single_room=True))
        ours, details = measure_max_streams(run_attempt, context.seconds, 2000, 16_000)
    details = {"ours": details, "peer": peer_details}
    yield Measurement(
        "Listeners held in one room", "listeners", ours, peer, "moshi-server", target=2, details=details
    )


def measure_overload(context: BenchmarkContext) -> Iterator[Measurement]:
    """Add producers until their count is about 3 times the capacity of 2 cores."""

    async def run_room(client: Client, name: str, delay: float, end_time: float) -> None:
        await asyncio.sleep(delay)
        connect_time, send_times = time.perf_counter(), []
        async with (
            client.room_listener(name, path=RECV_PATH) as listener,
            client.room_sender(name, path=SEND_PATH) as sender,
        ):

            async def send_frames() -> None:
                start_time = time.perf_counter()
                while (send_time := start_time + len(send_times) * FRAME_SECONDS) < end_time:
                    await asyncio.sleep(send_time - time.perf_counter())
                    send_times.append(send_time)
                    await sender.send([7] * 8)

            async def receive_frames() -> None:
                frames = aiter(listener)
                await anext(frames)  # the Ogg header pages
                async for _ in frames:
                    if (send_time := send_times[received_counts[name]]) > end_time - 10:
                        latencies.append(time.perf_counter() - send_time)
                    received_counts[name] += 1

            try:
                await run_until_first_complete(anext(aiter(sender)), send_frames(), receive_frames())
            except Busy:
                rejection_seconds.append(time.perf_counter() - connect_time)

    async def run_rooms() -> None:
        async with Client(server.url, API_KEY) as client:
            end_time = time.perf_counter() + 25
            await asyncio.gather(
                *(run_room(client, name, 0.15 * index, end_time) for index, name in enumerate(ROOM_NAMES))
            )

    latencies, rejection_seconds, received_counts = [], [], Counter()
    with context.create_gateway(_build_config(len(ROOM_NAMES))) as server:
        uvloop.run(run_rooms())
    details = {
        "offered": len(ROOM_NAMES),
        "rejected": len(rejection_seconds),
        "slowest_rejection_s": max(rejection_seconds, default=None),
    }
    yield Measurement(
        "Overloaded rooms, p99 of those admitted", "ms", 1000 * np.percentile(latencies, 99), details=details
    )
