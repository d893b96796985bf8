"""The settings of a realtime session, with the module that serves it."""

from dataclasses import dataclass, replace
from typing import Any

from gateway.errors import BadInput
from gateway.protocols.common.json_websocket import validate_message
from gateway.protocols.common.unsupported import reject_unsupported
from gateway.protocols.openai.realtime.beta_fields import convert_beta_fields
from gateway.protocols.openai.realtime.llm_settings import AgentSettings
from gateway.protocols.openai.realtime.settings import SessionSettings, TurnDetection, merge_settings
from gateway.services.container import Services
from gateway.services.conversation.agent import Agent
from gateway.services.model_registry import is_stock_model
from gateway.services.turns.options import TurnInputOptions
from gateway.supervisor.module_handle import ModuleHandle

# Clients of these models omit turn_detection, and commit each turn themselves.
_MANUAL_COMMIT_MODELS = ("gpt-realtime-whisper", "gpt-live-transcribe")


@dataclass(frozen=True)
class SessionState:
    services: Services
    agent: Agent | None
    duplex_module: ModuleHandle | None
    settings: SessionSettings
    explicit_fields: dict[str, Any]  # those that the client has set

    @property
    def input_options(self) -> TurnInputOptions:
        """For an agent, `model` is None unless the client names another recognizer."""
        settings = self.settings.audio.input
        model, detection = settings.transcription.model, settings.turn_detection
        if self.agent and model and is_stock_model(self.services.models.resolve_alias(model)):
            model = None
        stream_options = settings.transcription.to_stream_options()
        return TurnInputOptions(
            settings.format.sample_rate, detection.options if detection else None, model, stream_options
        )

    async def merge_update(self, update: Any) -> SessionState:
        """Omitted fields keep their values. Raise `GatewayError` for a setting that cannot be honored."""
        if not isinstance(update, dict):
            raise BadInput("session: must be an object", "session")
        fields = merge_settings(self.explicit_fields, convert_beta_fields(update))
        state = self.replace_fields(fields)
        requested = fields.get("audio", {}).get("input", {}).get("transcription", {})
        reject_unsupported((f"audio.input.transcription.{name}", value) for name, value in requested.items())
        if self.agent or self.duplex_module:
            self._validate_same_model(state.settings)
        if not self.duplex_module:
            await self._validate_speech_settings(state)
        return state

    def replace_fields(self, fields: dict[str, Any]) -> SessionState:
        settings = validate_message(AgentSettings if self.agent else SessionSettings, fields)
        explicit_fields, audio = settings.model_dump(exclude_unset=True), settings.audio
        if "turn_detection" not in audio.input.model_fields_set:
            if self.agent:
                audio.input.turn_detection = TurnDetection(type="semantic_vad")
            elif (audio.input.transcription.model or "").startswith(_MANUAL_COMMIT_MODELS):
                audio.input.turn_detection = None
        if self.agent and isinstance(settings, AgentSettings):
            audio.output.voice = audio.output.voice or self.agent.config.voice
            if settings.instructions is None:
                settings.instructions = self.agent.config.instructions
        return replace(self, settings=settings, explicit_fields=explicit_fields)

    def to_dict(self, session_id: str) -> dict[str, Any]:
        fields = self.settings.model_dump(exclude_none=True)
        fields["audio"]["input"].setdefault("turn_detection", None)
        if self.settings.type == "realtime":
            return {"id": session_id, "object": "realtime.session", "output_modalities": ["audio"]} | fields
        del fields["audio"]["output"]
        return fields | {"id": session_id, "object": "realtime.transcription_session"}

    def _validate_same_model(self, settings: SessionSettings) -> None:
        resolve_alias, model = self.services.models.resolve_alias, settings.model
        if (
            model
            and not is_stock_model(model)
            and resolve_alias(model) != resolve_alias(self.settings.model or "")
        ):
            raise BadInput("model: cannot change during a conversation; open another connection", "model")

    async def _validate_speech_settings(self, state: SessionState) -> None:
        services, settings, options = self.services, state.settings, state.input_options
        if settings.audio.input.transcription != self.settings.audio.input.transcription:
            default_module = self.agent.stt if self.agent else None
            await services.models.select_recognizer(options.model, options.stream, default_module)
        voice = settings.audio.output.voice
        if self.agent:
            await self.agent.select_tts_module(voice)
        elif (settings.model, voice) != (self.settings.model, self.settings.audio.output.voice):
            module = await services.voices.select_module(settings.model, voice)
            await services.voices.validate_voice(module, voice)


async def create_session_state(
    services: Services, fields: dict[str, Any], intent: str | None = None, model: str | None = None
) -> SessionState:
    """`fields` come from a client secret. Without `intent`, `model` determines the type of the session."""
    models, fields = services.models, dict(fields)
    model, requested_type = model or fields.get("model"), fields.pop("type", None)
    fields.pop("model", None)
    is_transcription = "transcription" in (intent, requested_type)
    name = "" if is_transcription else models.resolve_alias(model or "")
    agent, duplex_module = services.agents.get(name), models.get_duplex_module(name)
    initial_fields: dict[str, Any] = {"type": "realtime", "model": model}
    if not (agent or duplex_module):
        is_tts = models.infer_task(model) != "stt" if model else bool(models.list_modules("tts"))
        if is_tts and not is_transcription:
            models.get_tts_module(model).require_ready()
        else:
            models.find_modules("stt", model)[0].require_ready()
            initial_fields = {
                "type": "transcription",
                "audio": {"input": {"transcription": {"model": model}}},
            }
    state = SessionState(services, agent, duplex_module, SessionSettings(type="realtime"), {})
    state = state.replace_fields(initial_fields)
    return await state.merge_update(fields) if fields else state
