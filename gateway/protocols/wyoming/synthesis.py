"""Speech for a complete text, or for text that arrives in chunks."""

from contextlib import aclosing

from wyoming.audio import AudioChunk, AudioStart, AudioStop
from wyoming.tts import SynthesizeStopped

from gateway.audio.encoder import AudioEncoder
from gateway.audio.pcm import encode_s16
from gateway.config.worker import LimitsConfig
from gateway.errors import BadInput
from gateway.protocols.wyoming.schemas import SynthesizeData, SynthesizeStartData, VoiceData
from gateway.protocols.wyoming.transport import EventTransport
from gateway.services.container import Services
from gateway.services.synthesis.request import SynthesisRequest, TextTooLongError
from gateway.services.synthesis.slow_consumer import SlowConsumerGuard
from gateway.services.synthesis.stream import SpeechStream
from gateway.streams import FRAME_SAMPLES, SAMPLE_RATE, Audio, EndOfInput, StreamOptions, Text
from gateway.supervisor.module_handle import ModuleHandle

_AUDIO_FORMAT = SAMPLE_RATE, 2, 1  # rate, width and channels
_MAX_CHUNK_BYTES = 2 * FRAME_SAMPLES  # satellites have small buffers


async def synthesize_text(services: Services, transport: EventTransport, data: SynthesizeData) -> None:
    modules, options = _resolve_voice(services, data)
    job = await services.synthesis.create_job(modules, SynthesisRequest([Text(data.text)], options))
    chunks = job.iter_audio(AudioEncoder("pcm"), services.config.limits.socket_lag_s)
    async with aclosing(chunks):
        first_chunk = await anext(chunks, b"")  # a refusal precedes `audio-start`
        await transport.send(AudioStart(*_AUDIO_FORMAT))
        await _send_audio(transport, first_chunk)
        async for chunk in chunks:
            await _send_audio(transport, chunk)
    await transport.send(AudioStop())


class StreamingSynthesis:
    """From `synthesize-start` to `synthesize-stopped`. Run `send_results` as a task, and `close` it."""

    @classmethod
    async def open(
        cls, services: Services, transport: EventTransport, data: SynthesizeStartData
    ) -> StreamingSynthesis:
        modules, options = _resolve_voice(services, data)
        stream = await services.synthesis.open_stream(modules, SynthesisRequest([], options, has_deltas=True))
        return cls(stream, transport, services.config.limits)

    def __init__(self, stream: SpeechStream, transport: EventTransport, limits: LimitsConfig) -> None:
        self._stream, self._transport, self._limits = stream, transport, limits
        self._character_count = 0

    async def add_text(self, text: str) -> None:
        self._character_count += len(text)
        if self._character_count > (limit := self._limits.speech_characters):
            raise TextTooLongError(f"text: is over the limit of {limit} characters", "text")
        await self._stream.send(Text(text))

    async def end_input(self) -> None:
        await self._stream.send(EndOfInput())

    def close(self) -> None:
        self._stream.__exit__()

    async def send_results(self) -> None:
        transport, output = self._transport, self._stream.output
        guard = SlowConsumerGuard(output, self._limits.socket_lag_s)
        await transport.send(AudioStart(*_AUDIO_FORMAT))
        async for event in output:
            if isinstance(event, Audio):
                with guard.measure_write(len(event.pcm) / SAMPLE_RATE):
                    await _send_audio(transport, encode_s16(event.pcm))
        await transport.send(AudioStop())
        await transport.send(SynthesizeStopped())


def _resolve_voice(services: Services, data: SynthesizeStartData) -> tuple[list[ModuleHandle], StreamOptions]:
    voice, modules = data.voice or VoiceData(), services.models.find_modules("tts", None)
    if voice.speaker:
        raise BadInput("voice.speaker: no voice has speakers; select one by voice.name", "voice.speaker")
    all_modules, name = services.models.list_modules("tts"), voice.name
    if any(services.voices.registries[module].has_voice(name) for module in all_modules):
        modules = all_modules  # `describe` lists them all, even if an alias sets a default module
    elif named_modules := [module for module in all_modules if module.name == name]:
        modules, name = named_modules, None
    return modules, StreamOptions(voice=name, language=voice.language)


async def _send_audio(transport: EventTransport, data: bytes) -> None:
    for start in range(0, len(data), _MAX_CHUNK_BYTES):
        await transport.send(AudioChunk(*_AUDIO_FORMAT, data[start : start + _MAX_CHUNK_BYTES]))
