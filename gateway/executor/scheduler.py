"""The base of both schedulers: the engine process's end of the connection, and its open streams."""

import asyncio
import logging
from abc import ABC, abstractmethod
from collections.abc import Callable
from typing import Any

from gateway.engines.base import Engine
from gateway.errors import GatewayError
from gateway.executor.lead import LeadTracker
from gateway.ipc.flow_control import OUTPUT_WINDOW_BYTES, StreamEndpoint
from gateway.ipc.messages import CONTROL_STREAM_ID, Cancel, CapacityUpdate, Ping, Pong, StreamEnd
from gateway.ipc.transport import IpcConnection
from gateway.streams import (
    AddVoice,
    EmbedClip,
    EmbedVoiceFiles,
    Event,
    Input,
    RemoveVoice,
    RpcRequest,
    StreamOptions,
)

log = logging.getLogger(__name__)

# A live stream that exceeds these ranks with uploads.
_MAX_BURST_SECONDS, _MAX_REAL_TIME_SPEED = 2.0, 1.2


class ExecutorStream(StreamEndpoint[Input, Event]):
    """The engine process's end of a stream. It implements `EngineStream`."""

    def __init__(
        self,
        connection: IpcConnection,
        stream_id: int,
        options: StreamOptions,
        on_end: Callable[[ExecutorStream], None],
    ) -> None:
        super().__init__(connection, stream_id, OUTPUT_WINDOW_BYTES)
        self.options = options
        self.lead = LeadTracker(_MAX_BURST_SECONDS, _MAX_REAL_TIME_SPEED)  # fed by whatever paces the stream
        self._on_end = on_end

    @property
    def is_real_time(self) -> bool:
        return self.options.live and not self.lead.is_ahead

    async def recv(self, timeout_seconds: float | None = None) -> Input | None:
        """Return None at the timeout. Raise `CancelledError` once the stream has ended."""
        has_message = await self.wait_for_message(timeout_seconds)
        if self.is_ended:
            raise asyncio.CancelledError
        return self.recv_nowait() if has_message else None

    def end(self, error: GatewayError | None = None) -> None:
        if not self.is_ended:
            self._connection.send_nowait(self.id, StreamEnd(error))
            self.mark_ended()

    def mark_ended(self) -> None:
        super().mark_ended()
        self._on_end(self)


class Scheduler(ABC):
    def __init__(self, module_name: str, engine: Engine, connection: IpcConnection) -> None:
        self._module_name = module_name
        self._engine = engine
        self._connection = connection
        self._streams: dict[int, ExecutorStream] = {}

    def on_message(self, stream_id: int, message: Any) -> None:
        match message:
            case StreamOptions():
                stream = ExecutorStream(self._connection, stream_id, message, self._remove_stream)
                self._streams[stream_id] = stream
                self._on_stream_opened(stream)
            case RpcRequest():
                self._on_rpc_request(stream_id, message)
            case Ping():
                self._connection.send_nowait(CONTROL_STREAM_ID, Pong(self._get_busy_seconds()))
            case _ if target := self._streams.get(stream_id):
                target.mark_ended() if isinstance(message, Cancel) else target.on_message(message)

    def _remove_stream(self, stream: ExecutorStream) -> None:
        del self._streams[stream.id]
        self._on_stream_closed(stream)

    def _execute_rpc(self, request: RpcRequest[Any]) -> StreamEnd:
        try:
            match request:
                case AddVoice(clip):
                    self._engine.add_voice(clip)
                case RemoveVoice(name):
                    self._engine.remove_voice(name)
                case EmbedVoiceFiles(files):
                    return StreamEnd(result=self._engine.embed_voice_files(files))
                case EmbedClip(pcm):
                    return StreamEnd(result=self._engine.embed_clip(pcm))
        except Exception as error:
            return StreamEnd(self._sanitize_error(error))
        return StreamEnd()

    def _sanitize_error(self, error: BaseException) -> GatewayError:
        """An unexpected error may contain local paths, so it is logged and the client gets a generic one."""
        if isinstance(error, GatewayError):
            return error
        log.error("%s: the engine raised an error", self._module_name, exc_info=error)
        return GatewayError("the model failed; the server's log has the cause")

    def _send_capacity(self) -> None:
        self._connection.send_nowait(CONTROL_STREAM_ID, CapacityUpdate(self.capacity))

    def _get_busy_seconds(self) -> float:
        return 0.0

    @property
    @abstractmethod
    def capacity(self) -> float:
        """The estimated number of live streams that the engine can serve in real time."""

    @abstractmethod
    def run(self, loop: asyncio.AbstractEventLoop) -> None:
        """Serve until the connection closes."""

    @abstractmethod
    def _on_stream_opened(self, stream: ExecutorStream) -> None: ...

    @abstractmethod
    def _on_stream_closed(self, stream: ExecutorStream) -> None: ...

    @abstractmethod
    def _on_rpc_request(self, stream_id: int, request: RpcRequest[Any]) -> None: ...
