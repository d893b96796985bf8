"""Wire protocols. Each parses requests, calls a service and serializes the result.

Every package here except `common` defines `PROTOCOL`, an `ApiProtocol` or a `TcpProtocol`, and needs no
other registration.
"""

import importlib
import pkgutil

from gateway.protocols.base import ApiProtocol, TcpProtocol


def discover_protocols() -> list[ApiProtocol]:
    """Return the protocols of the HTTP port, in alphabetical order."""
    return [protocol for protocol in _import_protocols() if isinstance(protocol, ApiProtocol)]


def discover_tcp_protocols() -> list[TcpProtocol]:
    return [protocol for protocol in _import_protocols() if isinstance(protocol, TcpProtocol)]


def _import_protocols() -> list[ApiProtocol | TcpProtocol]:
    names = [entry.name for entry in pkgutil.iter_modules(__path__) if entry.ispkg and entry.name != "common"]
    return [importlib.import_module(f"{__name__}.{name}").PROTOCOL for name in names]
