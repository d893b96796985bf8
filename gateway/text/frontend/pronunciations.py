"""A module's `lexicon`: the pronunciations that replace those of the normalizer and the engine."""

import re
import unicodedata
from collections.abc import Iterator, Mapping
from dataclasses import dataclass

_TOKEN = re.compile(r"\w+|\S")


@dataclass(frozen=True, slots=True)
class Pronunciation:
    text: str  # a respelling, or the written form if there are `phonemes`
    phonemes: str | None = None  # in IPA


class Pronunciations:
    """An entry matches whole words. One in lower case matches any case, and the longest match applies."""

    def __init__(self, entries: Mapping[str, str]) -> None:
        """A value between slashes is phonemes. Any other is a respelling."""
        self._values: dict[str, str] = {}
        self._lengths: dict[str, set[int]] = {}  # of the entries, by their first token in lower case
        for written, value in entries.items():
            written = " ".join(unicodedata.normalize("NFC", written).split())
            self._values[written] = value.strip()
            self._lengths.setdefault(_TOKEN.findall(written)[0].lower(), set()).add(len(written))

    @property
    def has_phonemes(self) -> bool:
        return any(map(_is_phonemes, self._values.values()))

    def find_matches(self, text: str, position: int) -> Iterator[tuple[int, int, Pronunciation]]:
        for token in _TOKEN.finditer(text, position) if self._values else ():
            start = token.start()
            for length in sorted(self._lengths.get(token[0].lower(), ()), reverse=True):
                written, end = text[start : start + length], start + length
                value = self._values.get(written) or self._values.get(written.lower())
                if (
                    value
                    and len(written) == length
                    and not (written[-1].isalnum() and text[end : end + 1].isalnum())
                ):
                    yield (
                        start,
                        end,
                        Pronunciation(written, value[1:-1]) if _is_phonemes(value) else Pronunciation(value),
                    )
                    break


def _is_phonemes(value: str) -> bool:
    return len(value) > len("//") and value[0] == value[-1] == "/"
