"""The lifecycle of a worker: bind the port, load the modules, serve, drain."""

import asyncio
import contextlib
import gc
import logging
import signal
import socket
import ssl
from collections.abc import Callable, Generator
from typing import override

import uvicorn
import uvloop
from starlette.types import ASGIApp

from gateway.config.worker import LimitsConfig, WorkerConfig, parse_listen_address
from gateway.errors import SetupError
from gateway.protocols import discover_tcp_protocols
from gateway.protocols.base import TcpProtocol
from gateway.server.app import create_app
from gateway.server.connections import create_connection_classes
from gateway.server.drain import DrainMiddleware
from gateway.server.key_ring import KeyRing
from gateway.server.module_set import ModuleSet, create_modules, wait_for_failure
from gateway.server.options import WorkerOptions
from gateway.server.reload import ConfigReloader
from gateway.services.container import Services
from gateway.supervisor.metrics import Metrics
from gateway.utils.asyncio_utils import run_until_first_complete
from gateway.utils.log_config import set_up_logging
from gateway.utils.memory import use_single_malloc_arena
from gateway.utils.system import raise_open_file_limit

log = logging.getLogger(__name__)

_LISTEN_BACKLOG = 4096


class _ServerWithoutSignalHandlers(uvicorn.Server):
    """uvicorn's own handlers would close every WebSocket at the first signal, without a drain."""

    @override
    @contextlib.contextmanager
    def capture_signals(self) -> Generator[None]:
        yield


def run_worker(config: WorkerConfig, options: WorkerOptions, on_ready: Callable[[str], None]) -> None:
    """Serve until SIGINT or SIGTERM. `on_ready` gets the base URL once every module has started."""
    signal.signal(signal.SIGHUP, signal.SIG_IGN)  # until the event loop handles it
    set_up_logging(options.log_settings)
    raise_open_file_limit()
    use_single_malloc_arena()
    tls_context = _load_certificate(options)
    with contextlib.ExitStack() as stack:
        server_socket = stack.enter_context(_bind_socket(options.addr, options.port, "--addr and --port"))
        tcp_sockets = {
            protocol: stack.enter_context(
                _bind_socket(*parse_listen_address(address), f"{protocol.name}.listen")
            )
            for protocol in discover_tcp_protocols()
            if (address := protocol.get_address(config))
        }
        uvloop.run(_serve_until_signal(config, options, server_socket, tcp_sockets, tls_context, on_ready))


def create_server(app: ASGIApp, limits: LimitsConfig, tls_context: ssl.SSLContext | None) -> uvicorn.Server:
    config = uvicorn.Config(
        app,
        ws_ping_timeout=None,  # under backpressure, a client's pong is queued behind its audio
        ws_per_message_deflate=False,
        ssl_context_factory=(lambda *_: tls_context) if tls_context else None,
        lifespan="off",
        log_config=None,
        access_log=False,
        server_header=False,
        backlog=_LISTEN_BACKLOG,
        timeout_keep_alive=75,  # longer than the idle timeout of proxies, so that they close first
        timeout_graceful_shutdown=2,
    )
    config.load()
    _apply_limits(config, limits)
    return _ServerWithoutSignalHandlers(config)


def _apply_limits(config: uvicorn.Config, limits: LimitsConfig) -> None:
    """uvicorn reads these for each new connection."""
    config.http_protocol_class, config.ws_protocol_class = create_connection_classes(limits.idle_s)
    config.ws_max_size, config.ws_ping_interval = limits.message_bytes, min(10, limits.idle_s / 3)


def _load_certificate(options: WorkerOptions, context: ssl.SSLContext | None = None) -> ssl.SSLContext | None:
    """Return `context`, or a new one, with the certificate of `options`. Return None if it has none."""
    if not (certificate_file := options.tls_cert):
        return None
    context, key_file = context or ssl.create_default_context(ssl.Purpose.CLIENT_AUTH), options.tls_key
    try:
        context.load_cert_chain(certificate_file, key_file, password="")  # with None, OpenSSL would prompt
    except OSError as error:
        requirement = "must name a PEM certificate and its unencrypted key"
        raise SetupError(f"--tls-cert and --tls-key {requirement}: {error.strerror}") from error
    return context


def _bind_socket(addr: str, port: int, setting: str) -> socket.socket:
    try:
        candidates = socket.getaddrinfo(addr, port, type=socket.SOCK_STREAM)
        family, *_, address = min(candidates, key=lambda info: info[0] != socket.AF_INET)
        return socket.create_server(
            address, family=family, backlog=_LISTEN_BACKLOG, dualstack_ipv6=addr == "::"
        )
    except (OSError, UnicodeError) as error:
        reason = str(getattr(error, "strerror", error)).partition(" (while")[0]
        raise SetupError(f"cannot listen on {addr}:{port}: {reason}; see {setting}") from error


def _format_url(scheme: str, server_socket: socket.socket) -> str:
    host, port = server_socket.getsockname()[:2]
    return f"{scheme}://{f'[{host}]' if ':' in host else host}:{port}"


async def _serve_until_signal(
    config: WorkerConfig,
    options: WorkerOptions,
    server_socket: socket.socket,
    tcp_sockets: dict[TcpProtocol, socket.socket],
    tls_context: ssl.SSLContext | None,
    on_ready: Callable[[str], None],
) -> None:
    metrics, module_set = Metrics(), ModuleSet()
    services, key_ring = Services(config, create_modules(config, options, metrics), metrics), KeyRing(metrics)
    app = DrainMiddleware(create_app(services, key_ring), module_set.modules)
    server = create_server(app, config.limits, tls_context)

    def update_server() -> None:
        app.app = create_app(services, key_ring)
        _apply_limits(server.config, services.config.limits)
        try:
            _load_certificate(options, tls_context)
        except SetupError as error:  # the files have changed again since they were checked
            log.error("%s", error)

    reloader = ConfigReloader(
        services,
        module_set,
        options,
        check_server=lambda: _load_certificate(options),
        update_server=update_server,
    )
    signals: asyncio.Queue[None] = asyncio.Queue()
    loop = asyncio.get_running_loop()
    loop.add_signal_handler(signal.SIGHUP, reloader.request_event.set)
    for signal_number in (signal.SIGINT, signal.SIGTERM):
        loop.add_signal_handler(signal_number, signals.put_nowait, None)
    url = _format_url("https" if tls_context else "http", server_socket)
    log.info("listening on %s", url)
    for protocol, tcp_socket in tcp_sockets.items():
        log.info("%s: serving %s without authentication", protocol.name, _format_url("tcp", tcp_socket))

    async def drain_on_signal() -> None:
        await run_until_first_complete(signals.get(), start_and_reload())
        drain_seconds = services.config.limits.drain_s
        log.info("draining for up to %g s; signal again to stop now", drain_seconds)
        await run_until_first_complete(
            signals.get(), app.drain_requests(config.cluster.notice_s, drain_seconds)
        )

    async def start_and_reload() -> None:
        for module in services.modules:
            module.publish_metrics()
        await module_set.start_modules(services.modules)
        gc.freeze()  # otherwise each full collection traverses all imported objects and stalls every stream
        log.info("ready")
        on_ready(url)
        await reloader.run()

    server_task = asyncio.create_task(server.serve([server_socket]))
    tcp_tasks = [
        asyncio.create_task(protocol.serve(services, sock)) for protocol, sock in tcp_sockets.items()
    ]
    try:
        await run_until_first_complete(
            drain_on_signal(), module_set.wait_for_failure(), *map(wait_for_failure, tcp_tasks)
        )
    finally:
        await module_set.stop_modules(module_set.modules, "the server is shutting down")
        await asyncio.sleep(0.05)  # lets the protocols send that error before their connections close
        server.should_exit = True
        for task in tcp_tasks:
            task.cancel()
        await asyncio.gather(*tcp_tasks, return_exceptions=True)
        await server_task
