"""Assembles the ASGI application."""

import functools
from collections.abc import Sequence
from importlib.metadata import version
from typing import Any

from fastapi import FastAPI
from fastapi.docs import SwaggerUI
from starlette.middleware.cors import CORSMiddleware
from starlette.types import ASGIApp

from gateway.protocols import discover_protocols
from gateway.protocols.base import ApiProtocol
from gateway.protocols.common.auth import DEFAULT_AUTH_SCHEME
from gateway.protocols.common.http import DEFAULT_ERROR_FORMAT
from gateway.server import monitoring
from gateway.server.access_log import AccessLogMiddleware
from gateway.server.auth import AuthMiddleware
from gateway.server.error_handlers import add_error_handlers
from gateway.server.key_ring import KeyRing
from gateway.server.openapi import patch_openapi_schema
from gateway.server.request_metrics import RequestMetricsMiddleware
from gateway.server.route_table import RouteTable
from gateway.server.static import StaticApp
from gateway.server.tracing import RedactUrlMiddleware, RestoreUrlMiddleware
from gateway.services.container import Services


def create_app(
    services: Services, key_ring: KeyRing, protocols: Sequence[ApiProtocol] | None = None
) -> ASGIApp:
    """For the current config of `services`. `protocols` defaults to the packages in `gateway.protocols`."""
    config, metrics = services.config, services.metrics
    metrics.spool_bytes.set_function(lambda: services.uploads.used_bytes)
    api, route_table = create_api(services, discover_protocols() if protocols is None else protocols)
    key_ring.apply_config(config)
    api.add_middleware(RestoreUrlMiddleware)
    app: ASGIApp = RedactUrlMiddleware(api, secrets=config.get_api_keys())
    app = AuthMiddleware(app, StaticApp(config.static_dir), route_table, key_ring)
    if config.cors_origins:
        # Outside authentication: a preflight request has no key, and a page must be able to read a 401.
        app = CORSMiddleware(
            app, config.cors_origins, allow_methods=["*"], allow_headers=["*"], expose_headers=["*"]
        )
    return AccessLogMiddleware(RequestMetricsMiddleware(app, route_table, metrics), route_table.status_paths)


def create_api(services: Services, protocols: Sequence[ApiProtocol]) -> tuple[FastAPI, RouteTable]:
    """Return an application with every route but no authentication, and the owner of each route."""
    docs = SwaggerUI()
    docs.routes.pop()  # the redirect page for OAuth2, which no route uses
    api = FastAPI(title="Gateway", version=version("gateway"), docs=docs, redirect_slashes=False)
    api.state.spool = services.uploads  # for the upload dependency of `protocols.common.forms`
    add_error_handlers(api)
    server_protocol = ApiProtocol(
        create_router=monitoring.create_router,
        auth_scheme=DEFAULT_AUTH_SCHEME,
        error_format=DEFAULT_ERROR_FORMAT,
        is_public=lambda config, method, path: True,
        status_paths=monitoring.STATUS_PATHS,
    )
    route_table = RouteTable(services.config)
    route_table.add_routes(server_protocol, api.routes)  # /docs and /openapi.json
    for protocol in (server_protocol, *protocols):
        router = protocol.create_router(services)
        api.include_router(router)
        route_table.add_routes(protocol, router.routes)

    @functools.cache  # built on first use, to keep startup fast
    def get_openapi_schema() -> dict[str, Any]:
        schema = FastAPI.openapi(api)
        patch_openapi_schema(schema, route_table)
        return schema

    api.openapi = get_openapi_schema  # type: ignore[method-assign]
    return api, route_table
