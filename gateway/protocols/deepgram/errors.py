"""Deepgram's error responses and WebSocket close codes."""

import uuid
from http import HTTPStatus

from starlette.responses import JSONResponse

from gateway.errors import BadInput, GatewayError, IdleTimeoutError
from gateway.protocols.base import ErrorFormat

_ERROR_CODES = {401: "INVALID_AUTH", 429: "TOO_MANY_REQUESTS"}  # other codes are the status's phrase
_MAX_HEADER_CHARACTERS = 500


def _build_error_response(error: GatewayError) -> JSONResponse:
    """Most WebSocket libraries hide the body of a rejected upgrade, so `dg-error` repeats the message."""
    request_id = str(uuid.uuid4())
    headers = {
        "dg-request-id": request_id,
        "dg-error": error.message.encode("unicode_escape").decode()[:_MAX_HEADER_CHARACTERS].strip(),
    }
    if error.retry_after_seconds:
        headers["Retry-After"] = str(error.retry_after_seconds)
    if error.status == 401:
        headers["WWW-Authenticate"] = "Token"
    code = _ERROR_CODES.get(error.status) or HTTPStatus(error.status).phrase
    body = {"err_code": code, "err_msg": error.message, "request_id": request_id}
    return JSONResponse(body, error.status, headers)


ERROR_FORMAT = ErrorFormat(
    _build_error_response,
    schema_name="DeepgramError",
    schema={
        "type": "object",
        "required": ["err_code", "err_msg", "request_id"],
        "properties": {name: {"type": "string"} for name in ("err_code", "err_msg", "request_id")},
    },
)


def get_close_frame(error: GatewayError) -> tuple[int, str]:
    """Return the code and the reason."""
    if isinstance(error, BadInput):
        return 1008, "DATA-0000"
    if isinstance(error, IdleTimeoutError):
        return 1011, "NET-0001"
    return (1013, error.code) if error.retry_after_seconds else (1011, "NET-0000")
