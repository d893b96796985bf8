"""Reads an uploaded file on a thread, which always finishes before its caller can close the file."""

import asyncio
from collections.abc import AsyncGenerator, Callable, Generator
from concurrent.futures import Executor, ThreadPoolExecutor
from contextlib import closing

from gateway.streams import Pcm


async def run_in_thread[T](function: Callable[[], T], executor: Executor | None = None) -> T:
    """A cancellation takes effect only after `function` has returned."""
    future = asyncio.get_running_loop().run_in_executor(executor, function)
    try:
        return await asyncio.shield(future)
    finally:
        await asyncio.gather(future, return_exceptions=True)


async def iter_chunks_in_thread(chunks: Generator[Pcm]) -> AsyncGenerator[Pcm]:
    """Use it within `aclosing`."""
    with closing(chunks), ThreadPoolExecutor(1) as executor:
        while (pcm := await run_in_thread(lambda: next(chunks, None), executor)) is not None:
            yield pcm
