"""Groups the spoken words of a phrase with the typed words that they came from."""

from bisect import bisect_right
from collections.abc import Sequence

from gateway.streams import WordGroup
from gateway.text.frontend.segmenter import WORD

type SpokenWord = tuple[str, int, int]  # with the indexes of its first and last character in the plain text


def group_words(typed_text: str, plain_text: str, spoken_words: Sequence[SpokenWord]) -> list[WordGroup]:
    """`plain_text` is `typed_text` without markup. A typed word that is not spoken has its own group."""
    typed_words = list(WORD.finditer(typed_text))
    starts, typed_indexes = [word.start() for word in typed_words], _map_characters(plain_text, typed_text)
    groups: list[WordGroup] = []
    next_index = 0  # of the first typed word that is in no group
    for word, *span in spoken_words:
        first, last = (max(bisect_right(starts, typed_indexes[index]) - 1, 0) for index in span)
        if first >= next_index or not groups:
            groups += (WordGroup([typed[0]], []) for typed in typed_words[next_index:first])
            groups.append(WordGroup([], []))
            next_index = first
        groups[-1].typed += (typed[0] for typed in typed_words[next_index : last + 1])
        groups[-1].spoken.append(word)
        next_index = max(next_index, last + 1)
    return groups + [WordGroup([typed[0]], []) for typed in typed_words[next_index:]]


def _map_characters(plain_text: str, typed_text: str) -> Sequence[int]:
    """Return an index in `typed_text` for each character of `plain_text`."""
    if typed_text.startswith(plain_text):
        return range(len(plain_text))
    from rapidfuzz.distance import Indel

    indexes: list[int] = []
    end = 0
    for block in Indel.opcodes(plain_text, typed_text).as_matching_blocks():
        # New characters belong to the typed ones that they replace, or else to the preceding character.
        indexes += [end if block.b > end else max(end - 1, 0)] * (block.a - len(indexes))
        indexes += range(block.b, end := block.b + block.size)
    return indexes
