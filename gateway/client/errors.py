"""The client's exceptions, one for each way in which a caller can recover."""

import json

from gateway.errors import NO_FREE_CHANNELS


class ClientError(Exception):
    """`code` is the server's error code, or None if the server sent none."""

    def __init__(self, *args: object, code: str | None = None) -> None:
        super().__init__(*args)
        self.code = code


class Unreachable(ClientError):
    """No gateway responds at the URL."""


class WrongKey(ClientError):
    """The API key is missing or invalid."""


class Busy(ClientError):
    """The server is at capacity, loading or draining. Retry later, or on another server."""


class Rejected(ClientError):
    """The request is invalid or unsupported, and a retry would fail again."""


class Lost(ClientError):
    """The connection or the server failed before the response was complete."""


# For an open WebSocket, which has no HTTP status. Any other code is `Rejected`.
_STREAM_ERROR_TYPES: dict[str | None, type[ClientError]] = {
    "overloaded": Busy,
    "too_many_streams": Busy,
    "unavailable": Lost,
    "internal": Lost,
    "backend_error": Lost,
    "backend_timeout": Lost,
}
_CLOSE_CODE_ERROR_TYPES: dict[int | None, type[ClientError]] = {1011: Lost, 1013: Busy}


def build_http_error(status: int, body: bytes | bytearray) -> ClientError:
    try:
        error = json.loads(body)["error"]
        message, code = str(error["message"]), error.get("code")
    except ValueError, LookupError, TypeError:  # errors of moshi-server and of proxies are not JSON
        message, code = f"the server responded with HTTP {status}", None
    if status == 401:
        return WrongKey(message, code=code)
    if status in (429, 503):
        return Busy(message, code=code)
    return (Lost if status >= 500 else Rejected)(message, code=code)


def build_stream_error(message: str, code: str | None, close_code: int | None = None) -> ClientError:
    """Classify a WebSocket's error message or Close frame. A specific `close_code` overrides `code`."""
    if message == NO_FREE_CHANNELS:
        code = "overloaded"
    error_type = _CLOSE_CODE_ERROR_TYPES.get(close_code) or _STREAM_ERROR_TYPES.get(code, Rejected)
    return error_type(message, code=code)
