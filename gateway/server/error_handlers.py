"""Converts exceptions to responses, in the error format of the protocol that owns the request."""

from typing import cast

from fastapi import FastAPI
from fastapi.exceptions import RequestValidationError, WebSocketRequestValidationError
from starlette.exceptions import HTTPException
from starlette.requests import ClientDisconnect, HTTPConnection
from starlette.responses import Response
from starlette.types import Scope

from gateway.errors import BadInput, GatewayError
from gateway.protocols.base import ErrorFormat
from gateway.protocols.common.http import DEFAULT_ERROR_FORMAT

ERROR_FORMAT_SCOPE_KEY = "gateway.error_format"  # absent if no protocol owns the path


def render_error(scope: Scope, error: GatewayError) -> Response:
    error_format: ErrorFormat = scope.get(ERROR_FORMAT_SCOPE_KEY, DEFAULT_ERROR_FORMAT)
    return error_format.build_response(error)


def add_error_handlers(api: FastAPI) -> None:
    for error_type in (GatewayError, HTTPException, RequestValidationError, WebSocketRequestValidationError):
        api.add_exception_handler(error_type, _handle_error)
    api.add_exception_handler(ClientDisconnect, _handle_disconnect)


async def _handle_error(connection: HTTPConnection, error: Exception) -> Response:
    """On a WebSocket that has not been accepted, the response rejects the upgrade."""
    match error:
        case HTTPException():
            request_error = BadInput(error.detail)
            request_error.status = error.status_code
            response = render_error(connection.scope, request_error)
            response.headers.update(error.headers or {})
            return response
        case RequestValidationError() | WebSocketRequestValidationError():
            details = error.errors()[0]
            param = str(details["loc"][-1])
            return render_error(connection.scope, BadInput(f"{param}: {details['msg']}", param))
    return render_error(connection.scope, cast(GatewayError, error))


async def _handle_disconnect(connection: HTTPConnection, error: Exception) -> Response:
    return Response(status_code=499)  # only for the access log, since the client has disconnected
