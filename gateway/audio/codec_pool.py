"""Threads for codec calls that release the GIL, and that would otherwise fill the event loop's core.

`asyncio.to_thread` costs the loop several times as much for each call, and shares its threads with uploads.
"""

import asyncio
import functools
import threading
from collections import deque
from collections.abc import Callable
from contextlib import suppress
from queue import SimpleQueue
from typing import Any
from weakref import WeakKeyDictionary

from gateway.utils.system import get_cpu_count

_MAX_THREAD_COUNT = 8

type _Result = tuple[asyncio.Future[Any], Any, Exception | None]


class _ResultQueue:
    """Of one event loop. It wakes the loop once for all the results that accumulate until the loop runs."""

    def __init__(self) -> None:
        self._results: deque[_Result] = deque()
        self._is_wakeup_pending = False

    def add_result(self, result: _Result) -> None:
        self._results.append(result)
        if not self._is_wakeup_pending:
            self._is_wakeup_pending = True
            with suppress(RuntimeError):  # the loop has closed
                result[0].get_loop().call_soon_threadsafe(self._resolve_futures)

    def _resolve_futures(self) -> None:
        self._is_wakeup_pending = False
        while self._results:
            future, value, error = self._results.popleft()
            if not future.cancelled():
                future.set_exception(error) if error else future.set_result(value)


type _Job = tuple[_ResultQueue, asyncio.Future[Any], Callable[[Any], Any], Any]

_result_queues: WeakKeyDictionary[asyncio.AbstractEventLoop, _ResultQueue] = WeakKeyDictionary()


def _run_job(job: _Job) -> None:
    results, future, function, argument = job
    try:
        results.add_result((future, function(argument), None))
    except Exception as error:
        results.add_result((future, None, error))


@functools.cache
def _start_threads() -> SimpleQueue[_Job]:
    def run_jobs() -> None:
        while True:
            _run_job(jobs.get())

    jobs: SimpleQueue[_Job] = SimpleQueue()
    for _ in range(min(get_cpu_count(), _MAX_THREAD_COUNT)):
        threading.Thread(target=run_jobs, name="codec", daemon=True).start()
    return jobs


def run_codec[Argument, Value](
    function: Callable[[Argument], Value], argument: Argument
) -> asyncio.Future[Value]:
    """Cancelling the future does not stop the call, so the codec must not be used again after that."""
    loop = asyncio.get_running_loop()
    if (results := _result_queues.get(loop)) is None:
        results = _result_queues[loop] = _ResultQueue()
    future = loop.create_future()
    _start_threads().put((results, future, function, argument))
    return future
