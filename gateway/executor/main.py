"""The entry point of the engine process. It loads one engine and serves until the API process exits."""

import asyncio
import ctypes
import gc
import logging
import os
import pickle
import pkgutil
import signal
import socket
import sys
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from itertools import starmap
from pathlib import Path

from gateway.audio.vad import load_vad_model
from gateway.config.base import OfflineSttModuleConfig
from gateway.config.fetch import record_weights_sources, resolve_paths
from gateway.engines.base import Engine, FrameEngine, OfflineSttEngine, RemoteEngine, SentenceTtsEngine
from gateway.engines.onnx_arena import shrink_shared_arena
from gateway.errors import SetupError, UnavailableError
from gateway.executor.frame_scheduler import FrameScheduler
from gateway.executor.job_scheduler import JobScheduler, StreamAdapter
from gateway.executor.language_fallback import LanguageFallbackEngine
from gateway.executor.scheduler import Scheduler
from gateway.executor.stt_stream_adapter import serve_stt_stream
from gateway.executor.tts_stream_adapter import serve_tts_stream
from gateway.ipc.audio_ring import AudioRingReader
from gateway.ipc.messages import (
    CONTROL_STREAM_ID,
    BackendUnavailable,
    EngineLoaded,
    EngineLoadFailed,
    EngineProcessArgs,
)
from gateway.ipc.transport import IpcConnection
from gateway.streams import WeightsSource
from gateway.text.language import is_auto_language
from gateway.utils.extras import describe_missing_package
from gateway.utils.log_config import set_up_logging
from gateway.utils.memory import release_unused_memory, use_single_malloc_arena
from gateway.utils.system import lower_thread_priority

log = logging.getLogger("gateway.executor.main")

_PR_SET_PDEATHSIG = 1
_RETRY_SECONDS = 1.0
_TURN_MODEL_PATH = "gateway.engines.smart_turn:SmartTurn"  # imported only if it is configured


def _load_engine(args: EngineProcessArgs) -> Engine:
    key = f"modules.{args.context.name}"
    try:
        engine_class = pkgutil.resolve_name(args.engine_path)
        with record_weights_sources() as sources:
            config = resolve_paths(args.config, f"{key}.")
            try:
                engine = engine_class(config, args.context)
                if isinstance(config, OfflineSttModuleConfig) and config.turn_model:
                    engine.turn_model = pkgutil.resolve_name(_TURN_MODEL_PATH)(Path(config.turn_model))
            except SetupError as error:
                raise SetupError(f"{key}: {error}") from error
        if not isinstance(engine, Engine):
            raise SetupError(f"{key}: {args.engine_path} must subclass a class of gateway.engines.base")
        weights = dict.fromkeys([*engine.capabilities.weights, *starmap(WeightsSource, sources)])
        engine.capabilities = replace(engine.capabilities, weights=tuple(weights))
        return engine
    except SetupError, UnavailableError:
        raise
    except ModuleNotFoundError as error:
        raise SetupError(f"{key}: {describe_missing_package(error.name or '')}") from error
    except Exception as error:
        log.debug("%s: cannot load", key, exc_info=True)
        raise SetupError(f"{key}: cannot load: {type(error).__name__}: {error}") from error


def _add_fallback(engine: Engine, args: EngineProcessArgs) -> Engine:
    # With a configured language, nothing is detected.
    if not args.fallback or not is_auto_language(getattr(args.config, "language", None)):
        return engine
    fallback = _load_engine(args.fallback)
    assert isinstance(engine, OfflineSttEngine) and isinstance(fallback, OfflineSttEngine)
    return LanguageFallbackEngine(engine, fallback)


def _load_with_retry(
    args: EngineProcessArgs, connection: IpcConnection, loop: asyncio.AbstractEventLoop
) -> Engine:
    last_reported = None
    while True:
        try:
            return _add_fallback(_load_engine(args), args)
        except UnavailableError as error:
            if error.message != last_reported:
                connection.send_nowait(CONTROL_STREAM_ID, BackendUnavailable(last_reported := error.message))
        if loop.run_until_complete(asyncio.wait([connection.closed], timeout=_RETRY_SECONDS))[0]:
            os._exit(0)


async def _monitor_backend(engine: RemoteEngine, connection: IpcConnection) -> None:
    connection.send_nowait(CONTROL_STREAM_ID, BackendUnavailable(await engine.wait_until_unreachable()))


def _release_memory() -> None:
    shrink_shared_arena()
    release_unused_memory()


def _create_scheduler(engine: Engine, args: EngineProcessArgs, connection: IpcConnection) -> Scheduler:
    name, max_load = args.context.name, args.max_load
    adapter: StreamAdapter | None = None
    match engine:
        case FrameEngine():
            return FrameScheduler(
                name, engine, connection, slot_count=args.config.slot_count, max_load=max_load
            )
        case OfflineSttEngine():
            adapter = serve_stt_stream
            load_vad_model()
        case SentenceTtsEngine():
            adapter = serve_tts_stream
    thread_count = engine.worker_count + engine.extra_worker_count
    thread_pool = background_pool = ThreadPoolExecutor(thread_count)
    if engine.extra_worker_count:  # a separate pool, because a thread cannot regain its priority
        background_pool = ThreadPoolExecutor(thread_count, initializer=lower_thread_priority)
    return JobScheduler(
        name,
        engine,
        connection,
        adapter=adapter,
        thread_pool=thread_pool,
        background_pool=background_pool,
        max_load=max_load,
        release_memory=_release_memory,
    )


def main() -> None:
    if sys.platform == "linux":
        # A closed connection also ends the process, but not while the engine hangs in a step.
        ctypes.CDLL(None).prctl(_PR_SET_PDEATHSIG, signal.SIGKILL)
    # systemd signals every process of a service. The API process kills this one after it has drained.
    signal.signal(signal.SIGTERM, lambda *_: None)
    signal.signal(signal.SIGTTOU, signal.SIG_IGN)  # this process group logs to a terminal from the background
    args: EngineProcessArgs = pickle.load(sys.stdin.buffer)
    set_up_logging(args.log_settings)
    if isinstance(args.config, OfflineSttModuleConfig):  # its worker threads allocate the largest buffers
        use_single_malloc_arena()

    scheduler: Scheduler | None = None

    def on_message(stream_id: int, message: object) -> None:
        if scheduler:
            scheduler.on_message(stream_id, message)

    loop = asyncio.new_event_loop()
    ipc_socket = socket.socket(fileno=int(sys.argv[1]))
    ipc_socket.set_inheritable(False)
    ring_reader = None
    if len(sys.argv) > 2:
        ring_reader = AudioRingReader(ring_file := int(sys.argv[2]))
        os.close(ring_file)
    _, connection = loop.run_until_complete(
        loop.create_connection(lambda: IpcConnection(on_message, ring_reader=ring_reader), sock=ipc_socket)
    )
    try:
        engine = _load_with_retry(args, connection, loop)
        scheduler = _create_scheduler(engine, args, connection)
        _release_memory()
        gc.freeze()  # with torch imported, a full collection takes longer than a frame
        capabilities = replace(
            engine.capabilities,
            peek=isinstance(engine, OfflineSttEngine),
            phrase_input=isinstance(engine, SentenceTtsEngine),
        )
        loaded = EngineLoaded(capabilities, engine.step_timeout, scheduler.capacity)
        connection.send_nowait(CONTROL_STREAM_ID, loaded)
    except SetupError as error:
        connection.send_nowait(CONTROL_STREAM_ID, EngineLoadFailed(str(error)))
    loop.run_until_complete(connection.drain())
    if scheduler:
        if isinstance(engine, RemoteEngine):
            _monitor_task = loop.create_task(_monitor_backend(engine, connection))  # noqa: RUF006
        scheduler.run(loop)
    os._exit(0)  # without joining the worker threads


if __name__ == "__main__":
    main()
