"""A validated request, with its module, voice and front end resolved."""

from dataclasses import dataclass

from gateway.services.synthesis.stream import SpeechStream
from gateway.streams import SpeakerEmbedding, StreamOptions
from gateway.supervisor.module_handle import ModuleHandle
from gateway.text.frontend import FrontEndOptions, TextFrontEnd


@dataclass(frozen=True, slots=True)
class StreamPlan:
    module: ModuleHandle
    options: StreamOptions  # for the engine
    embedding: SpeakerEmbedding | None
    front_end: FrontEndOptions | None  # None: the engine gets the text as it is
    language: str | None  # the code of the request's language, or else of the voice's
    has_deltas: bool
    stretch_factor: float

    async def open_stream(self, queue_seconds: float) -> SpeechStream:
        front_end = TextFrontEnd(self.front_end) if self.front_end else None
        output = await self.module.open_stream(self.options, queue_seconds=queue_seconds)
        if self.embedding:
            output.send_nowait(self.embedding)
        return SpeechStream(
            output,
            front_end,
            self.module.capabilities,
            has_deltas=self.has_deltas,
            stretch_factor=self.stretch_factor,
        )
