"""Transcribes an uploaded file as a finite stream."""

import asyncio
from collections.abc import AsyncGenerator, Generator
from contextlib import aclosing
from dataclasses import replace
from typing import IO

from gateway.audio.files import check_duration, decode_file
from gateway.audio.media.timeline import Timeline
from gateway.errors import GatewayError
from gateway.services.file_reading import iter_chunks_in_thread, run_in_thread
from gateway.streams import Audio, EndOfInput, Pcm, StreamOptions, Transcript
from gateway.supervisor.client_stream import ClientStream
from gateway.supervisor.module_handle import ModuleHandle
from gateway.text.transcript import TextDelta, TranscriptBuilder


class FileTranscription:
    """Iterate one of its generators once, within `aclosing`. An invalid file raises `GatewayError` there."""

    def __init__(self, module: ModuleHandle, file: IO[bytes], options: StreamOptions) -> None:
        self.timeline = Timeline()
        self.result = TranscriptBuilder(module.capabilities)  # filled by `iter_text_deltas`
        self._module, self._file = module, file
        self._options = replace(options, live=False, sample_rate=module.capabilities.sample_rate)

    @property
    def duration(self) -> float:
        """Of the audio decoded so far."""
        return round(self.timeline.duration, 3)

    async def iter_transcripts(self) -> AsyncGenerator[Transcript]:
        """Yield the engine's transcripts, timed by the container's clock."""
        module, max_seconds = self._module, self._module.limits.upload_seconds
        await run_in_thread(lambda: check_duration(self._file, max_seconds))
        with await module.open_stream(self._options, queue_seconds=module.limits.queue_s) as stream:
            chunks = decode_file(self._file, self._options.sample_rate, max_seconds, self.timeline)
            feeder = asyncio.create_task(_feed_stream(stream, chunks))
            try:
                async for event in stream:
                    if isinstance(event, Transcript):
                        yield self.timeline.convert_transcript(event, module.capabilities.word_delay_seconds)
            finally:
                stream.close()
                await asyncio.shield(feeder)  # its thread must also finish before the file is closed

    async def iter_text_deltas(self) -> AsyncGenerator[TextDelta]:
        async with aclosing(self.iter_transcripts()) as transcripts:
            async for transcript in transcripts:
                for delta in self.result.add_transcript(transcript):
                    yield delta
        self.result.finish(self.duration)


async def _feed_stream(stream: ClientStream, chunks: Generator[Pcm]) -> None:
    try:
        async with aclosing(iter_chunks_in_thread(chunks)) as decoded_chunks:
            async for pcm in decoded_chunks:
                await stream.send(Audio(pcm))
                if stream.is_ended:
                    break
        await stream.send(EndOfInput())
    except GatewayError as error:
        stream.close(error)
    except Exception:
        stream.close(GatewayError("the file could not be decoded; the server's log has the cause"))
        raise
