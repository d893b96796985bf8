"""Several text-to-speech contexts on one WebSocket."""

from gateway.protocols.base import ApiProtocol
from gateway.protocols.common.auth import DEFAULT_AUTH_SCHEME
from gateway.protocols.common.http import DEFAULT_ERROR_FORMAT
from gateway.protocols.multiplexed import tts_stream

PROTOCOL = ApiProtocol(
    create_router=tts_stream.create_router,
    auth_scheme=DEFAULT_AUTH_SCHEME,
    error_format=DEFAULT_ERROR_FORMAT,
    is_public=lambda config, method, path: config.openai.public,
)
