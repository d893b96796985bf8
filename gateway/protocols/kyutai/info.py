"""moshi-server's info routes. They are public, so they show file names without their directories."""

import platform
import sysconfig
from importlib.metadata import version
from pathlib import PurePath

from fastapi import APIRouter
from starlette.responses import JSONResponse

from gateway.config.modules.kyutai import KyutaiModuleConfig
from gateway.config.modules.scripts import ScriptModuleConfig
from gateway.protocols.common.readiness import READINESS_RESPONSES, build_readiness_response
from gateway.services.container import Services
from gateway.supervisor.module_handle import ModuleHandle

STATUS_PATHS = ("/api/build_info", "/api/modules_info")
_EMPTY_BUILD_FIELDS = ("build_timestamp", "build_date", "git_branch", "git_timestamp", "git_date", "git_hash")
_LISTED_TYPES = {"BatchedAsr": "batched_asr", "PyBatchedAsr": "py_batched_asr", "Py": "py"}
_BUILT_IN_SCRIPTS = {"py": "tts.py", "py_batched_asr": "batched_asr.py"}


def create_router(services: Services) -> APIRouter:
    router = APIRouter(tags=["Server"])
    host_triple = sysconfig.get_config_var("HOST_GNU_TYPE") or sysconfig.get_platform()
    build_info = dict.fromkeys(_EMPTY_BUILD_FIELDS, "") | {
        "git_describe": f"gateway {version('gateway')}",
        "rustc_host_triple": host_triple,
        "rustc_version": f"Python {platform.python_version()}",
        "cargo_target_triple": host_triple,
    }

    @router.get("/api/build_info", responses=READINESS_RESPONSES)
    async def get_build_info() -> JSONResponse:
        """moshi-server's fields. Unmute uses the status code as its health check."""
        return build_readiness_response(build_info, services.modules)

    @router.get("/api/modules_info")
    async def get_modules_info() -> list[dict[str, str]]:
        """The batched modules and their slots."""
        return [
            _describe_module(module, listed_type)
            for module in services.modules
            if (listed_type := _LISTED_TYPES.get(module.module_type.moshi_type))
        ]

    return router


def _describe_module(module: ModuleHandle, listed_type: str) -> dict[str, str]:
    config, status = module.config, module.get_status()
    if isinstance(config, KyutaiModuleConfig):
        files = {"lm": config.lm_model_file, "audio_tokenizer": config.audio_tokenizer_file}
    elif isinstance(config, ScriptModuleConfig):
        files = {"script": config.script or _BUILT_IN_SCRIPTS[listed_type]}
    elif listed_type == "py":
        files = {"script": module.module_type.name}
    else:
        files = {"lm": module.module_type.name, "audio_tokenizer": ""}
    return {
        "type": listed_type,
        "path": next(iter(config.get_routes())),
        "used_slots": str(status.used_slots),
        "total_slots": str(status.total_slots),
        **{key: PurePath(path).name for key, path in files.items()},
    }
