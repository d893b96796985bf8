"""An async client for a gateway. It imports neither torch nor the server."""

from gateway.client.api import Client
from gateway.client.errors import Busy, ClientError, Lost, Rejected, Unreachable, WrongKey
from gateway.client.events import (
    FRAME,
    SAMPLE_RATE,
    Audio,
    Mark,
    Opus,
    Partial,
    Segment,
    Spoken,
    Step,
    Text,
    Word,
    WordEnd,
)
from gateway.client.responses import Health, ModuleHealth, Room, Voice
from gateway.client.sockets import Conversation, RoomListener, RoomSender, Speech, Transcription

__all__ = [
    "FRAME",
    "SAMPLE_RATE",
    "Audio",
    "Busy",
    "Client",
    "ClientError",
    "Conversation",
    "Health",
    "Lost",
    "Mark",
    "ModuleHealth",
    "Opus",
    "Partial",
    "Rejected",
    "Room",
    "RoomListener",
    "RoomSender",
    "Segment",
    "Speech",
    "Spoken",
    "Step",
    "Text",
    "Transcription",
    "Unreachable",
    "Voice",
    "Word",
    "WordEnd",
    "WrongKey",
]
