"""One transcription: from `audio-start` to `transcript-stop`."""

import time
from dataclasses import replace
from typing import Any

from wyoming.asr import Transcript as TranscriptEvent
from wyoming.asr import TranscriptChunk, TranscriptStart, TranscriptStop

from gateway.audio.raw import RawConverter
from gateway.errors import PayloadTooLargeError, UnavailableError
from gateway.protocols.common.json_websocket import validate_message
from gateway.protocols.wyoming.schemas import AudioFormatData, TranscribeData
from gateway.protocols.wyoming.transport import EventTransport
from gateway.services.container import Services
from gateway.streams import Audio, EndOfInput, Pcm, StreamOptions, Transcript
from gateway.supervisor.client_stream import ClientStream
from gateway.supervisor.module_handle import ModuleHandle
from gateway.text.language import get_language_code
from gateway.text.partial_words import get_partial_words
from gateway.text.transcript import TranscriptBuilder, add_leading_space

# Each chunk repeats the whole text, so a long transcript is sent less often.
_MAX_CHUNK_CHARACTERS_PER_SECOND = 20_000


class Transcription:
    """Run `send_results` as a task, and `close` it in any case."""

    @classmethod
    async def open(
        cls, services: Services, transport: EventTransport, request: TranscribeData
    ) -> Transcription:
        options = StreamOptions(
            language=request.language,
            # Names have priority, and a model that truncates its prompt keeps the end.
            keywords=(*(request.transcript_terms or ()), *(request.transcript_names or ())),
            partials=services.config.wyoming.partials,
            silence_prefix=True,
        )
        module = await services.models.get_stt_module(request.name, options)
        options = replace(options, sample_rate=module.capabilities.sample_rate)
        stream = await module.open_stream(options, queue_seconds=module.limits.queue_s)
        return cls(module, stream, transport, request.language)

    def __init__(
        self, module: ModuleHandle, stream: ClientStream, transport: EventTransport, language: str | None
    ) -> None:
        self._module, self._stream, self._transport, self._language = module, stream, transport, language
        self._converter: RawConverter | None = None
        self._format: tuple[Any, ...] | None = None
        self._is_input_complete = False

    async def add_audio(self, data: dict[str, Any], payload: bytes) -> None:
        """`data` has the format, which may differ from chunk to chunk."""
        audio_format = data.get("rate"), data.get("width"), data.get("channels")
        if self._converter is None or audio_format != self._format:
            raw_format = validate_message(AudioFormatData, data).to_raw_format()
            await self._flush_converter()
            self._format = audio_format
            self._converter = RawConverter(raw_format, self._module.capabilities.sample_rate)
        for samples in self._converter.convert_bytes(payload):
            await self._send_samples(samples)

    async def end_input(self) -> None:
        await self._flush_converter()
        self._is_input_complete = True
        await self._stream.send(EndOfInput())

    def close(self) -> None:
        self._stream.close()

    async def send_results(self) -> None:
        transport, result = self._transport, TranscriptBuilder(self._module.capabilities)
        await transport.send(TranscriptStart(language=self._language))
        last_text, next_chunk_time = "", 0.0
        async for event in self._stream:
            if isinstance(event, Transcript):
                result.add_transcript(event)
                if (
                    time.monotonic() >= next_chunk_time
                    and (text := self._get_text(result, event)) != last_text
                ):
                    transport.send_droppable(TranscriptChunk(last_text := text))
                    next_chunk_time = time.monotonic() + len(text) / _MAX_CHUNK_CHARACTERS_PER_SECOND
        if not self._is_input_complete:  # a draining worker has ended the input
            raise UnavailableError("the server is shutting down")
        if result.text != last_text:
            await transport.send(TranscriptChunk(result.text))
        language = self._language or (result.language and get_language_code(result.language))
        await transport.send(TranscriptEvent(result.text, language=language))
        await transport.send(TranscriptStop())

    def _get_text(self, result: TranscriptBuilder, transcript: Transcript) -> str:
        text = result.text
        for word in get_partial_words(transcript, self._module.capabilities):
            text += add_leading_space(text, word.text)
        return text

    async def _flush_converter(self) -> None:
        if self._converter:
            await self._send_samples(self._converter.flush())

    async def _send_samples(self, samples: Pcm) -> None:
        if len(samples):
            await self._stream.send(Audio(samples[:, 0]))
        if self._stream.audio_seconds > (limit := self._module.limits.upload_seconds):
            raise PayloadTooLargeError(f"the audio is longer than the limit of {limit:g} s")
