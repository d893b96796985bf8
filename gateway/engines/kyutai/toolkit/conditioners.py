"""Computes a checkpoint's conditioning from a speaker and a CFG coefficient."""

from functools import lru_cache
from typing import Any

import torch
from safetensors import safe_open
from torch import Tensor

from gateway.engines.kyutai.toolkit.checkpoint import Checkpoint
from gateway.engines.kyutai.toolkit.speakers import LATENT_DIM, SPEAKER_KEY, Speaker
from gateway.nn.cross_attention import CrossAttentionSource
from gateway.nn.lm import LanguageModel

_SPEAKER_POSITION_COUNT = 5  # the unused positions are masked
_DEFAULT_LATENT_FRAMES = 125  # as in the published voices
DEFAULT_SOURCE_LENGTH = _SPEAKER_POSITION_COUNT * _DEFAULT_LATENT_FRAMES
_SOURCE_CACHE_SIZE = 8  # for the 1.6b model, each is 80 MB and takes a second to compute on a CPU


class MoshiConditioners:
    """Runs the conditioners of `moshi`, on the CPU and in f32.

    `moshi` is imported on use, so that voice.py runs without it.
    """

    def __init__(self, checkpoint: Checkpoint) -> None:
        from moshi.models.loaders import get_condition_fuser, get_conditioner_provider

        values: dict[str, Any] = {"conditioners": {}, **checkpoint.config_json}
        provider = get_conditioner_provider(values["dim"], "cpu", values).requires_grad_(False)
        self._fuser = get_condition_fuser({"fuser": values.get("fuser") or {}})
        with safe_open(checkpoint.fetch_lm_file(), "pt") as tensors:
            for name, parameter in provider.named_parameters("condition_provider"):
                parameter.copy_(tensors.get_tensor(name))
        self._conditioners = conditioners = provider.conditioners
        self.has_speakers = SPEAKER_KEY in conditioners
        # A model with distilled guidance takes one of these coefficients, by its label, as a condition.
        labels = conditioners["cfg"].tokenizer.possible_values if "cfg" in conditioners else ()
        self.distilled_cfg_values: dict[float, str] = {float(label): label for label in labels}
        self._project_speaker_cached = lru_cache(_SOURCE_CACHE_SIZE)(self._project_speaker)

    def compute_condition(self, cfg_coef: float | None) -> Tensor | None:
        """Return the vector that is added to each input."""
        return self._sum_conditions({"control": "ok", "cfg": self.distilled_cfg_values.get(cfg_coef or 0)})

    def compute_null_condition(self) -> Tensor | None:
        return self._sum_conditions({})

    def get_source(self, model: LanguageModel, speaker: Speaker | None) -> CrossAttentionSource | None:
        """Return the cross-attention source of `speaker`. None selects the null source."""
        if speaker and not speaker.is_cacheable:
            return self._project_speaker(model, speaker)
        return self._project_speaker_cached(model, speaker)

    def clear_cache(self) -> None:
        self._project_speaker_cached.cache_clear()

    def _sum_conditions(self, labels: dict[str, str | None]) -> Tensor | None:
        conditions = {}
        for name in self._fuser.fuse2cond["sum"]:
            conditioner = self._conditioners[name]
            conditions[name] = conditioner(conditioner.prepare([labels.get(name)]))
        total = self._fuser.get_sum(conditions)
        return None if total is None else total.flatten()

    def _project_speaker(self, model: LanguageModel, speaker: Speaker | None) -> CrossAttentionSource | None:
        from moshi.conditioners import TensorCondition

        if not self.has_speakers:
            return None
        frame_count = speaker.latent.shape[2] if speaker else _DEFAULT_LATENT_FRAMES
        latents = torch.zeros(_SPEAKER_POSITION_COUNT, frame_count, LATENT_DIM)
        mask = torch.zeros(_SPEAKER_POSITION_COUNT, frame_count, dtype=torch.bool)
        if speaker:
            latents[: speaker.repeat_count], mask[: speaker.repeat_count] = speaker.latent.mT, True
        condition = TensorCondition(latents.view(1, -1, LATENT_DIM), mask.view(1, -1))
        sources = self._fuser.get_cross({SPEAKER_KEY: self._conditioners[SPEAKER_KEY](condition)})
        return model.project_source(sources[0])
