"""The public health and metrics routes. They show no API key, local path or user content.

Key names, usage by key and voice names are shown only to a request with a valid API key.
"""

from dataclasses import asdict, replace
from typing import Any

from fastapi import APIRouter
from prometheus_client import CONTENT_TYPE_PLAIN_0_0_4
from starlette.responses import JSONResponse, PlainTextResponse, Response

from gateway.protocols.common.readiness import READINESS_RESPONSES, build_readiness_response
from gateway.services.container import Services
from gateway.services.conversation.agent import Agent
from gateway.services.health import get_worker_state, is_worker_ready
from gateway.supervisor.module_handle import ModuleHandle
from gateway.supervisor.quotas import current_quota

STATUS_PATHS = ("/health", "/health/live", "/metrics")


def create_router(services: Services) -> APIRouter:
    modules = services.modules
    router = APIRouter(tags=["Server"])

    @router.get("/health", responses=READINESS_RESPONSES)
    async def get_health() -> JSONResponse:
        """Whether this worker should get traffic, and the state of each module. `voices` needs a key."""
        state = get_worker_state(modules)
        body = {
            "status": state,
            "ready": is_worker_ready(modules),
            "loading": state == "loading",
            "failed": state == "down",
            "modules": {module.name: _get_module_health(module) for module in modules}
            | {name: _get_agent_health(agent) for name, agent in services.agents.items()},
            **services.synthesis.get_health(_is_authenticated()),
        }
        if reload := services.reload_status:  # its error may name local paths and keys
            hidden_error = reload.error and "see the log, or send an API key"
            body["reload"] = asdict(reload if _is_authenticated() else replace(reload, error=hidden_error))
        return build_readiness_response(body, modules)

    @router.get("/health/live")
    async def get_liveness() -> dict[str, str]:
        """200 for as long as the process responds."""
        return {"status": "ok"}

    @router.get("/metrics", response_class=PlainTextResponse)
    async def get_metrics() -> Response:
        """The `gateway_key_*` series need a key."""
        text = services.metrics.render_text(include_keys=_is_authenticated())
        return Response(text, media_type=CONTENT_TYPE_PLAIN_0_0_4)

    return router


def _is_authenticated() -> bool:
    return current_quota.get() is not None


def _get_module_health(module: ModuleHandle) -> dict[str, Any]:
    status, runtime = module.get_status(), module.capabilities.runtime
    return {
        "type": module.module_type.name,
        "task": module.module_type.task,
        "state": status.state,
        "routes": list(module.config.get_routes()),
        "used_slots": status.used_slots,
        "total_slots": status.total_slots,
        "waiting": status.waiter_count,
        "weights": [asdict(source) for source in module.capabilities.weights],
        "device": runtime and runtime.device,
        "precision": runtime and runtime.precision,
        **module.capabilities.details,
        **({"word_delay_s": delay} if (delay := module.capabilities.word_delay_seconds) else {}),
    }


def _get_agent_health(agent: Agent) -> dict[str, Any]:
    return {
        "type": agent.config.type,
        "task": "agent",
        "state": agent.state,
        "routes": list(agent.config.get_routes()),
        "used_slots": agent.conversation_count,
        "total_slots": agent.config.slot_count,
        "waiting": 0,
        "stt": agent.stt.name,
        "tts": agent.tts.name,
    }
