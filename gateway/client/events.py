"""The events that the client's WebSocket classes yield. Times are seconds from the start of the stream."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

SAMPLE_RATE = 24_000
FRAME = 1920  # samples


@dataclass(slots=True)
class Audio:
    pcm: NDArray[np.float32]  # mono, of any length


@dataclass(slots=True)
class Text:
    text: str


@dataclass(slots=True)
class Word:
    text: str
    start: float
    confidence: float | None = None  # from 0 to 1; needs `confidence=True` and a model that reports it


@dataclass(slots=True)
class Partial:
    """The revisable words after the latest `Word`. It replaces the previous one. Needs `partials=True`."""

    text: str  # empty once the words are final or withdrawn
    words: list[Word]


@dataclass(slots=True)
class Segment:
    """A sentence or phrase whose words have all been yielded. Needs `confidence=True`."""

    text: str
    start: float
    stop: float
    language: str | None


@dataclass(slots=True)
class WordEnd:
    """The end of the latest `Word`. A frame model reports it later than the word, and sometimes never."""

    stop: float


@dataclass(slots=True)
class Step:
    """The server has processed one frame."""

    index: int
    pauses: list[float]  # the probability that the speaker has paused, for several pause durations
    buffered: int  # samples queued after this frame


@dataclass(slots=True)
class Mark:
    """Echoed after every word of the audio sent before it."""

    id: int


@dataclass(slots=True)
class Spoken:
    """The timestamps of one word of the input text. It may arrive before its audio."""

    text: str
    start: float
    stop: float


@dataclass(slots=True)
class Opus:
    """Pages of an Ogg/Opus stream. The first event has the headers; concatenated, they are a valid file."""

    pages: bytes
