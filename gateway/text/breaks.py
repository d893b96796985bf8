"""The break tag of Kyutai's TTS models."""

import re
from collections.abc import Iterator
from dataclasses import dataclass

MAX_BREAK_SECONDS = 10.0
_BREAK_TAG = re.compile(r'<break\s+time="(\d+\.?\d*|\.\d+)s"\s*/>')


@dataclass(frozen=True, slots=True)
class Break:
    seconds: float

    def __str__(self) -> str:
        return f'<break time="{self.seconds:.2f}s">'


def split_breaks(text: str) -> Iterator[str | Break]:
    """Split `text` at `<break time="0.5s"/>` tags. A break of 0 seconds is dropped."""
    for index, part in enumerate(_BREAK_TAG.split(text)):
        if index % 2 == 0:
            yield part
        elif seconds := min(float(part), MAX_BREAK_SECONDS):
            yield Break(seconds)
