"""Builds the suite's sets from a speech corpus. Each is a directory that `gateway eval` can read."""

import io
import re
import wave
from collections import defaultdict
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Literal

import numpy as np
import soxr

from gateway.audio.files import decode_file
from gateway.audio.pcm import encode_s16
from gateway.evaluation import load_manifest
from gateway.streams import SAMPLE_RATE, Pcm
from testing import kyutai

MODEL_SAMPLE_RATE = 16_000
type Split = Literal["tune", "test"]
SPLITS: tuple[Split, Split] = ("tune", "test")
_NON_WORD = re.compile(r"\[.*?\]|<.*?>|\S*~\S*")  # noise tags and truncated words


@dataclass(frozen=True, order=True)
class Turn:
    start: float  # in seconds
    end: float
    text: str

    def slice_audio(self, pcm: Pcm, padding_seconds: float = 0) -> Pcm:
        start, end = max(self.start - padding_seconds, 0), self.end + padding_seconds
        return pcm[round(start * MODEL_SAMPLE_RATE) : round(end * MODEL_SAMPLE_RATE)]


@dataclass(frozen=True)
class Recording:
    name: str
    audio: Path | Pcm  # a corpus file, used unchanged, or derived samples at RATE
    language: str
    transcript: str
    group: str  # the speaker or call; all recordings of a group are in the same split

    @property
    def pcm(self) -> Pcm:
        return read_audio(self.audio) if isinstance(self.audio, Path) else self.audio


def read_audio(path: Path) -> Pcm:
    with path.open("rb") as file:
        return np.concatenate(list(decode_file(file, MODEL_SAMPLE_RATE, np.inf)))


def _read_manifest(directory: Path, prefix: str = "") -> list[Recording]:
    return [
        Recording(
            name=clip.path.stem,
            audio=clip.path.resolve(),
            language=clip.language or "",
            transcript=clip.transcript,
            group=clip.path.stem
            if clip.speaker in (None, "unknown", "synthetic")
            else clip.speaker.removesuffix("-caller").removesuffix("-agent"),
        )
        for clip in load_manifest(directory)
        if clip.path.is_relative_to(directory / prefix)
    ]


def _select_split(recordings: list[Recording], split: Split) -> list[Recording]:
    """The sorted groups alternate between the two splits."""
    groups = sorted({recording.group for recording in recordings})[SPLITS.index(split) :: 2]
    return [recording for recording in recordings if recording.group in groups]


def _transform_audio(recordings: list[Recording], transform: Callable[[Pcm], Pcm]) -> list[Recording]:
    return [replace(recording, audio=transform(recording.pcm)) for recording in recordings]


def _add_noise(pcm: Pcm) -> Pcm:
    """White noise at an SNR of 15 dB."""
    return pcm + np.random.default_rng(len(pcm)).normal(0, pcm.std() / 10**0.75, len(pcm)).astype(np.float32)


def _simulate_telephone(pcm: Pcm) -> Pcm:
    """A 300 to 3,400 Hz band-pass filter, then G.711."""
    frequencies = np.fft.rfftfreq(len(pcm), 1 / MODEL_SAMPLE_RATE)
    band = np.fft.irfft(np.fft.rfft(pcm) * ((frequencies > 300) & (frequencies < 3400))).astype(np.float32)
    band = soxr.resample(band * 0.5 / np.abs(band).max(), MODEL_SAMPLE_RATE, SAMPLE_RATE)
    return kyutai.decode_audio(kyutai.encode_audio(band, "wav", "pcm_mulaw", 8000), MODEL_SAMPLE_RATE)


def _concatenate_shuffled(recordings: list[Recording]) -> Recording:
    """One long file whose speaker changes at nearly every sentence, with 0.5 s of silence between them."""
    shuffled = [recordings[index] for index in np.random.default_rng(0).permutation(len(recordings))]
    pcm = np.concatenate([np.pad(recording.pcm, (0, MODEL_SAMPLE_RATE // 2)) for recording in shuffled])
    return Recording("long", pcm, "en", " ".join(recording.transcript for recording in shuffled), "long")


def _split_turns(recording: Recording, stm_path: Path) -> Iterator[Recording]:
    pcm = recording.pcm
    for index, line in enumerate(stm_path.read_text().splitlines()):
        _, _, speaker, start, end, transcript = line.split(maxsplit=5)
        turn = Turn(float(start), float(end), transcript).slice_audio(pcm)
        yield Recording(f"turn-{index:02}", turn, recording.language, transcript, speaker)


def build_sets(corpus: Path, split: Split) -> dict[str, list[Recording]]:
    def load_split(directory: str = "", prefix: str = "") -> list[Recording]:
        return _select_split(_read_manifest(corpus / directory, prefix), split)

    clean, other = load_split(prefix="librispeech-clean/"), load_split(prefix="librispeech-other/")
    fleurs = defaultdict(list)
    for recording in _read_manifest(corpus, "fleurs/") + _read_manifest(corpus / "fleurs-more"):
        fleurs[recording.language == "en"].append(recording)
    fleurs_english = _select_split(fleurs[True], split)
    english = clean + other + fleurs_english
    (conversation,) = _read_manifest(corpus / "conversation")
    sets = {
        "calls": load_split("calls"),
        "digits": _transform_audio(
            load_split("digits"), lambda pcm: np.pad(pcm, round(0.3 * MODEL_SAMPLE_RATE))
        ),
        "turns": _select_split(list(_split_turns(conversation, corpus / "conversation/chat.stm")), split),
        "librispeech-clean": clean,
        "librispeech-other": other,
        "fleurs-english": fleurs_english,
        "fleurs-other": _select_split(fleurs[False], split),
        "noise": _transform_audio(english[::2], _add_noise),
        "telephone": _transform_audio(english[1::2], _simulate_telephone),
        "long": [_concatenate_shuffled(english)],
        "non-speech": load_split("non-speech"),
    }
    if split == "test":  # too small to split
        sets |= {"conversation": [conversation], "east-asian": _read_manifest(corpus / "east-asian")}
    return sets


def read_call_rows(corpus: Path) -> Iterator[tuple[str, str, Turn]]:
    """Yield the call, the role and the turn of each row with words, in the order of the conversation."""
    for line in (corpus / "calls/turns.tsv").read_text(encoding="utf-8").splitlines()[1:]:
        call, role, start, end, text = line.split("\t")
        if words := _NON_WORD.sub("", text).split():
            yield call, role, Turn(float(start), float(end), " ".join(words))


def read_call_turns(corpus: Path) -> dict[Path, list[Turn]]:
    """Return the turns of each side of each call, by its audio file."""
    turns = defaultdict(list)
    for call, role, turn in read_call_rows(corpus):
        turns[(corpus / f"calls/{call}-{role}.flac").resolve()].append(turn)
    return {path: sorted(side) for path, side in turns.items()}


def write_sets(corpus: Path, split: Split, output_directory: Path) -> dict[str, Path]:
    """Return each set's directory by the set's name."""
    directories = {}
    for name, recordings in build_sets(corpus, split).items():
        directories[name] = directory = output_directory / split / name
        directory.mkdir(parents=True, exist_ok=True)
        lines = ["file\tlanguage\ttranscript\n"]
        for recording in recordings:
            path = recording.audio
            if not isinstance(path, Path):
                (path := directory / f"{recording.name}.wav").write_bytes(encode_wav(recording.pcm))
            lines.append(f"{path.resolve()}\t{recording.language}\t{recording.transcript}\n")
        (directory / "manifest.tsv").write_text("".join(lines), encoding="utf-8")
    return directories


def encode_wav(pcm: Pcm) -> bytes:
    with wave.open(data := io.BytesIO(), "wb") as file:
        file.setparams((1, 2, MODEL_SAMPLE_RATE, 0, "NONE", ""))
        file.writeframes(encode_s16(pcm))
    return data.getvalue()
