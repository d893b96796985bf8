"""Conditioning inputs that are fixed at the start of a stream. All are computed in f32."""

from collections.abc import Sequence

import torch
from torch import Tensor

from gateway.nn.checkpoints import Weights
from gateway.nn.config import ContinuousConfig, LmConfig, LutConfig
from gateway.nn.mimi import MimiEncoder
from gateway.nn.positions import compute_sin_embedding
from gateway.nn.precision import TensorOptions
from gateway.nn.shapes import CONDITIONERS_PREFIX, SPEAKER_CONDITIONER_PREFIX

_CPU_F32 = TensorOptions(torch.device("cpu"), torch.float32)
_SPEAKER_CLIP_STD = 0.08
_SPEAKER_PADDING_FRAMES = 125
_SPEAKER_MAX_PERIOD = 10_000


class Conditioners:
    """Condition vectors [d_model], which are added to every input of a stream. They can be summed."""

    def __init__(self, config: LmConfig, weights: Weights) -> None:
        self._configs = config.conditioners
        self._weights = {
            name.removeprefix(f"{CONDITIONERS_PREFIX}."): _CPU_F32.copy_to_device(tensor)
            for name, tensor in weights.items()
            if name.startswith(CONDITIONERS_PREFIX)
        }

    def embed_category(self, name: str, value: str) -> Tensor:
        config = self._get_config(name)
        if not isinstance(config, LutConfig):
            raise ValueError(f"conditioner {name!r} takes a number, not {value!r}")
        if value not in config.possible_values:
            raise ValueError(f"conditioner {name!r} takes {', '.join(config.possible_values)}, not {value!r}")
        embedding = self._weights[f"{name}.embed.weight"][config.possible_values.index(value)]
        return self._weights[f"{name}.output_proj.weight"] @ embedding

    def embed_scalar(self, name: str, value: float) -> Tensor:
        config = self._get_config(name)
        if not isinstance(config, ContinuousConfig):
            raise ValueError(f"conditioner {name!r} takes {', '.join(config.possible_values)}, not {value!r}")
        position = torch.tensor(value * config.scale_factor, dtype=torch.float64)
        embedding = compute_sin_embedding(position, config.dim, config.max_period)
        return self._weights[f"{name}.output_proj.weight"] @ embedding

    def get_padding(self, name: str) -> Tensor:
        """Return the learned vector that represents an absent value."""
        self._get_config(name)
        return self._weights[f"{name}.learnt_padding"].flatten().clone()

    def _get_config(self, name: str) -> LutConfig | ContinuousConfig:
        if name not in self._configs:
            raise ValueError(
                f"unknown conditioner {name!r}: the model has {', '.join(self._configs) or 'none'}"
            )
        return self._configs[name]


class SpeakerEncoder:
    """Encodes reference clips into the cross-attention source [length, dim] of a TTS model."""

    def __init__(self, weights: Weights, mimi: MimiEncoder, max_speakers: int) -> None:
        self._projection = _CPU_F32.copy_to_device(
            weights[f"{SPEAKER_CONDITIONER_PREFIX}.output_proj.weight"]
        )
        self._padding = _CPU_F32.copy_to_device(weights[f"{SPEAKER_CONDITIONER_PREFIX}.learnt_padding"][0])
        self._mimi, self._max_speakers = mimi, max_speakers

    def encode(self, clips: Sequence[Tensor]) -> Tensor:
        """Encode one clip [samples] per speaker, all of one length. Excess clips are ignored."""
        clips = clips[: self._max_speakers]
        if len({clip.shape for clip in clips}) != 1:
            raise ValueError("expected one or more speaker clips, all of the same length")
        # A single voice is passed once per speaker, and encoded only once.
        embeddings_by_clip = {clip: self._encode_clip(clip) for clip in set(clips)}
        embeddings = [embeddings_by_clip[clip] for clip in clips]
        padding = self._padding.expand((self._max_speakers - len(embeddings)) * len(embeddings[0]), -1)
        return _add_position_embedding(torch.cat([*embeddings, padding]))

    def _encode_clip(self, clip: Tensor) -> Tensor:
        clip_std = clip.std(correction=0)
        if not clip_std > 0:
            raise ValueError("a speaker clip is silent or has non-finite samples")
        return self._mimi.encode_to_latent(clip * _SPEAKER_CLIP_STD / clip_std).cpu() @ self._projection.T

    def build_unconditional_source(self) -> Tensor:
        """Return the unconditional source, for classifier-free guidance."""
        return _add_position_embedding(self._padding.expand(self._max_speakers * _SPEAKER_PADDING_FRAMES, -1))


def _add_position_embedding(source: Tensor) -> Tensor:
    return source + compute_sin_embedding(torch.arange(len(source)), source.shape[1], _SPEAKER_MAX_PERIOD)
