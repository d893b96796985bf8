"""The four output formats of the text-to-speech WebSockets."""

import asyncio
from typing import Any

from starlette.websockets import WebSocket

from gateway.audio.codec_pool import run_codec
from gateway.audio.ogg import OggOpusWriter
from gateway.audio.pcm import Framer, make_silence
from gateway.audio.time_stretch import TimeStretcher
from gateway.errors import BadInput
from gateway.services.synthesis.stream import SpeechStream, scale_timestamp
from gateway.streams import FRAME_SAMPLES, Audio, Pcm, WordTimestamp
from gateway.wire import messages as wire

_FORMATS = ("OggOpus", "Pcm", "PcmMessagePack", "OggOpusMessagePack")


def serialize_word(word: WordTimestamp) -> dict[str, Any]:
    return {"text": word.text, "start_s": float(word.start), "stop_s": float(word.end)}


class SpeechWriter:
    def __init__(self, websocket: WebSocket, format_name: str) -> None:
        if format_name not in _FORMATS:
            raise BadInput(f"format must be one of {', '.join(_FORMATS)}", "format")
        self.is_msgpack = format_name.endswith("MessagePack")
        self._websocket = websocket
        self._opus_writer = OggOpusWriter() if format_name.startswith("OggOpus") else None

    async def send_events(self, stream: SpeechStream) -> None:
        """Send the events of `stream` until it ends, with one audio frame per message."""
        framer, factor = Framer(), stream.stretch_factor
        stretcher = TimeStretcher(factor) if factor != 1 else None
        if self._opus_writer:
            await self._send_pages(self._opus_writer.headers)
            if stream.capabilities.needs_leading_silence:  # Opus players skip the first frame
                await self._send_frames(framer.add_samples(make_silence(FRAME_SAMPLES)))
        async for event in stream.output:
            match event:
                case Audio(pcm):
                    pcm = await asyncio.to_thread(stretcher.stretch_chunk, pcm, False) if stretcher else pcm
                    await self._send_frames(framer.add_samples(pcm))
                case WordTimestamp() if self.is_msgpack:
                    fields = serialize_word(scale_timestamp(event, factor))
                    await self._websocket.send_bytes(wire.pack_message("Text", **fields))
        if stretcher:
            await self._send_frames(framer.add_samples(stretcher.stretch_chunk(make_silence(0), True)))
        await self._send_frames(framer.flush())

    async def _send_frames(self, frames: Pcm) -> None:
        for frame in frames:
            if self._opus_writer:
                await self._send_pages(await run_codec(self._opus_writer.encode, frame))
            else:
                data = wire.pack_audio(frame) if self.is_msgpack else frame.tobytes()
                await self._websocket.send_bytes(data)

    async def _send_pages(self, pages: bytes) -> None:
        await self._websocket.send_bytes(
            wire.pack_message("OggOpus", data=list(pages)) if self.is_msgpack else pages
        )
