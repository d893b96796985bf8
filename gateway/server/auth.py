"""API key authentication. A request is denied unless it has a valid key or its route is public."""

import asyncio
from contextlib import suppress

from starlette.requests import HTTPConnection
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from gateway.errors import GatewayError
from gateway.protocols.common.auth import CLIENT_SECRET_SCOPE_KEY, DEFAULT_AUTH_SCHEME
from gateway.server.error_handlers import ERROR_FORMAT_SCOPE_KEY, render_error
from gateway.server.key_ring import ApiKey, KeyRing
from gateway.server.route_table import RouteTable
from gateway.services import client_secrets
from gateway.services.model_registry import permitted_modules
from gateway.supervisor.quotas import current_quota

KEY_NAME_SCOPE_KEY = "gateway.key_name"  # set for a request with a valid API key
_REVOKED_MESSAGE = "the API key was revoked or restricted"


class UnauthorizedError(GatewayError):
    status = 401
    code = "invalid_api_key"


class ForbiddenError(GatewayError):
    status = 403
    code = "module_not_permitted"


class AuthMiddleware:
    """Runs before routing, and therefore before any request body is read.

    A request that matches no entry of `route_table` can reach only `static_app`, never `api`.
    """

    def __init__(self, api: ASGIApp, static_app: ASGIApp, route_table: RouteTable, key_ring: KeyRing) -> None:
        self._api, self._static_app, self._route_table, self._key_ring = (
            api,
            static_app,
            route_table,
            key_ring,
        )

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        method, path = scope.get("method"), scope["path"]
        protocol, has_route, _ = self._route_table.match_request(scope)
        auth_scheme = protocol.auth_scheme if protocol else DEFAULT_AUTH_SCHEME
        if protocol:
            scope[ERROR_FORMAT_SCOPE_KEY] = protocol.error_format
        secret = auth_scheme.extract_api_key(HTTPConnection(scope)) or b""
        key = self._key_ring.find_key(secret) if secret else None
        is_client_secret = not key and secret.startswith(client_secrets.PREFIX)
        if is_client_secret and protocol and method is None and path in protocol.client_secret_paths:
            key = await self._verify_client_secret(secret, scope)
        is_public = self._route_table.is_public(protocol, method, path)
        app, module_name = (
            self._api if has_route else self._static_app,
            self._route_table.module_names.get(path),
        )
        if key:
            scope[KEY_NAME_SCOPE_KEY] = key.quota.name
        elif not is_public:
            message = f"the API key is {'wrong' if secret else 'missing'}; {auth_scheme.usage_hint}"
            if is_client_secret:
                message = "the client secret is wrong or has expired, or this route needs an API key"
            app = render_error(scope, UnauthorizedError(message))
        modules = key.modules if key and not is_public else None
        if modules is not None and module_name and module_name not in modules:
            app = render_error(scope, ForbiddenError(f"this API key may not use the module {module_name!r}"))
        with current_quota.set(key.quota if key else None), permitted_modules.set(modules):
            await (_serve_until_revoked(key, app, scope, receive, send) if key else app(scope, receive, send))

    async def _verify_client_secret(self, token: bytes, scope: Scope) -> ApiKey | None:
        key_names = {secret: key.quota.name for secret, key in self._key_ring.keys.items()}
        if not (result := await asyncio.to_thread(client_secrets.verify_client_secret, token, key_names)):
            return None
        secret, scope[CLIENT_SECRET_SCOPE_KEY] = result
        return self._key_ring.keys.get(secret)


async def _serve_until_revoked(key: ApiKey, app: ASGIApp, scope: Scope, receive: Receive, send: Send) -> None:
    """A response that has begun is aborted, so that it cannot look complete."""
    is_http, has_response = scope["type"] == "http", False

    async def send_http(message: Message) -> None:
        nonlocal has_response
        has_response = True
        await send(message)

    try:
        async with asyncio.timeout(None) as request_scope:
            key.request_scopes.add(request_scope)
            try:
                await app(scope, receive, send_http if is_http else send)
            finally:
                key.request_scopes.discard(request_scope)
    except TimeoutError:
        if not request_scope.expired():
            raise
        if not is_http:
            with suppress(RuntimeError, OSError):  # the route or the client has already closed it
                await send({"type": "websocket.close", "code": 1008, "reason": _REVOKED_MESSAGE})
        elif not has_response:
            await render_error(scope, UnauthorizedError(_REVOKED_MESSAGE))(scope, receive, send)
