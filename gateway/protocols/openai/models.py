"""GET /v1/models and /v1/audio/models"""

import time
from typing import Literal

from fastapi import APIRouter
from pydantic import BaseModel, Field

from gateway.services.container import Services
from gateway.supervisor.module_handle import ModuleHandle


class ModelInfo(BaseModel):
    id: str
    object: Literal["model"] = "model"
    created: int = Field(description="When the server started.")
    owned_by: str = "gateway"
    task: str = Field(description="`stt`, `tts`, or for `/v1/realtime`, `agent` or `duplex`.")
    languages: list[str] | None = Field(description="Null if the model does not report them.")
    translation: bool
    cloning: bool


class ModelListResponse(BaseModel):
    object: Literal["list"] = "list"
    data: list[ModelInfo]


class TtsModelListResponse(BaseModel):
    models: list[ModelInfo]


def create_router(services: Services) -> APIRouter:
    models = services.models
    router = APIRouter(prefix="/v1")
    start_timestamp = int(time.time())

    def describe_module(module: ModuleHandle) -> ModelInfo:
        capabilities = module.capabilities
        return ModelInfo(
            id=module.name,
            created=start_timestamp,
            task=module.module_type.task,
            languages=None if capabilities.languages is None else list(capabilities.languages),
            translation=capabilities.translation,
            cloning=capabilities.cloning,
        )

    def list_conversation_models() -> list[ModelInfo]:
        agents = [
            describe_module(agent.stt).model_copy(update={"id": name, "task": "agent", "translation": False})
            for name, agent in services.agents.items()
        ]
        return agents + [describe_module(module) for module in models.list_modules("duplex")]

    @router.get("/models", summary="List the models")
    async def list_models() -> ModelListResponse:
        return ModelListResponse(
            data=[*map(describe_module, models.list_modules()), *list_conversation_models()]
        )

    @router.get("/models/{model:path}", summary="Describe a model")
    async def get_model(model: str) -> ModelInfo:
        """For one of OpenAI's names, returns the module that serves it."""
        for info in list_conversation_models():
            if info.id == models.resolve_alias(model):
                return info
        return describe_module(models.find_modules(models.infer_task(model), model)[0])

    @router.get("/audio/models", summary="List the text-to-speech models")
    async def list_speech_models() -> TtsModelListResponse:
        """In the format that Open WebUI expects."""
        return TtsModelListResponse(models=[describe_module(module) for module in models.list_modules("tts")])

    return router
