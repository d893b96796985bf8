"""The routes of moshi-server."""

from fastapi import APIRouter

from gateway.config.worker import WorkerConfig
from gateway.protocols.base import ApiProtocol
from gateway.protocols.common.auth import DEFAULT_AUTH_SCHEME
from gateway.protocols.common.http import DEFAULT_ERROR_FORMAT
from gateway.protocols.kyutai import agent, asr, duplex, info, native_tts, post, rooms, tts
from gateway.services.container import Services

_ROUTER_FACTORIES = {
    "Asr": asr.create_router,
    "BatchedAsr": asr.create_batched_router,
    "PyBatchedAsr": asr.create_batched_router,
    "Tts": native_tts.create_router,
    "Py": tts.create_router,
    "PyPost": post.create_router,
    "Lm": duplex.create_router,
    "Mimi": rooms.create_router,
}


def create_router(services: Services) -> APIRouter:
    router = APIRouter()
    router.include_router(info.create_router(services))
    for module in services.modules:
        create_module_router = _ROUTER_FACTORIES[module.module_type.moshi_type]
        router.include_router(create_module_router(module, services), tags=[module.name])
    for name, agent_service in services.agents.items():
        router.include_router(agent.create_router(agent_service), tags=[name])
    return router


def _is_public(config: WorkerConfig, method: str | None, path: str) -> bool:
    return any(path in module_config.get_public_routes() for module_config in config.modules.values())


PROTOCOL = ApiProtocol(
    create_router=create_router,
    auth_scheme=DEFAULT_AUTH_SCHEME,
    error_format=DEFAULT_ERROR_FORMAT,
    is_public=_is_public,
    status_paths=info.STATUS_PATHS,
)
