"""A request id and one log line per request. The line omits the query, which may contain an API key."""

import logging
import re
import secrets
import time
from collections.abc import Container
from urllib.parse import quote

from starlette.datastructures import Headers
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from gateway.server.auth import KEY_NAME_SCOPE_KEY
from gateway.utils.log_config import current_request_id

log = logging.getLogger(__name__)

_REQUEST_ID_PATTERN = re.compile(r"[A-Za-z0-9_.:-]{1,128}")
_RESPONSE_START_TYPES = ("http.response.start", "websocket.accept", "websocket.http.response.start")
_MAX_LOGGED_PATH_LENGTH = 500


def get_response_status(message: Message) -> int | None:
    """Return None unless `message` starts a response."""
    return message.get("status", 101) if message["type"] in _RESPONSE_START_TYPES else None


class AccessLogMiddleware:
    """Requests for `status_paths` are logged at debug level, because monitors poll them."""

    def __init__(self, app: ASGIApp, status_paths: Container[str]) -> None:
        self._app, self._status_paths = app, status_paths

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        header_id = Headers(scope=scope).get("x-request-id", "")
        current_id = header_id if _REQUEST_ID_PATTERN.fullmatch(header_id) else secrets.token_hex(8)
        start_time, status = time.monotonic(), None

        async def send_with_request_id(message: Message) -> None:
            nonlocal status
            if status is None and (status := get_response_status(message)):
                message["headers"] = [*message.get("headers", ()), (b"x-request-id", current_id.encode())]
            await send(message)

        with current_request_id.set(current_id):
            try:
                await self._app(scope, receive, send_with_request_id)
            finally:
                self._log_request(scope, status, time.monotonic() - start_time)

    def _log_request(self, scope: Scope, status: int | None, seconds: float) -> None:
        fields = {
            "client": (scope.get("client") or "-")[0],
            "key": scope.get(KEY_NAME_SCOPE_KEY),
            "method": scope.get("method", "WS"),
            "path": quote(scope["path"][:_MAX_LOGGED_PATH_LENGTH], safe="/:@!$&'()*+,;=", errors="replace"),
            "status": status,
            "seconds": round(seconds, 3),
        }
        level = logging.DEBUG if scope["path"] in self._status_paths else logging.INFO
        line = " ".join("-" if value is None else str(value) for value in fields.values())
        log.log(level, "%s s", line, extra={"fields": fields})
