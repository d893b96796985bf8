"""Measures phrase boosting: the recall of names and rare words, and false insertions, by list size.

The phrases to recall come from the references alone. In the calls, they are the callers' full names. In
LibriSpeech and English FLEURS, they are the words of 5 or more letters for which Whisper's tokenizer has no
single token, in lower or title case. The clips with the most such phrases per second are used.

Each request lists its clip's phrases among distractors: a seeded sample of the other clips' phrases and of
the names of languages, countries and cities in Unicode's CLDR. A false insertion is a listed phrase that the
transcript has more often than the reference.
"""

import argparse
import json
import random
import re
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from babel import Locale
from babel.core import get_global
from tokenizers import Tokenizer

from bench.accuracy.peer import fetch_converted_checkpoint
from bench.accuracy.report import compute_wer, format_cells
from bench.accuracy.sets import (
    MODEL_SAMPLE_RATE,
    Recording,
    Split,
    build_sets,
    encode_wav,
    read_call_turns,
)
from bench.accuracy.settings import add_common_arguments, build_settings_name, start_worker
from gateway.streams import Pcm
from testing.worker import Worker

_READ_SETS = ("librispeech-clean", "librispeech-other", "fleurs-english")
_CALLER_NAME = re.compile(r"\bname is (\w{3,} \w{3,})(?= i |$)")
_MIN_RARE_WORD_LENGTH = 5
_CALL_AUDIO_FRACTION = 0.2
_TURN_PADDING_SECONDS = 0.3
_CLIENT_COUNT = 4


@dataclass(frozen=True)
class BoostingClip:
    pcm: Pcm
    reference: str
    phrases: list[str]  # that the reference contains

    @property
    def seconds(self) -> float:
        return len(self.pcm) / MODEL_SAMPLE_RATE


def _split_words(text: str) -> list[str]:
    """An apostrophe separates words, so that a possessive matches its name."""
    return re.findall(r"[^\W\d_]+", text.lower())


def count_occurrences(phrase: str, text: str) -> int:
    expected, words = _split_words(phrase), _split_words(text)
    return sum(words[index : index + len(expected)] == expected for index in range(len(words)))


def _iter_name_clips(corpus: Path, recordings: list[Recording]) -> Iterator[BoostingClip]:
    turns = read_call_turns(corpus)
    for recording in (recording for recording in recordings if recording.name.endswith("-caller")):
        for turn in turns[recording.audio]:
            if match := _CALLER_NAME.search(turn.text):
                pcm = turn.slice_audio(recording.pcm, _TURN_PADDING_SECONDS)
                yield BoostingClip(pcm, turn.text, [match[1].title()])


def _iter_rare_word_clips(recordings: list[Recording]) -> Iterator[BoostingClip]:
    tokenizer = Tokenizer.from_file(str(fetch_converted_checkpoint("openai/whisper-base") / "tokenizer.json"))

    def is_rare(word: str) -> bool:
        encodings = (tokenizer.encode(f" {form}", add_special_tokens=False) for form in (word, word.title()))
        return len(word) >= _MIN_RARE_WORD_LENGTH and all(len(encoding) > 1 for encoding in encodings)

    for recording in recordings:
        if phrases := sorted(set(filter(is_rare, _split_words(recording.transcript)))):
            yield BoostingClip(recording.pcm, recording.transcript, phrases)


def _select_densest(clips: Iterator[BoostingClip], max_seconds: float) -> list[BoostingClip]:
    selected: list[BoostingClip] = []
    for clip in sorted(clips, key=lambda clip: clip.seconds / len(clip.phrases)):
        if sum(other.seconds for other in selected) + clip.seconds <= max_seconds:
            selected.append(clip)
    return selected


def _load_clips(corpus: Path, split: Split, max_seconds: float) -> dict[str, list[BoostingClip]]:
    sets, call_seconds = build_sets(corpus, split), _CALL_AUDIO_FRACTION * max_seconds
    read_speech = [recording for name in _READ_SETS for recording in sets[name]]
    return {
        "names": _select_densest(_iter_name_clips(corpus, sets["calls"]), call_seconds),
        "rare words": _select_densest(_iter_rare_word_clips(read_speech), max_seconds - call_seconds),
    }


def list_distractors(clips: Sequence[BoostingClip]) -> list[str]:
    english = Locale("en")
    cities = (zone.rpartition("/")[2].replace("_", " ") for zone in get_global("zone_territories"))
    names = (*english.languages.values(), *english.territories.values(), *cities)
    phrases = [name for name in names if re.fullmatch(r"[A-Z][a-z]+( [A-Z][a-z]+)?", name)]
    return sorted({*phrases, *(phrase for clip in clips for phrase in clip.phrases)})


def build_keywords(clip: BoostingClip, distractors: list[str], size: int) -> list[str]:
    """Return `size` phrases in random order: the clip's own, even if those are more, and distractors."""
    if not size:
        return []
    rng = random.Random(clip.reference)
    unspoken = [phrase for phrase in distractors if not count_occurrences(phrase, clip.reference)]
    keywords = clip.phrases + rng.sample(unspoken, len(unspoken))[: max(size - len(clip.phrases), 0)]
    return rng.sample(keywords, len(keywords))


def count_recalled(clip: BoostingClip, text: str) -> int:
    return sum(
        min(count_occurrences(phrase, text), count_occurrences(phrase, clip.reference))
        for phrase in clip.phrases
    )


def count_false_insertions(clip: BoostingClip, keywords: list[str], text: str) -> int:
    return sum(
        max(count_occurrences(phrase, text) - count_occurrences(phrase, clip.reference), 0)
        for phrase in keywords
    )


def _transcribe_clip(worker: Worker, clip: BoostingClip, keywords: list[str]) -> str:
    form, files = {"language": "en", "keywords[]": keywords}, {"file": encode_wav(clip.pcm)}
    response = worker.http.post("/v1/audio/transcriptions", files=files, data=form)
    if response.is_error:
        raise SystemExit(f"a request with {len(keywords)} keywords failed: {response.text}")
    return response.json()["text"]


def _score_group(
    transcribe: Callable[[BoostingClip, list[str]], str],
    clips: list[BoostingClip],
    distractors: list[str],
    sizes: list[int],
) -> Iterator[tuple[tuple[object, ...], list[str]]]:
    """Yield the table cells and the transcripts for each of `sizes`, whose first must be 0."""
    references, unboosted_texts = [clip.reference for clip in clips], None
    expected_count = sum(map(count_recalled, clips, references, strict=True))
    for size in sizes:
        keyword_lists = [build_keywords(clip, distractors, size) for clip in clips]
        with ThreadPoolExecutor(_CLIENT_COUNT) as pool:
            texts = list(pool.map(transcribe, clips, keyword_lists))
        unboosted_texts = unboosted_texts or texts
        recalled_count = sum(map(count_recalled, clips, texts, strict=True))
        cells = (
            max(map(len, keyword_lists)),
            f"{recalled_count}/{expected_count}",
            f"{100 * recalled_count / expected_count:.1f}",
            *(
                sum(map(count_false_insertions, clips, keyword_lists, side, strict=True))
                for side in (texts, unboosted_texts)
            ),
            f"{compute_wer(references, texts):.1f}",
        )
        yield cells, texts


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m bench.accuracy.boosting", description=__doc__)
    add_common_arguments(parser)
    parser.add_argument("--sizes", nargs="+", type=int, default=(10, 100, 1000), help="0 is always included")
    parser.add_argument("--max-seconds", type=float, default=145, help="of audio, for each list size")
    arguments = parser.parse_args()
    groups = _load_clips(arguments.corpus, arguments.split, arguments.max_seconds)
    if not (all_clips := [clip for clips in groups.values() for clip in clips]):
        parser.error(f"no clip fits in --max-seconds={arguments.max_seconds:g}")
    distractors, sizes = list_distractors(all_clips), sorted({0, *arguments.sizes})
    settings_name, seconds = build_settings_name(arguments), sum(clip.seconds for clip in all_clips)
    print(f"{settings_name}, {arguments.split} split: {len(all_clips)} clips, {seconds:.0f} s. Rates in %.")
    print("'false' counts false insertions; 'baseline' counts the same phrases without boosting.")
    print(format_cells("set", "phrases", "recalled", "recall", "false", "baseline", "WER"))
    report = {clip.reference: {"phrases": clip.phrases} for clip in all_clips}
    with start_worker(arguments) as worker:
        for name, clips in ((name, clips) for name, clips in groups.items() if clips):
            results = _score_group(partial(_transcribe_clip, worker), clips, distractors, sizes)
            for size, (cells, texts) in zip(sizes, results, strict=True):
                print(format_cells(name, *cells), flush=True)
                for clip, text in zip(clips, texts, strict=True):
                    report[clip.reference][size] = text
    directory = arguments.output_directory / arguments.split / "boosting"
    directory.mkdir(parents=True, exist_ok=True)
    (directory / f"{settings_name}.json").write_text(json.dumps(report, indent=2))


if __name__ == "__main__":
    main()
