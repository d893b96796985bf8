"""The auth scheme that accepts the key forms of both OpenAI's and moshi-server's clients."""

from starlette.requests import HTTPConnection

from gateway.protocols.base import AuthScheme

CLIENT_SECRET_SCOPE_KEY = "gateway.client_secret"  # the session settings of a request that used one
_KEY_SUBPROTOCOL_PREFIX = "openai-insecure-api-key."  # browsers cannot set the headers of a WebSocket


def _extract_api_key(connection: HTTPConnection) -> bytes | None:
    headers, query = connection.headers, connection.query_params
    if (key := headers.get("kyutai-api-key")) is not None:
        return key.encode("latin-1")
    scheme, _, key = headers.get("authorization", "").partition(" ")
    if scheme.lower() == "bearer":
        return key.strip().encode("latin-1")
    for subprotocol in connection.scope.get("subprotocols", ()):
        if subprotocol.startswith(_KEY_SUBPROTOCOL_PREFIX):
            return str(subprotocol).removeprefix(_KEY_SUBPROTOCOL_PREFIX).encode()
    key = query.get("auth_id") or query.get("worker_auth_id")
    return key.encode() if key else None


DEFAULT_AUTH_SCHEME = AuthScheme(
    _extract_api_key,
    usage_hint=(
        "send one as `Authorization: Bearer KEY`, in the `kyutai-api-key` header, or as `?auth_id=KEY`"
    ),
    security_schemes={
        "bearer": {"type": "http", "scheme": "bearer"},
        "header": {"type": "apiKey", "in": "header", "name": "kyutai-api-key"},
        "query": {"type": "apiKey", "in": "query", "name": "auth_id"},
    },
)
