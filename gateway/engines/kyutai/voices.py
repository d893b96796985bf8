"""The voices of the Tts module, as cross-attention sources [length, speaker_cond_dim] on the host."""

import math
import re
from contextlib import closing
from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path, PurePosixPath

import numpy as np
import soxr
import torch
from numpy.typing import NDArray
from torch import Tensor

from gateway.audio.files import decode_file
from gateway.audio.suffixes import AUDIO_SUFFIXES
from gateway.config.modules.kyutai import TtsConfig
from gateway.engines.kyutai.loading import wrap_config_errors
from gateway.errors import BadInput, NotFoundError
from gateway.nn.checkpoints import load_cross_attention_source, load_mimi, load_speaker_weights
from gateway.nn.conditioners import SpeakerEncoder
from gateway.nn.mimi import MimiEncoder
from gateway.nn.shapes import SPEAKER_CONDITIONER_PREFIX
from gateway.streams import FRAME_SAMPLES, SAMPLE_RATE, Pcm, VoiceClip

# FILE+SECONDS. In a query string, an unescaped + is decoded as a space.
_NAME_WITH_OFFSET = re.compile(r"(.+)[+ ](\d{1,6}\.?\d*|\.\d+)")
_MAX_NAME_LENGTH = 4096
_SOURCE_CACHE_SIZE = 16


@dataclass(frozen=True)
class _FileExcerpt:
    path: Path
    mtime_ns: int  # part of the cache key, so that a replaced file is read again
    start_sample: int


class VoiceSources:
    def __init__(self, config: TtsConfig, device: torch.device) -> None:
        generation = config.generation
        self._directory, self._source_dim = Path(config.voice_dir), generation.speaker_cond_dim
        self._clip_samples = max(int(generation.speaker_cond_duration_s * SAMPLE_RATE), FRAME_SAMPLES)
        self._speaker_count = generation.speaker_cond_n_speakers
        with wrap_config_errors("speaker_tokenizer_file"):
            prefix = (
                "" if config.speaker_tokenizer_file else f"{SPEAKER_CONDITIONER_PREFIX}.compression_model."
            )
            codec_weights = load_mimi(
                config.speaker_tokenizer_file or config.lm_model_file, prefix=prefix, codebook_count=1
            )
        with wrap_config_errors("lm_model_file"):
            speaker_weights = load_speaker_weights(config.lm_model_file, self._source_dim)
        mimi = MimiEncoder(codec_weights, slot_count=1, codebook_count=1, device=device)
        self._encoder = SpeakerEncoder(speaker_weights, mimi, self._speaker_count)
        self.null_source = self._encoder.build_unconditional_source()
        self._configured_sources: dict[str, Tensor] = {}
        for name, path in config.voices.items():
            with wrap_config_errors(f"voices.{name}"):
                self._configured_sources[name] = load_cross_attention_source(path, self._source_dim)
        self._added_sources: dict[str, Tensor] = {}
        self._encode_excerpts_cached = lru_cache(_SOURCE_CACHE_SIZE)(self._encode_excerpts)
        clip_length = self._speaker_count * math.ceil(self._clip_samples / FRAME_SAMPLES)
        self.max_length = max(
            clip_length, len(self.null_source), *map(len, self._configured_sources.values())
        )

    def list_names(self) -> list[str]:
        paths = (path for path in self._directory.rglob("*") if path.suffix.lower() in AUDIO_SUFFIXES)
        file_names = sorted(path.relative_to(self._directory).as_posix() for path in paths)
        return [*self._configured_sources, *file_names]

    def get_named_source(self, name: str | None) -> Tensor | None:
        """Return an added or configured voice. Files in `voice_dir` go through `encode_files`."""
        return self._added_sources.get(name, self._configured_sources.get(name)) if name else None

    def encode_files(self, names: list[str]) -> Tensor:
        """`names` has one file per speaker. Pass a single voice twice, as in the model's training."""
        return self._encode_excerpts_cached(tuple(map(self._resolve_name, names[: self._speaker_count])))

    def parse_embedding(self, values: NDArray[np.float32]) -> Tensor:
        source = torch.tensor(values[0] if values.ndim == 3 and len(values) == 1 else values)
        if source.ndim != 2 or source.shape[1] != self._source_dim or not 0 < len(source) <= self.max_length:
            raise BadInput(
                f"a voice embedding must have shape [1 to {self.max_length}, {self._source_dim}]; "
                f"got {list(values.shape)}",
                "voice",
            )
        return source

    def add_voice(self, clip: VoiceClip) -> None:
        pcm = clip.pcm[: math.ceil(self._clip_samples * clip.sample_rate / SAMPLE_RATE)]
        resized = self._resize_clip(soxr.resample(pcm, clip.sample_rate, SAMPLE_RATE))
        self._added_sources[clip.name] = self._encoder.encode([resized, resized])

    def remove_voice(self, name: str) -> None:
        self._added_sources.pop(name, None)

    def _resolve_name(self, name: str) -> _FileExcerpt:
        """`name` may not leave `voice_dir`, but a symlink may: the hub cache consists of symlinks."""
        candidates = [(name, 0.0)]
        if match := _NAME_WITH_OFFSET.fullmatch(name[:_MAX_NAME_LENGTH]):
            candidates.append((match[1], float(match[2])))
        for file_name, offset_seconds in candidates:
            relative_path = PurePosixPath(file_name)
            is_inside = not relative_path.is_absolute() and ".." not in relative_path.parts
            if is_inside and (path := self._directory / relative_path).is_file():
                return _FileExcerpt(path, path.stat().st_mtime_ns, int(offset_seconds * SAMPLE_RATE))
        raise NotFoundError(f"unknown voice file {name[:200]!r}", "voice")

    def _encode_excerpts(self, excerpts: tuple[_FileExcerpt, ...]) -> Tensor:
        clips = {excerpt: self._resize_clip(self._read_excerpt(excerpt)) for excerpt in set(excerpts)}
        return self._encoder.encode([clips[excerpt] for excerpt in excerpts])

    def _read_excerpt(self, excerpt: _FileExcerpt) -> Pcm:
        chunks, sample_count = [], 0
        with (
            excerpt.path.open("rb") as file,
            closing(decode_file(file, SAMPLE_RATE, math.inf)) as decoded_chunks,
        ):
            for pcm in decoded_chunks:
                chunks.append(pcm[max(excerpt.start_sample - sample_count, 0) :].copy())
                sample_count += len(pcm)
                if sample_count >= excerpt.start_sample + self._clip_samples:
                    break
        if sample_count <= excerpt.start_sample:
            duration_seconds = sample_count / SAMPLE_RATE
            raise BadInput(f"the voice's offset is past its end, at {duration_seconds:.1f} s", "voice")
        return np.concatenate(chunks)

    def _resize_clip(self, pcm: Pcm) -> Tensor:
        """A short clip is repeated, because zero padding would skew the encoder's loudness normalization."""
        clip = torch.from_numpy(np.resize(pcm, self._clip_samples))
        if not clip.std() > 0:
            raise BadInput("the voice's recording is silent", "voice")
        return clip
