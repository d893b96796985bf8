"""A realtime connection: its current settings, and the sending of its events."""

from abc import ABC, abstractmethod
from typing import Any

from gateway.audio.encoder import FORMATS
from gateway.audio.raw import RawDecoder
from gateway.errors import BadInput
from gateway.protocols.common.forms import decode_base64
from gateway.protocols.common.json_websocket import JsonWebSocket
from gateway.protocols.openai.realtime.beta_fields import select_beta_fields
from gateway.protocols.openai.realtime.session_state import SessionState
from gateway.protocols.openai.realtime.settings import AudioFormat, SessionSettings
from gateway.streams import Pcm
from gateway.utils.ids import generate_id


class RealtimeSession:
    socket: JsonWebSocket  # from `start`

    def __init__(self, state: SessionState) -> None:
        self.state, self.services = state, state.services
        self.id = generate_id("sess")
        self._decoder_format: AudioFormat | None = None

    @property
    def settings(self) -> SessionSettings:
        return self.state.settings

    async def start(self, socket: JsonWebSocket) -> None:
        self.socket = socket
        await self.send_event("session.created", session=self.state.to_dict(self.id))

    async def send_event(self, event_type: str, **fields: Any) -> None:
        await self.socket.send({"type": event_type, "event_id": generate_id("event"), **fields})

    def decode_audio(self, audio: Any) -> Pcm:
        """Decode the next chunk of the input."""
        if not isinstance(audio, str):
            raise BadInput("audio: must be a string in base64", "audio")
        if (audio_format := self.settings.audio.input.format) != self._decoder_format:
            self._decoder_format, self._decoder = audio_format, self.create_decoder()
        return self._decoder.decode(decode_base64(audio, "audio"))

    def create_decoder(self) -> RawDecoder:
        return RawDecoder(FORMATS[self.settings.audio.input.format.name].encoding)


class SessionHandler(ABC):
    """Serves one kind of session. A `GatewayError` from `handle_event` does not end the session."""

    def __init__(self, session: RealtimeSession) -> None:
        self._session = session

    async def handle_event(self, event: dict[str, Any]) -> None:
        session = self._session
        match event:
            case {"type": "input_audio_buffer.append"}:
                await self._add_audio(session.decode_audio(event.get("audio")))
            case {"type": "session.update" | "transcription_session.update" as event_type}:
                state = await session.state.merge_update(event.get("session"))
                await self._apply_state(state)
                session.state = state
                fields = state.to_dict(session.id) | select_beta_fields(event["session"])
                await session.send_event(f"{event_type}d", session=fields)
            case _:
                await self._handle_other_event(event)

    async def send_output(self) -> None:  # noqa: B027
        """It runs beside `handle_event`. A `GatewayError` from it closes the connection."""

    @abstractmethod
    async def _add_audio(self, pcm: Pcm) -> None: ...

    @abstractmethod
    async def _apply_state(self, state: SessionState) -> None:
        """Raising rejects the update."""

    @abstractmethod
    async def _handle_other_event(self, event: dict[str, Any]) -> None: ...
