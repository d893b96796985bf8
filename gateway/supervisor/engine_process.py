"""Starts a module's engine process, and detects when it exits or hangs."""

import asyncio
import os
import pickle
import socket
import sys
import time
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager, suppress
from typing import Any

from gateway.errors import SetupError
from gateway.ipc.audio_ring import AudioRingWriter, create_ring_file
from gateway.ipc.messages import (
    CONTROL_STREAM_ID,
    BackendUnavailable,
    EngineLoaded,
    EngineLoadFailed,
    EngineProcessArgs,
    Ping,
    Pong,
)
from gateway.ipc.transport import IpcConnection


class EngineProcess:
    connection: IpcConnection
    loaded: EngineLoaded
    pid: int

    def __init__(self, on_message: Callable[[int, Any], None]) -> None:
        self.is_backend_down = False
        self._forward_message = on_message
        self._startup_result: asyncio.Future[EngineLoaded | EngineLoadFailed] = asyncio.Future()
        self._busy_since: float | None = None
        self._is_ping_pending = False

    @property
    def is_busy(self) -> bool:
        """Whether a job was running at the last ping. A job may outlive its stream."""
        return self._busy_since is not None

    @asynccontextmanager
    async def spawn(self, args: EngineProcessArgs) -> AsyncIterator[None]:
        """Enter once the engine has loaded, and kill the process on exit."""
        parent_socket, child_socket = socket.socketpair()
        with child_socket, create_ring_file(args.config.slot_count) as ring_file:
            ring_writer = None if ring_file is None else AudioRingWriter(ring_file)
            descriptors = [child_socket.fileno(), *([] if ring_file is None else [ring_file])]
            process = await asyncio.create_subprocess_exec(
                *(sys.executable, "-P", "-u", "-m", "gateway.executor.main", *map(str, descriptors)),
                stdin=asyncio.subprocess.PIPE,
                pass_fds=descriptors,
                # Either call keeps Ctrl-C from the engine, so that the API process can drain first. Linux may
                # schedule a session as one autogroup: that protects a frame model's share of the cores,
                # but niceness has no effect outside it.
                preexec_fn=os.setpgrp if args.config.has_background_threads else os.setsid,
                env=_build_environment(args.context.threads),
            )
        self.pid = process.pid
        _, self.connection = await asyncio.get_running_loop().create_unix_connection(
            lambda: IpcConnection(self._on_message, ring_writer=ring_writer), sock=parent_socket
        )
        self._exit_code = asyncio.ensure_future(process.wait())
        try:
            assert process.stdin
            process.stdin.write(pickle.dumps(args))
            process.stdin.close()
            startup_result = self._startup_result
            await asyncio.wait([startup_result, self.connection.closed], return_when=asyncio.FIRST_COMPLETED)
            if not startup_result.done():
                raise SetupError(f"modules.{args.context.name}: {await self._describe_exit()} while loading")
            if isinstance(result := startup_result.result(), EngineLoadFailed):
                raise SetupError(result.reason)
            self.loaded = result
            yield
        finally:
            self.connection.close()
            with suppress(ProcessLookupError):
                process.kill()
            await self._exit_code

    async def check_health(self, interval: float, step_timeout: float, has_work: bool) -> str | None:
        """Return None after `interval` seconds, or the reason as soon as the engine has failed."""
        if self.is_backend_down:
            return "its backend is down"
        if has_work and not self._is_ping_pending:
            self._is_ping_pending = True
            self._busy_since = self._busy_since or time.monotonic()
            self.connection.send_nowait(CONTROL_STREAM_ID, Ping())
        exit_futures = [self.connection.closed, self._exit_code]
        if (await asyncio.wait(exit_futures, timeout=interval, return_when=asyncio.FIRST_COMPLETED))[0]:
            return await self._describe_exit()
        if self._busy_since and time.monotonic() - self._busy_since > step_timeout:
            return f"a step took over {step_timeout:g} s"
        return None

    async def _describe_exit(self) -> str:
        await asyncio.wait([self._exit_code], timeout=1)
        if not self._exit_code.done():
            return "the engine process closed its connection"
        code = self._exit_code.result()
        return f"the engine process ended with {f'signal {-code}' if code < 0 else f'status {code}'}"

    def _on_message(self, stream_id: int, message: Any) -> None:
        match message:
            case _ if stream_id != CONTROL_STREAM_ID:
                self._forward_message(stream_id, message)
            case EngineLoaded() | EngineLoadFailed():
                self.is_backend_down = False
                self._startup_result.set_result(message)
            case BackendUnavailable():
                self.is_backend_down = True
                self._forward_message(stream_id, message)
            case Pong(busy_seconds):
                self._is_ping_pending = False
                self._busy_since = time.monotonic() - busy_seconds if busy_seconds > 0 else None
            case _:
                self._forward_message(stream_id, message)


def _build_environment(thread_count: int) -> dict[str, str]:
    return {
        "OMP_NUM_THREADS": str(thread_count),
        # Engines share the cores, so OpenMP threads spin only for the gaps between a step's operations.
        "GOMP_SPINCOUNT": "10000",
        "KMP_BLOCKTIME": "1",
        "THP_MEM_ALLOC_ENABLE": "1",  # huge pages for torch's weights and caches: fewer page faults per step
        "OPENBLAS_NUM_THREADS": "1",
        **os.environ,
    }
