"""Keeps API keys and queries out of OpenTelemetry spans.

FastAPI copies the path and query into a span before any of its middleware runs, and has no redaction
setting. `RedactUrlMiddleware` therefore wraps the application, and `RestoreUrlMiddleware` runs inside it.
"""

from collections.abc import Iterable

from starlette.types import ASGIApp, Receive, Scope, Send

from gateway.utils.log_config import SecretRedactor

_ORIGINAL_URL_SCOPE_KEY = "gateway.original_url"


class RedactUrlMiddleware:
    def __init__(self, app: ASGIApp, secrets: Iterable[str]) -> None:
        self._app = app
        self._redactor = SecretRedactor(secrets)

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        # The whole query is removed: besides `auth_id`, it can hold users' text or a misplaced key.
        redacted = {"path": self._redactor.redact_secrets(scope["path"]), "query_string": b""}
        original = {name: scope[name] for name in redacted}
        await self._app({**scope, **redacted, _ORIGINAL_URL_SCOPE_KEY: original}, receive, send)


class RestoreUrlMiddleware:
    def __init__(self, app: ASGIApp) -> None:
        self._app = app

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        scope.update(scope.pop(_ORIGINAL_URL_SCOPE_KEY))
        await self._app(scope, receive, send)
