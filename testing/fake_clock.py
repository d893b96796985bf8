"""An event loop and a thread pool in virtual time, for deterministic tests of scheduling."""

import asyncio
import selectors
from concurrent.futures import Executor, Future
from contextlib import ExitStack
from unittest import mock


class FakeClock:
    def __init__(self):
        self.now = 1000.0
        self.start_time = self.now

    @property
    def elapsed(self):
        return self.now - self.start_time

    def advance(self, seconds):
        self.now += seconds

    def run(self, coroutine):
        """Run `coroutine` with the `time` module's clocks patched. An idle loop skips to its next timer."""
        with ExitStack() as stack:
            for name in ("monotonic", "perf_counter", "thread_time"):
                stack.enter_context(mock.patch(f"time.{name}", lambda: self.now))
            return asyncio.run(
                coroutine, loop_factory=lambda: asyncio.SelectorEventLoop(_SkippingSelector(self))
            )


class _SkippingSelector(selectors.DefaultSelector):
    def __init__(self, clock):
        super().__init__()
        self._clock = clock

    def select(self, timeout=None):
        events = super().select(0)
        if not events:
            assert timeout is not None, "deadlock: every task is waiting, and no timer is set"
            self._clock.advance(timeout)
        return events


class FakeThreadPool(Executor):
    """Runs a job at once, and delivers its result after the time by which the job advanced the clock."""

    def __init__(self, clock):
        self._clock = clock

    def submit(self, function, /, *args):
        future, start_time = Future(), self._clock.now
        future.set_running_or_notify_cancel()
        try:
            outcome = future.set_result, function(*args)
        except Exception as error:
            outcome = future.set_exception, error
        seconds, self._clock.now = self._clock.now - start_time, start_time
        asyncio.get_running_loop().call_later(seconds, *outcome)
        return future
