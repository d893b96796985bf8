"""A caller's turn, and the events that report its progress."""

from dataclasses import dataclass, field

from gateway.errors import GatewayError
from gateway.streams import Word
from gateway.utils.ids import generate_id


@dataclass(eq=False)
class Turn:
    id: str = field(default_factory=lambda: generate_id("item"))
    seconds: float = 0.0
    start_time: float | None = None  # in the input audio. None: the client delimits the turn
    text: str = ""
    words: list[Word] = field(default_factory=list)
    languages: list[str] = field(default_factory=list)  # of each segment that has one
    error: GatewayError | None = None
    is_hidden: bool = False  # it was cleared, or it is not yet known to be more than a noise
    is_detected: bool = False  # the server ended it, not the client
    sent_word_count: int = 0
    speech_end_time: float | None = None  # on the monotonic clock


@dataclass(frozen=True, slots=True)
class TurnStarted:
    turn: Turn


@dataclass(frozen=True, slots=True)
class TurnWord:
    turn: Turn
    word: Word
    delta: str  # the word with its leading space


@dataclass(frozen=True, slots=True)
class TurnPaused:
    """If the pause lasts, `text` will be the turn's transcript."""

    turn: Turn
    text: str


@dataclass(frozen=True, slots=True)
class TurnResumed:
    """The last `TurnPaused` is void."""


@dataclass(frozen=True, slots=True)
class TurnCommitted:
    turn: Turn
    end_time: float  # in the input audio


@dataclass(frozen=True, slots=True)
class TurnTranscribed:
    """`turn.text` or `turn.error` is final. Turns are transcribed in the order in which they were spoken."""

    turn: Turn


TurnEvent = TurnStarted | TurnWord | TurnPaused | TurnResumed | TurnCommitted | TurnTranscribed
