"""A response, and the events of a conversation besides those of the caller's turns."""

from dataclasses import dataclass, field
from typing import Any, Literal

from gateway.errors import GatewayError
from gateway.services.conversation.chat_stream import Usage
from gateway.services.conversation.history import Item
from gateway.services.turns.events import TurnEvent
from gateway.streams import Pcm
from gateway.utils.ids import generate_id

type CancelReason = Literal["turn_detected", "client_cancelled"]


@dataclass(eq=False)
class Response:
    has_audio: bool = True
    is_in_conversation: bool = False  # its items join the history
    metadata: dict[str, Any] | None = None
    id: str = field(default_factory=lambda: generate_id("resp"))
    items: list[Item] = field(default_factory=list)
    status: Literal["in_progress", "completed", "cancelled", "incomplete", "failed"] = "in_progress"
    reason: CancelReason | Literal["max_output_tokens", "content_filter"] | None = None
    error: GatewayError | None = None
    usage: Usage | None = None
    stage_seconds: dict[str, float] = field(
        default_factory=dict
    )  # from the end of speech to the first output


@dataclass(frozen=True, slots=True)
class ResponseStarted:
    response: Response


@dataclass(frozen=True, slots=True)
class OutputItemStarted:
    response: Response
    item: Item


@dataclass(frozen=True, slots=True)
class OutputText:
    """Text of the response's last item, or the transcript of its audio."""

    response: Response
    text: str
    start: float | None = None  # in the item's audio


@dataclass(frozen=True, slots=True)
class OutputAudio:
    response: Response
    pcm: Pcm


@dataclass(frozen=True, slots=True)
class OutputItemDone:
    response: Response
    item: Item


@dataclass(frozen=True, slots=True)
class ResponseDone:
    response: Response


@dataclass(frozen=True, slots=True)
class PlaybackInterrupted:
    """The audio that was not yet played is no longer in the history."""


@dataclass(frozen=True, slots=True)
class IdleTimeoutReached:
    item: Item  # stands for the caller's silence
    start_time: float  # in the input audio
    end_time: float


type ResponseEvent = (
    ResponseStarted | OutputItemStarted | OutputText | OutputAudio | OutputItemDone | ResponseDone
)
type ConversationEvent = TurnEvent | ResponseEvent | PlaybackInterrupted | IdleTimeoutReached
