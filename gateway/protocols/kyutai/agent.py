"""An Agent module on the duplex WebSocket of an Lm module. Each input frame gives one output frame."""

from collections import deque

from fastapi import APIRouter, WebSocket

from gateway.audio.codec_pool import run_codec
from gateway.audio.ogg import OggOpusWriter
from gateway.audio.pcm import Framer, make_silence
from gateway.protocols.common.websocket import accept_websocket
from gateway.protocols.kyutai.duplex import iter_input_audio, send_handshake, send_pings
from gateway.services.conversation.agent import Agent
from gateway.services.conversation.conversation import Conversation, open_conversation
from gateway.services.conversation.events import (
    ConversationEvent,
    OutputAudio,
    OutputItemStarted,
    OutputText,
    PlaybackInterrupted,
    ResponseDone,
)
from gateway.services.conversation.options import ConversationOptions, ResponseOptions
from gateway.services.conversation.reply import SpeechOptions
from gateway.services.turns.events import TurnTranscribed
from gateway.services.turns.options import TurnInputOptions
from gateway.streams import FRAME_SAMPLES, SAMPLE_RATE, Pcm, StreamOptions
from gateway.utils.asyncio_utils import run_until_first_complete
from gateway.wire import tags


def create_router(agent: Agent) -> APIRouter:
    router = APIRouter()

    @router.websocket(agent.config.path)
    async def handle_conversation(
        websocket: WebSocket, voice: str | None = None, language: str | None = None
    ) -> None:
        agent.require_ready()
        async with accept_websocket(websocket, tags.pack_error):
            voice = voice or agent.config.voice
            options = ConversationOptions(
                ResponseOptions(
                    agent.config.instructions, SpeechOptions(await agent.select_tts_module(voice), voice)
                ),
                TurnInputOptions(stream=StreamOptions(language=language, silence_prefix=True)),
            )
            player = _FramePlayer(websocket)
            async with open_conversation(agent, options, player.handle_event, is_duplex=True) as conversation:
                await send_handshake(websocket, player.opus_writer)
                await run_until_first_complete(
                    _exchange_frames(websocket, conversation, player), send_pings(websocket)
                )

    return router


async def _exchange_frames(websocket: WebSocket, conversation: Conversation, player: _FramePlayer) -> None:
    framer = Framer()
    async for pcm in iter_input_audio(websocket):
        await conversation.add_audio(pcm)
        for _ in framer.add_samples(pcm):
            await player.send_frame()


class _FramePlayer:
    """Queues the agent's speech, and sends each word with the frame in which it starts."""

    def __init__(self, websocket: WebSocket) -> None:
        self.opus_writer = OggOpusWriter()
        self._websocket = websocket
        self._chunks: deque[Pcm] = deque()
        self._words: deque[tuple[int, str]] = deque()  # each with its offset in all the speech
        self._queued_samples = self._played_samples = self._item_offset = 0
        self._separator = ""

    async def handle_event(self, event: ConversationEvent) -> None:
        match event:
            case OutputItemStarted():
                self._item_offset, self._separator = self._queued_samples, " "
            case OutputAudio(_, pcm):
                self._chunks.append(pcm)
                self._queued_samples += len(pcm)
            case OutputText(response, text, start) if response.items[-1].is_audio:
                offset = (
                    self._queued_samples if start is None else self._item_offset + round(start * SAMPLE_RATE)
                )
                self._words.append((offset, self._separator + text))
                self._separator = ""
            case PlaybackInterrupted():
                self._chunks.clear()
                self._words.clear()
                self._queued_samples = self._played_samples
            case ResponseDone(response) if response.error:
                await self._websocket.send_bytes(tags.pack_error(response.error))
            case TurnTranscribed(turn) if turn.error:
                await self._websocket.send_bytes(tags.pack_error(turn.error))

    async def send_frame(self) -> None:
        frame, size = make_silence(FRAME_SAMPLES), 0
        while self._chunks and size < FRAME_SAMPLES:
            chunk = self._chunks.popleft()
            count = min(len(chunk), FRAME_SAMPLES - size)
            frame[size : size + count], size = chunk[:count], size + count
            if count < len(chunk):
                self._chunks.appendleft(chunk[count:])
        self._played_samples += size
        while self._words and self._words[0][0] <= self._played_samples:
            await self._websocket.send_bytes(tags.TEXT + self._words.popleft()[1].encode())
        await self._websocket.send_bytes(tags.AUDIO + await run_codec(self.opus_writer.encode, frame))
