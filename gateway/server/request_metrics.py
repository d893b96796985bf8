"""Counts and times requests by route."""

import time

from starlette.types import ASGIApp, Message, Receive, Scope, Send

from gateway.server.access_log import get_response_status
from gateway.server.route_table import RouteTable
from gateway.supervisor.metrics import Metrics

# Labels come from fixed sets, so that a client can neither publish text nor create series without limit.
_OTHER_LABEL = "other"
_METHODS = frozenset({"GET", "HEAD", "POST", "PUT", "PATCH", "DELETE", "OPTIONS", "WS"})
_DISCONNECTED_STATUS = 499  # as in nginx


class RequestMetricsMiddleware:
    """A WebSocket is counted at its handshake, and is not timed. An HTTP request is recorded when it ends."""

    def __init__(self, app: ASGIApp, route_table: RouteTable, metrics: Metrics) -> None:
        self._app, self._route_table, self._metrics = app, route_table, metrics

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        start_time, status = time.monotonic(), None
        route, method = self._get_labels(scope)

        async def send_and_record(message: Message) -> None:
            nonlocal status
            if status is None and (status := get_response_status(message)) and method == "WS":
                self._metrics.requests.labels(route, method, status).inc()
            await send(message)

        default_status = _DISCONNECTED_STATUS
        try:
            await self._app(scope, receive, send_and_record)
        except Exception:
            default_status = 500
            raise
        finally:
            if method != "WS" or status is None:
                self._metrics.requests.labels(route, method, status or default_status).inc()
            if method != "WS":
                self._metrics.request_seconds.labels(route, method).observe(time.monotonic() - start_time)

    def _get_labels(self, scope: Scope) -> tuple[str, str]:
        route, method = self._route_table.match_request(scope).path_template, scope.get("method", "WS")
        return route or _OTHER_LABEL, method if method in _METHODS else _OTHER_LABEL
