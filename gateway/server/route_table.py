"""Maps a request to the protocol that owns it, before authentication and routing."""

import re
from collections.abc import Iterable
from dataclasses import dataclass
from typing import NamedTuple

from fastapi.routing import iter_route_contexts
from starlette.routing import BaseRoute, compile_path
from starlette.types import Scope

from gateway.config.worker import WorkerConfig
from gateway.protocols.base import ApiProtocol

_MATCH_SCOPE_KEY = "gateway.route_match"


@dataclass(frozen=True, slots=True)
class RouteEntry:
    protocol: ApiProtocol
    pattern: re.Pattern[str]
    path_template: str  # as in the OpenAPI document
    methods: frozenset[str]  # empty for a WebSocket


class RouteMatch(NamedTuple):
    protocol: ApiProtocol | None  # None for a path that is left to static files
    has_route: bool  # for this path and connection type, although perhaps not for this method
    path_template: str | None  # of the first route for this path


class RouteTable:
    def __init__(self, config: WorkerConfig) -> None:
        self.entries: list[RouteEntry] = []
        self.status_paths: set[str] = set()
        self.module_names = {
            route: name for name, module in config.modules.items() for route in module.get_routes()
        }
        self._config = config
        self._fallback_protocols: dict[str, ApiProtocol] = {}  # by path prefix

    def add_routes(self, protocol: ApiProtocol, routes: Iterable[BaseRoute]) -> None:
        """Call it in the order in which the application includes the routers."""
        for route in iter_route_contexts(list(routes)):
            assert route.path is not None
            pattern, path_template, _ = compile_path(route.path)
            self.entries.append(RouteEntry(protocol, pattern, path_template, frozenset(route.methods or ())))
        self.status_paths.update(protocol.status_paths)
        if protocol.fallback_prefix:
            self._fallback_protocols[protocol.fallback_prefix] = protocol

    def match_request(self, scope: Scope) -> RouteMatch:
        """The result is kept in `scope`, for the next middleware."""
        if _MATCH_SCOPE_KEY not in scope:
            scope[_MATCH_SCOPE_KEY] = self._find_match(scope.get("method"), scope["path"])
        match: RouteMatch = scope[_MATCH_SCOPE_KEY]
        return match

    def _find_match(self, method: str | None, path: str) -> RouteMatch:
        """`method` is None for a WebSocket.

        Protocols may share a path, so the precedence must be FastAPI's: the first route for `method`,
        then for HEAD the first GET route, then the first route of any other method.
        """
        path_matches = [entry for entry in self.entries if entry.pattern.match(path)]
        path_template = path_matches[0].path_template if path_matches else None
        candidates = [entry for entry in path_matches if bool(entry.methods) == bool(method)]
        if candidates:
            best = min(
                candidates,
                key=lambda entry: (
                    method not in entry.methods,
                    method == "HEAD" and entry.methods.isdisjoint(("HEAD", "GET")),
                ),
            )
            return RouteMatch(best.protocol, has_route=True, path_template=path_template)
        owners = [entry.protocol for entry in path_matches]
        owners += [owner for prefix, owner in self._fallback_protocols.items() if path.startswith(prefix)]
        return RouteMatch(owners[0] if owners else None, has_route=False, path_template=path_template)

    def is_public(self, protocol: ApiProtocol | None, method: str | None, path: str) -> bool:
        """Return True if a request that `protocol` owns needs no API key."""
        if protocol is None:
            return method in ("GET", "HEAD")
        return path in protocol.status_paths or protocol.is_public(self._config, method, path)
