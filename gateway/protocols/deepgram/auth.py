"""The key forms of Deepgram's clients, in addition to those of the other routes."""

from starlette.requests import HTTPConnection

from gateway.protocols.base import AuthScheme
from gateway.protocols.common.auth import DEFAULT_AUTH_SCHEME


def find_key_subprotocol(connection: HTTPConnection) -> tuple[str, str] | tuple[None, None]:
    """Return the scheme and the key that a browser, which cannot set a header, offers as subprotocols."""
    match connection.scope.get("subprotocols"):
        case [scheme, key, *_] if scheme.lower() in ("token", "bearer"):
            return scheme, key
    return None, None


def _extract_api_key(connection: HTTPConnection) -> bytes | None:
    scheme, _, header_key = connection.headers.get("authorization", "").partition(" ")
    key = header_key.strip() if scheme.lower() == "token" else find_key_subprotocol(connection)[1]
    return key.encode("latin-1", "replace") if key else DEFAULT_AUTH_SCHEME.extract_api_key(connection)


AUTH_SCHEME = AuthScheme(
    _extract_api_key,
    usage_hint="send one as `Authorization: Token KEY`, or as the subprotocols `token` and KEY",
    security_schemes={
        "deepgram": {"type": "apiKey", "in": "header", "name": "Authorization", "description": "`Token KEY`"},
        **DEFAULT_AUTH_SCHEME.security_schemes,
    },
)
