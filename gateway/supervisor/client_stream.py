"""The API process's end of a stream."""

import time
from collections.abc import Callable
from dataclasses import replace
from typing import Any, Self, override

import numpy as np

from gateway.errors import GatewayError
from gateway.ipc.flow_control import INPUT_WINDOW_BYTES, StreamEndpoint
from gateway.ipc.messages import Cancel, Credit, StreamEnd
from gateway.ipc.transport import IpcConnection
from gateway.streams import (
    SAMPLE_RATE,
    Audio,
    EndOfInput,
    Event,
    Input,
    RpcRequest,
    StreamOptions,
)
from gateway.supervisor.latency import LatencyMeter

# Far above full scale, so that no real signal is clipped, and far below what overflows a model.
_MAX_AMPLITUDE = 32768.0


class ClientStream(StreamEndpoint[Event, Input]):
    """`await send(...)` blocks while the engine is behind, and `async for` yields events until the end.

    Use it as a context manager: exiting cancels the engine's work and releases the slot.
    """

    def __init__(
        self,
        connection: IpcConnection,
        stream_id: int,
        request: StreamOptions | RpcRequest[Any],
        on_close: Callable[[ClientStream], None],
        latency_meter: LatencyMeter | None = None,
    ) -> None:
        super().__init__(connection, stream_id, INPUT_WINDOW_BYTES)
        self.is_live = isinstance(request, StreamOptions) and request.live
        self.rpc_result: Any = None
        self.last_activity_time = time.monotonic()
        self._sample_count = 0  # of audio, in either direction
        self._sample_rate = request.sample_rate if isinstance(request, StreamOptions) else SAMPLE_RATE
        self.is_input_complete = isinstance(request, RpcRequest)
        self._error: Exception | None = None
        self._on_close: Callable[[ClientStream], None] | None = on_close
        self._latency_meter = latency_meter
        # Gets each event that arrives while the reader waits in `async for`, which saves waking its task.
        # If it returns False, the reader gets the event. If it raises, the reader gets the error.
        self.try_handle_event: Callable[[Event], bool] | None = None
        self._is_reader_waiting = False
        connection.send_nowait(stream_id, request)

    @property
    def audio_seconds(self) -> float:
        return self._sample_count / self._sample_rate

    @property
    def is_waiting_for_engine(self) -> bool:
        return not (self.inbox or self.is_ended) and (self.is_input_complete or not self.is_writable)

    def send_nowait(self, message: Input) -> None:
        if self.is_input_complete:
            return
        if isinstance(message, Audio):
            pcm = message.pcm
            self._sample_count += len(pcm)
            # One NaN would corrupt a model's state permanently. The energy bounds the peak, and is faster.
            if not np.vdot(pcm, pcm) <= _MAX_AMPLITUDE**2:
                pcm = np.nan_to_num(pcm, posinf=0, neginf=0).clip(-_MAX_AMPLITUDE, _MAX_AMPLITUDE)
                message = replace(message, pcm=pcm)
        self.is_input_complete = isinstance(message, EndOfInput)
        self.last_activity_time = time.monotonic()
        if self._latency_meter:
            self._latency_meter.record_input(message)
        super().send_nowait(message)

    def on_message(self, message: Event | Credit) -> None:
        if self._latency_meter:
            self._latency_meter.record_event(message)
        if (
            self._is_reader_waiting
            and not self.is_ended
            and self.try_handle_event
            and not self.inbox
            and not isinstance(message, Credit)
        ):
            try:
                if self.try_handle_event(message):
                    self._record_received(message)
                    return
            except Exception as error:  # it must not reach the connection, which all streams share
                self.try_handle_event = None
                self.close()
                self._error = error
                return
        super().on_message(message)

    @override
    def _record_received(self, message: Event) -> None:
        super()._record_received(message)
        self.last_activity_time = time.monotonic()
        if isinstance(message, Audio):
            self._sample_count += len(message.pcm)

    def __aiter__(self) -> Self:
        return self

    async def __anext__(self) -> Event:
        if not self.inbox:
            self._is_reader_waiting = True
            try:
                await self.wait_for_message()
            finally:
                self._is_reader_waiting = False
        if self.inbox:
            return self.recv_nowait()
        if self._error:
            raise self._error
        raise StopAsyncIteration

    def on_end(self, end: StreamEnd) -> None:
        """The events in `inbox` can still be read. After them, `end.error` is raised if it is set."""
        if not self.is_ended:
            self._error, self.rpc_result = end.error, end.result
            self.mark_ended()

    def close(self, error: GatewayError | None = None) -> None:
        if not self.is_ended:
            self._connection.send_nowait(self.id, Cancel())
            self.on_end(StreamEnd(error))
        if on_close := self._on_close:
            self._on_close = None
            on_close(self)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()
