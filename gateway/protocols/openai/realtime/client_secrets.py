"""POST /v1/realtime/client_secrets"""

import asyncio
import time
from typing import Any, Literal

from fastapi import APIRouter, Request
from pydantic import BaseModel, Field
from starlette.responses import JSONResponse

from gateway.errors import BadInput
from gateway.protocols.common.auth import DEFAULT_AUTH_SCHEME
from gateway.protocols.common.http import build_openapi_body, read_json
from gateway.protocols.common.schemas import StrictModel
from gateway.protocols.openai.realtime.session_state import create_session_state
from gateway.services.client_secrets import create_client_secret
from gateway.services.container import Services
from gateway.supervisor.quotas import current_quota
from gateway.utils.ids import generate_id

PATH = "/v1/realtime/client_secrets"
_MAX_BODY_BYTES = 1 << 20


class _Expiry(StrictModel):
    anchor: Literal["created_at"] = "created_at"
    seconds: int = Field(600, ge=10, le=7200)


class ClientSecretRequest(StrictModel):
    expires_after: _Expiry | None = None
    session: dict[str, Any] | None = Field(None, description="The initial settings, as in `session.update`.")


class ClientSecretResponse(BaseModel):
    value: str
    expires_at: int
    session: dict[str, Any]


def create_router(services: Services) -> APIRouter:
    router = APIRouter()

    @router.post(
        PATH,
        summary="Create a token for a browser",
        openapi_extra=build_openapi_body(ClientSecretRequest),
        response_model=ClientSecretResponse,
    )
    async def create_secret(request: Request) -> JSONResponse:
        """The token opens only `/v1/realtime`, on any replica, and counts against the key that created it."""
        body = await read_json(request, ClientSecretRequest, _MAX_BODY_BYTES)
        fields = body.session or {}
        if not isinstance(fields.get("model"), str | None):
            raise BadInput("session.model: must be a string", "session.model")
        state = await create_session_state(services, fields)
        api_key, quota = DEFAULT_AUTH_SCHEME.extract_api_key(request), current_quota.get()
        assert api_key and quota, "this route is never public"
        expires_at = int(time.time()) + (body.expires_after or _Expiry()).seconds
        value = await asyncio.to_thread(create_client_secret, api_key, quota.name, expires_at, fields)
        content = {"value": value, "expires_at": expires_at, "session": state.to_dict(generate_id("sess"))}
        return JSONResponse(content, headers={"Cache-Control": "no-store"})

    return router
