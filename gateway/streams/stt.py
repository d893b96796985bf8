"""The contract for speech to text."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Self


@dataclass(slots=True)
class Word:
    text: str
    start: float
    end: float
    tokens: list[int] = field(default_factory=list)
    confidence: float | None = None  # from 0 to 1, if the model reports one
    speaker: str | None = None
    has_end: bool = True  # false while a frame model has not seen the end; `end` is then `start`
    channel: int | None = None  # from 0; set by the server in a multichannel upload

    def shift(self, seconds: float) -> Self:
        return replace(self, start=self.start + seconds, end=self.end + seconds)


def get_mean_confidence(words: Sequence[Word]) -> float:
    """Return 0 for no words."""
    return sum(word.confidence or 0.0 for word in words) / max(len(words), 1)


@dataclass(slots=True)
class TranscriptSegment:
    """A sentence or phrase. `text` has the model's own spacing, which `words` cannot restore."""

    text: str
    start: float
    end: float
    words: list[Word] = field(default_factory=list)
    language: str | None = None
    temperature: float = 0.0
    avg_logprob: float = 0.0
    no_speech_prob: float = 0.0
    channel: int | None = None  # as `Word.channel`

    @property
    def tokens(self) -> list[int]:
        return [token for word in self.words for token in word.tokens]

    def shift(self, seconds: float) -> Self:
        words = [word.shift(seconds) for word in self.words]
        return replace(self, start=self.start + seconds, end=self.end + seconds, words=words)


@dataclass(slots=True)
class Transcript:
    """The current hypothesis for one utterance. It replaces earlier ones with the same `utterance_id`.

    The first `stable_word_count` words keep their text and start in every revision, and stand even if the
    next utterance begins without a final transcript. All words of a final transcript are stable.
    """

    utterance_id: int
    words: list[Word]
    is_final: bool
    stable_word_count: int
    segments: list[TranscriptSegment] = field(default_factory=list)  # see `Capabilities.segments`


@dataclass(slots=True)
class SpeechStarted:
    time: float  # including the prefix padding


@dataclass(slots=True)
class SpeechEnded:
    """From an engine, it follows the final transcripts of the speech since `SpeechStarted`."""

    time: float


@dataclass(slots=True)
class FrameProcessed:
    """The engine has consumed one frame of a live stream."""

    index: int
    # For increasing pause durations, from a model that predicts pauses. None: it sends speech events instead.
    pause_probabilities: list[float] | None
    buffered_samples: int  # queued after this frame


@dataclass(slots=True)
class Marker:
    """Echoed after every word of the audio that was sent before it."""

    id: int


@dataclass(slots=True)
class Reset:
    """Discards the stream's pending audio and context, and restarts its clock at 0."""


@dataclass(slots=True)
class RecognizerState:
    """The last event of a stream that requested it: the language and context, opaque outside the engine."""

    data: bytes


@dataclass(slots=True)
class Peek:
    """Requests a `PeekResult`, without ending the open utterance. It needs `Capabilities.peek`."""

    predicts_completion: bool = False  # also run the module's `turn_model`, if it has one


@dataclass(slots=True)
class PeekResult:
    """The answer to one `Peek`. It follows the final transcripts of earlier utterances."""

    text: str | None  # of the open utterance, as if it had ended at the `Peek`. None: newer audio replaced it
    completion_probability: float | None = None  # that the speaker has finished the turn


type SttEvent = (
    Transcript | SpeechStarted | SpeechEnded | FrameProcessed | Marker | RecognizerState | PeekResult
)


class WordSequencer:
    """Builds transcripts for a model that decodes one word at a time. Each word is its own utterance."""

    def __init__(self) -> None:
        self._utterance_id = 0
        self._word = Word("", 0.0, 0.0)

    def begin_word(self, text: str, start: float) -> Transcript:
        self._utterance_id += 1
        self._word = Word(text, start, start, has_end=False)
        return Transcript(self._utterance_id, [self._word], is_final=False, stable_word_count=1)

    def end_word(self, end: float) -> Transcript:
        word = Word(self._word.text, self._word.start, end)
        return Transcript(self._utterance_id, [word], is_final=True, stable_word_count=1)


class StableWordCursor:
    """Turns a stream's revisions into an append-only sequence, for formats that cannot revise a word."""

    def __init__(self) -> None:
        self._utterance_id: int | None = None
        self._word_count = 0
        self._is_end_pending = False

    def advance(self, transcript: Transcript) -> tuple[float | None, list[Word]]:
        """Return the end of the previous word, if it has just become known, and the new stable words."""
        if transcript.utterance_id != self._utterance_id:
            self._utterance_id, self._word_count, self._is_end_pending = transcript.utterance_id, 0, False
        previous_end = None
        if self._is_end_pending and (previous := transcript.words[self._word_count - 1]).has_end:
            previous_end, self._is_end_pending = previous.end, False
        if words := transcript.words[self._word_count : transcript.stable_word_count]:
            self._word_count, self._is_end_pending = transcript.stable_word_count, not words[-1].has_end
        return previous_end, words
