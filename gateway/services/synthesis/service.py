"""Validates synthesis requests, resolves their voices and opens their streams."""

import asyncio
from collections import Counter
from contextlib import suppress
from dataclasses import replace
from functools import partial
from typing import Any, get_args
from weakref import WeakKeyDictionary

from gateway.config.base import DEFAULT_FIRST_AUDIO_TIMEOUT_SECONDS, ModuleConfig, TtsModuleConfig
from gateway.config.worker import OpenAiConfig, SpeechFormat
from gateway.errors import BadInput, NotFoundError, UnavailableError
from gateway.services.model_registry import ModelRegistry
from gateway.services.synthesis.job import SynthesisJob
from gateway.services.synthesis.plan import StreamPlan
from gateway.services.synthesis.request import SynthesisRequest, TextTooLongError, VoiceLookup
from gateway.services.synthesis.stream import SpeechStream
from gateway.services.synthesis.tracker import RequestTracker
from gateway.services.voices.registry import ResolvedVoice
from gateway.services.voices.service import VoiceService
from gateway.streams import EmbedVoiceFiles, SpeakerEmbedding
from gateway.supervisor.module_handle import ModuleHandle
from gateway.supervisor.option_validation import resolve_options
from gateway.text.frontend import FrontEndOptions
from gateway.text.language import (
    get_language_code,
    get_primary_subtag,
    guess_language,
    is_auto_language,
    match_language,
)
from gateway.text.language_detection import detect_text_language

_DETECTION_CHARACTERS = 2000


class SynthesisService:
    def __init__(self, config: OpenAiConfig, models: ModelRegistry, voices: VoiceService) -> None:
        self.websocket_count = 0  # open connections to /v1/tts/stream, for /health
        self.config, self._models, self._voices = config, models, voices
        self._trackers: WeakKeyDictionary[ModuleHandle, RequestTracker] = WeakKeyDictionary()

    async def create_job(self, modules: list[ModuleHandle], request: SynthesisRequest) -> SynthesisJob:
        """For a complete text, on the first of `modules` that can speak it. Raises `GatewayError`."""
        text, param = request.text, request.text_param
        if len(text) > (limit := modules[0].limits.speech_characters):
            raise TextTooLongError(f"{param}: is over the limit of {limit} characters", param)
        plan = await self._plan_stream(modules, request)
        return SynthesisJob(
            request,
            partial(plan.open_stream, plan.module.limits.queue_s),
            self._get_tracker(plan.module) if request.is_tracked else RequestTracker(),
            voice=plan.options.voice,
            language=plan.language or guess_language(text),
            is_normalized=bool(plan.front_end and plan.front_end.normalize),
            stretch_factor=plan.stretch_factor,
        )

    async def open_stream(self, modules: list[ModuleHandle], request: SynthesisRequest) -> SpeechStream:
        """For text that arrives incrementally. It has no length limit, and does not wait for a slot."""
        return await (await self._plan_stream(modules, request)).open_stream(queue_seconds=0)

    async def _plan_stream(self, modules: list[ModuleHandle], request: SynthesisRequest) -> StreamPlan:
        options, modules = request.options, [module.latest for module in modules]
        if modules[0] not in self._voices.registries:
            raise UnavailableError(f"module {modules[0].name} was removed")
        await modules[0].load_capabilities()
        language = None if is_auto_language(options.language) else options.language
        voice_language = language or await self._detect_voice_language(modules, request)
        module = await self._voices.select_among(modules, options.voice, voice_language)
        await module.wait_until_ready()
        capabilities = module.capabilities
        engine_language = resolve_options(options, capabilities).language
        voice, embedding = await self._resolve_voice(
            module, options.voice, voice_language, request.voice_lookup
        )
        normalize = request.normalize
        if normalize is None:
            normalize = capabilities.phrase_input if request.is_moshi_route else self.config.normalize
            normalize &= not isinstance(module.config, TtsModuleConfig) or module.config.normalize
        # The region of a tag sets the order of dates and the decimal separator.
        is_tag = language and get_primary_subtag(language) == engine_language and len(language) > len("eng")
        front_end = FrontEndOptions(
            language=language if is_tag else engine_language,
            voice_language=voice.language,
            normalize=normalize,
            pronunciations=self._voices.registries[module].pronunciations,
            uses_phonemes=capabilities.phonemes,
            keeps_sound_tags=capabilities.sound_tags or not capabilities.phrase_input,
        )
        # `max_frames` counts the audio before `speed` applies.
        min_speed, max_speed = (1, 1) if options.max_frames else capabilities.speed_range
        engine_speed = min(max(options.speed, min_speed), max_speed)
        return StreamPlan(
            module,
            replace(options, voice=voice.name, speed=engine_speed),
            embedding,
            front_end if normalize or capabilities.phrase_input else None,
            language=engine_language or (voice.language and get_language_code(voice.language)),
            has_deltas=request.has_deltas,
            stretch_factor=options.speed / engine_speed,
        )

    async def _detect_voice_language(
        self, modules: list[ModuleHandle], request: SynthesisRequest
    ) -> str | None:
        """Return the text's language, if the request leaves the voice open and that can change the choice."""
        registries = [self._voices.registries[module] for module in modules]
        if not (request.turns and modules[0].capabilities.phonemes):
            return None
        if not all(registry.is_default_name(request.options.voice) for registry in registries):
            return None
        language_lists = {module.capabilities.languages for module in modules}
        if len(language_lists) == 1 and len(modules[0].capabilities.languages or ()) == 1:
            return None
        expected_language = registries[0].resolve_voice(None).language
        language = await asyncio.to_thread(
            detect_text_language, request.text[:_DETECTION_CHARACTERS], expected_language
        )
        for module in modules if language else []:
            await module.load_capabilities()
            if (languages := module.capabilities.languages) is None or match_language(
                language or "", languages
            ):
                return language
        return None

    def _get_tracker(self, module: ModuleHandle) -> RequestTracker:
        if module not in self._trackers:
            self._trackers[module] = _create_tracker(module.config)
        return self._trackers[module]

    def get_health(self, is_authenticated: bool) -> dict[str, Any]:
        """Return the /health fields of the Maya3 and s2-pro servers. Settings are the first module's."""
        if not (modules := self._models.list_modules("tts")):
            return {}
        trackers, registries = list(map(self._get_tracker, modules)), self._voices.registries
        first_module, first_tracker = modules[0], trackers[0]
        upload_count = sum(registry.uploads.upload_count for registry in registries.values())
        server = {
            "waiting": sum(tracker.pending_count for tracker in trackers),
            "jobs": sum(module.get_status().used_slots for module in modules),
            "ws_sockets": self.websocket_count,
            "max_pending": first_tracker.max_pending,
            "queue_deadline_ms": round(1000 * first_tracker.first_audio_seconds),
            "normalise": self.config.normalize,
            "formats": get_args(SpeechFormat),
            # Adding counters drops those that are zero.
            **sum((tracker.outcomes for tracker in trackers), Counter(voices_registered=upload_count)),
        }
        fields: dict[str, Any] = {"model": first_module.name, "server": server}
        if is_authenticated or self.config.public or self.config.public_lists:
            voices = registries[first_module].list_voices()
            fields["voices"] = [voice.id for voice in voices if voice.source != "upload"]
        return fields

    async def _resolve_voice(
        self, module: ModuleHandle, name: str | None, language: str | None, lookup: VoiceLookup
    ) -> tuple[ResolvedVoice, SpeakerEmbedding | None]:
        """An embedding replaces the voice, which is then the default one."""
        registry = self._voices.registries[module]
        await registry.sync_voice(name)
        embedding = None
        if lookup.speaker_files:
            try:
                embedding = await _embed_voice_files(module, list(lookup.speaker_files))
            except NotFoundError as error:
                raise BadInput(error.message, "voices") from error
        elif lookup.allow_file and name and not registry.has_voice(name):
            # A file with a time offset, or one added after startup. It is used for both speakers.
            with suppress(NotFoundError):  # the registry's error has the close matches
                embedding = await _embed_voice_files(module, [name, name])
        name = None if embedding else name
        return registry.resolve_voice(
            name, language, forward_stock_names=lookup.forward_stock_names
        ), embedding


def _create_tracker(config: ModuleConfig) -> RequestTracker:
    if isinstance(config, TtsModuleConfig):
        return RequestTracker(config.max_pending or config.slot_count, config.first_audio_s)
    return RequestTracker(config.slot_count, DEFAULT_FIRST_AUDIO_TIMEOUT_SECONDS)


async def _embed_voice_files(module: ModuleHandle, files: list[str]) -> SpeakerEmbedding:
    return SpeakerEmbedding(await module.call_engine(EmbedVoiceFiles(files)))
