"""Helpers for asyncio."""

import asyncio
from collections.abc import AsyncIterator, Callable, Coroutine
from contextlib import asynccontextmanager, suppress
from typing import Any


async def run_until_first_complete[T](*coroutines: Coroutine[Any, Any, T]) -> T:
    """Return the result, or raise the error, of the first to finish. The others are cancelled and awaited."""
    tasks = [asyncio.create_task(coroutine) for coroutine in coroutines]
    try:
        done, _ = await asyncio.wait(tasks, return_when=asyncio.FIRST_COMPLETED)
        return next(task for task in tasks if task in done).result()
    finally:
        for task in tasks:
            task.cancel()
        await asyncio.gather(*tasks, return_exceptions=True)


async def wait_for_event(event: asyncio.Event, timeout_seconds: float | None) -> None:
    """Wait for `event`, and set it at the timeout. This is cheaper per frame than `asyncio.timeout`."""
    if timeout_seconds is None:
        await event.wait()
        return
    timer = asyncio.get_running_loop().call_later(timeout_seconds, event.set)
    try:
        await event.wait()
    finally:
        timer.cancel()


class TaskScope:
    def __init__(self, task_group: asyncio.TaskGroup) -> None:
        self.tasks: set[asyncio.Task[None]] = set()
        self._task_group = task_group

    def start_task(self, coroutine: Coroutine[Any, Any, None]) -> asyncio.Task[None]:
        self.tasks.add(task := self._task_group.create_task(coroutine))
        task.add_done_callback(self.tasks.discard)
        return task


@asynccontextmanager
async def open_task_scope() -> AsyncIterator[TaskScope]:
    """Exiting cancels the scope's tasks. The first error of a task or of the body is raised unwrapped."""
    try:
        async with asyncio.TaskGroup() as task_group:
            yield (scope := TaskScope(task_group))
            for task in scope.tasks:
                task.cancel()
    except ExceptionGroup as errors:
        raise errors.exceptions[0] from errors.exceptions[0].__cause__


async def wait_while(
    condition: Callable[[], bool], timeout_seconds: float | None, poll_seconds: float
) -> None:
    """Return when `condition` is false or after `timeout_seconds`, without raising."""
    with suppress(TimeoutError):
        async with asyncio.timeout(timeout_seconds):
            while condition():  # noqa: ASYNC110
                await asyncio.sleep(poll_seconds)
