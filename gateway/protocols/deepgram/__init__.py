"""Deepgram's speech-to-text API: /v1/listen, live and prerecorded."""

from fastapi import APIRouter

from gateway.protocols.base import ApiProtocol
from gateway.protocols.deepgram import live, prerecorded
from gateway.protocols.deepgram.auth import AUTH_SCHEME
from gateway.protocols.deepgram.errors import ERROR_FORMAT
from gateway.services.container import Services


def create_router(services: Services) -> APIRouter:
    router = APIRouter(tags=["Deepgram"])
    for resource in (prerecorded, live):
        router.include_router(resource.create_router(services))
    return router


PROTOCOL = ApiProtocol(create_router=create_router, auth_scheme=AUTH_SCHEME, error_format=ERROR_FORMAT)
