"""The settings of a conversation, and of one response."""

from dataclasses import dataclass, field
from typing import Any

from gateway.services.conversation.reply import SpeechOptions
from gateway.services.turns.options import TurnInputOptions


@dataclass(frozen=True, slots=True)
class ResponseOptions:
    instructions: str
    speech: SpeechOptions | None  # None: text only
    tool_fields: dict[str, Any] = field(default_factory=dict)  # see `ChatRequest`
    max_tokens: int | None = None
    limits_context: bool = True  # to the agent's `history_characters`


@dataclass(frozen=True, slots=True)
class ConversationOptions:
    response: ResponseOptions
    input: TurnInputOptions = field(default_factory=TurnInputOptions)
    creates_responses: bool = True  # at the end of each detected turn
    interrupts_responses: bool = True  # at its start
    idle_timeout_seconds: float | None = None  # of silence after a response, which then gets another
