"""Responses whose status code is a readiness probe."""

from typing import Any

from starlette.responses import JSONResponse

from gateway.services.health import is_worker_ready
from gateway.supervisor.module_handle import ModuleHandle

# The OpenAPI `responses` of such a route.
READINESS_RESPONSES: dict[int | str, dict[str, Any]] = {
    503: {"description": "Loading, draining, or no module serves"}
}


def build_readiness_response(body: dict[str, Any], modules: list[ModuleHandle]) -> JSONResponse:
    return JSONResponse(body, 200 if is_worker_ready(modules) else 503)
