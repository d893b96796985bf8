"""The contract for text to speech."""

from dataclasses import dataclass
from typing import Self

import numpy as np
from numpy.typing import NDArray

from gateway.streams.common import Pcm, Text


@dataclass(frozen=True, slots=True)
class VoiceClip:
    """A recording to clone a voice from."""

    name: str
    pcm: Pcm
    sample_rate: int
    text: str | None = None  # its transcript, if the voice's mode uses one
    language: str | None = None


@dataclass(slots=True)
class MainSpeakerText(Text):
    """A dialogue turn of the first of two speakers. An engine without dialogues reads it as `Text`."""


class PronouncedWord(str):
    """A word with a given pronunciation. Only an engine with `Capabilities.phonemes` receives one."""

    phonemes: str  # in IPA, with the word's punctuation

    def __new__(cls, text: str, phonemes: str = "") -> Self:
        word = super().__new__(cls, text)
        word.phonemes = phonemes
        return word


@dataclass(slots=True)
class WordGroup:
    """Typed words and their spoken form: "$5" and "five dollars". Timestamps name the typed ones."""

    typed: list[str]
    spoken: list[str]


@dataclass(slots=True)
class Phrase:
    """A sentence, or a part of one, from the text front end."""

    groups: list[WordGroup]

    @property
    def spoken_words(self) -> list[str]:
        return [word for group in self.groups for word in group.spoken]


@dataclass(slots=True)
class Pause:
    seconds: float
    label: str | None = None  # the text of its timestamp. None: it comes from the layout, and has none


@dataclass(slots=True)
class Flush:
    """No text is expected soon, so the engine emits its remaining audio, padded to a whole frame."""


@dataclass(slots=True)
class SpeakerEmbedding:
    """A voice as the model's own tensor. It replaces `StreamOptions.voice` if it precedes the first word."""

    values: NDArray[np.float32]


@dataclass(slots=True)
class WordTimestamp:
    """The span of the output audio in which a word of the input is spoken. It may precede that audio."""

    text: str
    start: float
    end: float
