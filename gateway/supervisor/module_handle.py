"""A running module, as services see it. They open streams on it, and know nothing of its engine."""

import asyncio
import itertools
import time
from collections.abc import Callable, Collection, Mapping
from contextvars import ContextVar
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, cast, override

from gateway.config.base import OfflineSttModuleConfig
from gateway.config.registry import ModuleType
from gateway.config.worker import LimitsConfig
from gateway.errors import NO_FREE_CHANNELS, IdleTimeoutError, OverloadedError
from gateway.ipc.messages import CapacityUpdate, EngineProcessArgs, StepStats, StreamEnd
from gateway.streams import FRAME_SECONDS, EndOfInput, RpcRequest, StreamOptions
from gateway.supervisor.client_stream import ClientStream
from gateway.supervisor.metrics import Metrics, ModuleMetrics
from gateway.supervisor.module_lifecycle import SERVING_STATES, ModuleLifecycle, ModuleState
from gateway.supervisor.option_validation import resolve_options
from gateway.supervisor.quotas import current_quota, get_current_key_name
from gateway.utils.system import get_cpu_count

_CPU_COUNT = get_cpu_count()
# Those by which a caller interprets a stream, so it cannot move to a module in which they differ.
_STREAM_CAPABILITIES = (
    "sample_rate",
    "segments",
    "peek",
    "recognizer_state",
    "word_delay_seconds",
    "phrase_input",
    "phonemes",
)

# True within an HTTP request that began before the drain, and so must still be served.
admitted_before_drain = ContextVar("admitted_before_drain", default=False)
# The slots that the current conversation has reserved. Its streams take them, and so skip admission.
current_reservations: ContextVar[Mapping[ModuleHandle, asyncio.Lock] | None] = ContextVar(
    "reservations", default=None
)


@dataclass(frozen=True, slots=True)
class ModuleStatus:
    state: ModuleState
    is_shutting_down: bool  # it reports itself as unready, although it may still admit streams
    used_slots: int
    total_slots: int
    waiter_count: int


class ModuleHandle(ModuleLifecycle):
    def __init__(
        self, module_type: ModuleType, args: EngineProcessArgs, limits: LimitsConfig, metrics: Metrics
    ) -> None:
        super().__init__(args, limits, ModuleMetrics(metrics, args.context.name, module_type.moshi_type))
        self.module_type = module_type
        self._is_shutting_down = False
        self._stream_ids = itertools.count(1)
        self._successor: ModuleHandle | None = None

    @property
    def latest(self) -> ModuleHandle:
        """The module that has replaced this one at a reload, or else this one."""
        module = self
        while module._successor:
            module = module._successor
        return module

    @property
    def has_finite_work(self) -> bool:
        """Whether an upload, or a stream whose input is complete, is in progress."""
        return any(
            not stream.is_live or stream.is_input_complete for stream in self._admission.streams.values()
        )

    def set_successor(self, module: ModuleHandle) -> None:
        if module.module_type.task == self.module_type.task:
            self._successor = module

    def share_cores_with(self, modules: Collection[ModuleHandle]) -> None:
        """Admission then counts the load of the others in `modules`, which may change later."""

        def get_free_share() -> float:
            if not (own_share := self._get_core_share()):
                return 1.0
            other_load = sum(
                module._get_core_share() * module._admission.get_load()
                for module in modules
                if module is not self
            )
            return min((1 - other_load) / own_share, 1.0)

        self._admission.get_free_share = get_free_share

    def get_status(self) -> ModuleStatus:
        admission = self._admission
        return ModuleStatus(
            self.state,
            self._is_shutting_down,
            admission.used_slot_count,
            admission.slot_count,
            admission.waiter_count,
        )

    def require_ready(self) -> None:
        """Raise `UnavailableError` unless a stream could open now, or after a start on demand."""
        if self._successor and self._is_draining:
            self.latest.require_ready()
            return
        is_admitted = not self._is_draining or admitted_before_drain.get() or self._get_reservation()
        if (
            not (self._state in SERVING_STATES and is_admitted)
            and asyncio.current_task() is not self._startup_task
        ):
            raise self._build_unavailable_error()

    async def wait_until_ready(self) -> None:
        """Start the engine if it is in standby. Raise `UnavailableError` if it is down for another reason."""
        self.require_ready()
        await self._wait_for_engine()
        if self._state != "ready" and asyncio.current_task() is not self._startup_task:
            raise self._build_unavailable_error()

    async def load_capabilities(self) -> None:
        """Start a module that loads on demand, if that has never happened."""
        if not self.has_loaded and self.state in ("standby", "starting"):
            await self._wait_for_engine()

    async def open_stream(self, options: StreamOptions, *, queue_seconds: float = 0) -> ClientStream:
        """Wait for a start on demand, and then up to `queue_seconds` for a slot."""
        if (latest := self.latest) is not self:
            await latest.load_capabilities()
            if all(
                getattr(latest.capabilities, name) == getattr(self.capabilities, name)
                for name in _STREAM_CAPABILITIES
            ):
                options = replace(
                    options, recognizer_state=options.recognizer_state and b""
                )  # it is the old model's
                return await latest.open_stream(options, queue_seconds=queue_seconds)
        await self.wait_until_ready()
        if reservation := self._get_reservation():
            return await self._open_reserved_stream(self._prepare_options(options), reservation)
        return await self._admit_stream(self._prepare_options(options), options.live, queue_seconds)

    def reserve_slot(self) -> asyncio.Lock:
        """Take a live stream's slot until `release_slot`. See `current_reservations`."""
        self.require_ready()
        if not self._admission.has_capacity(is_live=True):
            self.metrics.record_rejection()
            raise OverloadedError(NO_FREE_CHANNELS)
        self._admission.reservations.add(reservation := asyncio.Lock())
        return reservation

    def release_slot(self, reservation: asyncio.Lock) -> None:
        self._admission.reservations.remove(reservation)
        self._admission.notify_next_waiter()

    def has_spare_slot(self, is_live: bool) -> bool:
        """Return whether `open_stream` would succeed now, without taking a slot that a waiter needs."""
        quota, admission = current_quota.get(), self._admission
        return not (admission.waiter_count or (quota and quota.is_exhausted)) and admission.has_capacity(
            is_live, get_current_key_name()
        )

    async def replace_stream(self, stream: ClientStream, options: StreamOptions) -> ClientStream:
        """Close `stream` and open another in its slot, ahead of all waiters."""
        stream.close()
        return await self.open_stream(options)  # without a queue timeout, it never yields to another task

    async def call_engine[Result](self, request: RpcRequest[Result]) -> Result:
        await self.wait_until_ready()
        with await self._admit_stream(request, False, self.limits.queue_s) as stream:
            await anext(stream, None)
            return cast(Result, stream.rpc_result)

    def announce_shutdown(self) -> None:
        self._is_shutting_down = True

    def finish_live_transcriptions(self) -> None:
        """End their input. An upload or a text is left open, since truncated output would look complete."""
        for stream in self._admission.streams.values():
            if stream.is_live and self.module_type.task == "stt":
                stream.send_nowait(EndOfInput())

    def _get_core_share(self) -> float:
        """Return the fraction of the CPU that the engine's capacity estimate assumes."""
        runtime = self._capabilities.runtime
        return (
            min(self.args.context.threads / _CPU_COUNT, 1.0) if runtime and runtime.device == "cpu" else 0.0
        )

    def _prepare_options(self, options: StreamOptions) -> StreamOptions:
        """The module's keywords come first, since a model that truncates its prompt keeps the end."""
        options = resolve_options(options, self._capabilities)
        module_keywords = self.config.keywords if isinstance(self.config, OfflineSttModuleConfig) else []
        keywords = (keyword.strip() for keyword in (*module_keywords, *options.keywords))
        return replace(
            options, keywords=tuple(dict.fromkeys(filter(None, keywords))), key_name=get_current_key_name()
        )

    async def _admit_stream(
        self, request: StreamOptions | RpcRequest[Any], is_live: bool, queue_seconds: float
    ) -> ClientStream:
        if quota := current_quota.get():
            quota.acquire()
        start_time = time.monotonic()
        try:
            if not await self._admission.wait_for_slot(is_live, queue_seconds, get_current_key_name()):
                self.metrics.record_rejection()
                raise OverloadedError(NO_FREE_CHANNELS)
            await self.wait_until_ready()
        except BaseException:
            if quota:
                quota.release(0)
            raise
        finally:
            self.metrics.record_queue_wait("slot", time.monotonic() - start_time)
        return self._create_stream(request, quota.release if quota else lambda audio_seconds: None)

    def _get_reservation(self) -> asyncio.Lock | None:
        return (current_reservations.get() or {}).get(self)

    async def _open_reserved_stream(self, options: StreamOptions, reservation: asyncio.Lock) -> ClientStream:
        """Wait until the previous stream in this slot has closed."""
        quota = current_quota.get()

        def on_release(audio_seconds: float) -> None:
            reservation.release()
            if quota:
                quota.record_audio(audio_seconds)

        await reservation.acquire()
        try:
            await self.wait_until_ready()
        except BaseException:
            on_release(0)
            raise
        return self._create_stream(options, on_release)

    def _create_stream(
        self, request: StreamOptions | RpcRequest[Any], on_release: Callable[[float], None]
    ) -> ClientStream:
        """`on_release` receives the stream's seconds of audio."""
        meter = self.metrics.create_latency_meter(self.module_type.task, request)
        on_close = partial(self._release_stream, on_release)
        stream = ClientStream(self._process.connection, next(self._stream_ids), request, on_close, meter)
        self._admission.add_stream(stream, get_current_key_name())
        self.metrics.record_stream_opened()
        return stream

    def _release_stream(self, on_release: Callable[[float], None], stream: ClientStream) -> None:
        self._admission.remove_stream(stream)
        self.metrics.record_stream_closed(int(stream.audio_seconds / FRAME_SECONDS))
        on_release(stream.audio_seconds)
        self._last_use_time = time.monotonic()
        self._admission.notify_next_waiter()

    @override
    def _on_stream_message(self, stream_id: int, message: Any) -> None:
        if isinstance(message, StepStats):
            self._admission.capacity = message.capacity
            self.metrics.record_step(message.seconds, message.counter_increments)
            for seconds in message.wait_seconds:
                self.metrics.record_queue_wait("worker", seconds)
        elif isinstance(message, CapacityUpdate):
            self._admission.capacity = message.capacity
        elif stream := self._admission.streams.get(stream_id):
            stream.on_end(message) if isinstance(message, StreamEnd) else stream.on_message(message)

    @override
    def _close_idle_streams(self) -> None:
        now, timeout = time.monotonic(), self.limits.idle_s
        for stream in list(self._admission.streams.values()):
            if now - stream.last_activity_time > timeout and not stream.is_waiting_for_engine:
                stream.close(IdleTimeoutError(f"no audio or text for {timeout:g} s"))
