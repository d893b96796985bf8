"""Groups emitted tokens into timed words."""

import math
from collections.abc import Sequence

from gateway.engines.parakeet.backend import FRAME_SECONDS
from gateway.engines.parakeet.decoding import Emission
from gateway.engines.parakeet.vocabulary import Vocabulary
from gateway.streams import Word


def build_words(emissions: Sequence[Emission], vocabulary: Vocabulary) -> list[Word]:
    """Each word has its leading space. Its confidence is the probability of its least likely token."""
    groups: list[list[Emission]] = []
    has_word = False  # in the last group, which may otherwise be an opening mark such as "¿"
    for emission in emissions:
        text = vocabulary.texts[emission.token]
        if not groups or (text.startswith(" ") and has_word):
            groups.append([])
            has_word = False
        groups[-1].append(emission)
        has_word |= _is_spoken(text)
    if len(groups) > 1 and not has_word:
        groups[-2:] = [groups[-2] + groups[-1]]
    return [word for group in groups if (word := _build_word(group, vocabulary))]


def _build_word(emissions: list[Emission], vocabulary: Vocabulary) -> Word | None:
    spoken = [emission for emission in emissions if _is_spoken(vocabulary.texts[emission.token])]
    if not spoken:
        return None
    return Word(
        " " + "".join(vocabulary.texts[emission.token] for emission in emissions).strip(),
        spoken[0].frame_index * FRAME_SECONDS,
        (spoken[-1].frame_index + max(spoken[-1].duration, 1)) * FRAME_SECONDS,
        [emission.token for emission in emissions],
        confidence=math.exp(min(emission.logprob for emission in spoken)),
    )


def _is_spoken(text: str) -> bool:
    return any(character.isalnum() or character in "%$€£" for character in text)
