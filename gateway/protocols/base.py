"""What a protocol declares to the server."""

import socket
from collections.abc import Callable, Coroutine, Mapping
from dataclasses import dataclass
from typing import Any, Never

from fastapi import APIRouter
from starlette.requests import HTTPConnection
from starlette.responses import Response

from gateway.config.worker import WorkerConfig
from gateway.errors import GatewayError
from gateway.services.container import Services


@dataclass(frozen=True)
class AuthScheme:
    """Where a request carries its API key. The server validates the key."""

    extract_api_key: Callable[[HTTPConnection], bytes | None]
    usage_hint: str  # ends the message of a 401
    # OpenAPI security scheme objects. Their names share one namespace with those of other protocols.
    security_schemes: Mapping[str, Mapping[str, Any]]


@dataclass(frozen=True)
class ErrorFormat:
    """The response to a failed HTTP request or to a rejected WebSocket upgrade."""

    build_response: Callable[[GatewayError], Response]
    schema_name: str  # in the OpenAPI document
    schema: Mapping[str, Any]  # of the JSON body


@dataclass(frozen=True, kw_only=True)
class ApiProtocol:
    """The fields apply to the paths of the protocol's own routes, never to another protocol's."""

    create_router: Callable[[Services], APIRouter]
    auth_scheme: AuthScheme
    error_format: ErrorFormat
    # Whether a request needs no API key, from the config, the method (None for a WebSocket) and the path.
    is_public: Callable[[WorkerConfig, str | None, str], bool] = lambda config, method, path: False
    # Polled by monitors: always public, logged at debug level, and documented without error responses.
    status_paths: tuple[str, ...] = ()
    # The WebSocket routes that a client secret opens, as well as an API key.
    client_secret_paths: tuple[str, ...] = ()
    # The protocol also answers the paths under this prefix for which no protocol has a route.
    fallback_prefix: str | None = None


@dataclass(frozen=True, kw_only=True)
class TcpProtocol:
    """A protocol on its own port, to which neither API keys nor TLS apply."""

    name: str  # of its config section, whose `listen` key has the address
    get_address: Callable[[WorkerConfig], str | None]  # HOST:PORT; None turns the protocol off
    # Serves the listening socket until it is cancelled, after the drain. A `SetupError` stops the worker.
    serve: Callable[[Services, socket.socket], Coroutine[Any, Any, Never]]
