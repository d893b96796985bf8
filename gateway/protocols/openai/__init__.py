"""OpenAI's audio API, with the extensions of the Maya3, s2-pro and Kokoro-FastAPI servers."""

from fastapi import APIRouter

from gateway.config.worker import WorkerConfig
from gateway.protocols.base import ApiProtocol
from gateway.protocols.common.auth import DEFAULT_AUTH_SCHEME
from gateway.protocols.common.http import DEFAULT_ERROR_FORMAT
from gateway.protocols.openai import captioned_speech, models, realtime, speech, transcriptions, voices
from gateway.protocols.openai.realtime import client_secrets
from gateway.services.container import Services

_LIST_PATHS = ("/v1/models", "/v1/audio/models", "/v1/voices", "/v1/audio/voices")


def create_router(services: Services) -> APIRouter:
    router = APIRouter(tags=["OpenAI"])
    for resource in (speech, captioned_speech, transcriptions, voices, models, realtime):
        router.include_router(resource.create_router(services))
    return router


def _is_public(config: WorkerConfig, method: str | None, path: str) -> bool:
    if path == client_secrets.PATH:  # a token is signed with the request's key
        return False
    return config.openai.public or (config.openai.public_lists and method == "GET" and path in _LIST_PATHS)


PROTOCOL = ApiProtocol(
    create_router=create_router,
    auth_scheme=DEFAULT_AUTH_SCHEME,
    error_format=DEFAULT_ERROR_FORMAT,
    is_public=_is_public,
    client_secret_paths=(realtime.PATH,),
    fallback_prefix="/v1/",
)
