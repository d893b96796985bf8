"""Converts an engine's timestamps of spoken words to timestamps of the words as typed."""

from collections import deque
from collections.abc import Generator, Iterator
from contextlib import closing, nullcontext

from gateway.engines.base import SentenceSynthesizer
from gateway.streams import Audio, Phrase, WordGroup, WordTimestamp


def label_words(synthesize: SentenceSynthesizer, phrase: Phrase) -> Generator[Audio | WordTimestamp]:
    """Synthesize `phrase`. The engine must time each spoken word, in order, or none."""
    groups, spoken_words = deque(phrase.groups), phrase.spoken_words
    timestamps: list[WordTimestamp] = []  # of the first group's spoken words
    end = 0.0
    events = synthesize(spoken_words) if spoken_words else iter(())
    with closing(events) if isinstance(events, Generator) else nullcontext():
        for event in events:
            if isinstance(event, Audio):
                yield event
                continue
            timestamps.append(event)
            while groups and not groups[0].spoken:
                yield from _divide_span(groups.popleft(), timestamps[0].start, timestamps[0].start)
            if groups and len(timestamps) == len(groups[0].spoken):
                yield from _divide_span(groups.popleft(), timestamps[0].start, end := event.end)
                timestamps = []
    while groups and not groups[0].spoken:
        yield from _divide_span(groups.popleft(), end, end)


def _divide_span(group: WordGroup, start: float, end: float) -> Iterator[WordTimestamp]:
    """Each typed word gets a share in proportion to its length."""
    seconds_per_character = (end - start) / max(sum(map(len, group.typed)), 1)
    for word in group.typed:
        yield WordTimestamp(word, start, start := start + len(word) * seconds_per_character)
