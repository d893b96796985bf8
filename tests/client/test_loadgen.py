"""The load generator's dependence on internals of `websockets`, and its capacity search."""

import asyncio
import json
from unittest import mock

import pytest
from typer.testing import CliRunner
from websockets.asyncio.client import connect
from websockets.asyncio.server import serve
from websockets.protocol import State

from gateway.cli import app
from gateway.cli.loadgen import capacity_search
from gateway.cli.loadgen.raw_websocket import RawWebSocket, serialize_frame
from gateway.cli.loadgen.trial import TrialResult, find_max_streams

# One for each width of the length field, at its boundaries. The last spans several reads.
MESSAGES = [bytes([index]) * length for index, length in enumerate([0, 125, 126, 65_535, 65_536, 600_000])]


@pytest.mark.parametrize("closing_side", ["client", "server"])
def test_raw_websocket_takes_over_a_websockets_connection(closing_side):
    async def echo_messages(connection):
        for _ in MESSAGES:
            message = await connection.recv()
            await (await connection.ping())  # waits for the pong
            await connection.send(message)
        await (connection.close() if closing_side == "server" else connection.wait_closed())

    async def exchange_messages():
        received, closed_event = asyncio.Queue(), asyncio.Event()
        async with asyncio.timeout(30), serve(echo_messages, "127.0.0.1", 0) as server:
            url = f"ws://127.0.0.1:{server.sockets[0].getsockname()[1]}"
            async with connect(url, compression=None, close_timeout=60) as connection:
                assert connection.transport.get_protocol() is connection
                socket = RawWebSocket(connection, received.put_nowait, closed_event.set)
                for message in MESSAGES:
                    socket.write(serialize_frame(message))
                    assert await received.get() == message
                if closing_side == "client":
                    socket.close()
                await closed_event.wait()
                assert connection.state is State.CLOSED  # so that leaving the block does not wait

    asyncio.run(exchange_messages())


@pytest.mark.parametrize(
    ("probe_capacity", "full_capacity", "expected"), [(0, 0, None), (5, 5, 5), (8, 6, 6), (500, 500, 100)]
)
def test_search_returns_the_largest_passing_full_trial(probe_capacity, full_capacity, expected):
    async def run_attempt(stream_count, seconds):
        capacity = full_capacity if seconds == 60 else probe_capacity
        return TrialResult(stream_count, seconds, "late" if stream_count > capacity else None, {}, None, 0)

    result = asyncio.run(find_max_streams(run_attempt, seconds=60, initial_streams=1, max_streams=100))
    assert result == (expected and TrialResult(expected, 60, None, {}, None, 0))


def test_a_failed_benchmark_prints_its_trial_and_the_figure_that_failed(monkeypatch):
    async def run_workload(trial):
        trial.record_final_word(3.5)

    monkeypatch.setattr(capacity_search, "_select_workload", mock.AsyncMock(return_value=(run_workload, 4)))
    monkeypatch.setattr(capacity_search, "_COOLDOWN_SECONDS", 0)
    result = CliRunner().invoke(app, ["bench", "http://127.0.0.1:1"])  # this workload opens no connection
    failure = "a final word took 3.50 s; the limit is 2 s"
    assert (result.exit_code, json.loads(result.stdout)["failure"]) == (1, failure)
    assert result.stderr.endswith(f"{failure}\n")
