"""Interleaves the generation of several sentences on one model, one patch at a time.

voxcpm supports one request at a time: it stores the KV caches on the model, patches the `forward` of the
vocoder's convolutions to keep their state, and samples from torch's global RNG. Here each sentence owns all
three, and swaps them in for each of its patches.
"""

from collections.abc import Generator
from contextlib import closing
from itertools import count
from typing import Any

import torch
from torch import Tensor

from gateway.errors import GatewayError

type PromptCache = dict[str, Any]  # voxcpm's encoding of a voice

_MAX_PATCHES_PER_TOKEN, _EXTRA_PATCHES = 6, 10  # voxcpm's own limit on a sentence


def generate_patches(
    model: Any, text: str, prompt: PromptCache | None, seed: int, max_patches: int, **generation_kwargs: float
) -> Generator[tuple[Tensor, Tensor]]:
    """Yield each patch's samples [n], and its latents [1, frames, size] for use in a later prompt.

    Raises GatewayError if the model has not predicted the end of `text` within the patch limit.
    """
    limit_name = f"the module's max_patches={max_patches}"
    text_limit = _MAX_PATCHES_PER_TOKEN * len(model.text_tokenizer(text)) + _EXTRA_PATCHES
    if text_limit < max_patches:
        max_patches, limit_name = text_limit, f"the limit of {text_limit} patches for its length"
    transformers = model.base_lm, model.residual_lm
    # Attention reads the whole KV cache at each step, so the smallest sufficient one is also the fastest.
    cache_length = _count_prompt_positions(model, text, prompt) + max_patches + 1
    for transformer in transformers:
        transformer.setup_cache(1, cache_length, model.device, model.stop_head.weight.dtype)
    kv_caches = [transformer.kv_cache for transformer in transformers]
    layers = list(model.audio_vae.decoder.modules())
    patched_forwards: list[Any] = [None] * len(layers)
    device = torch.device(model.device)
    rng_state = torch.Generator(device).manual_seed(seed).get_state()
    device_module: Any = torch if device.type == "cpu" else torch.get_device_module(device)
    device_args = () if device.type == "cpu" else (device,)

    # voxcpm stops silently at its two limits. Both are raised, so that an extra patch reveals truncation.
    stream = model.generate_with_prompt_cache_streaming(
        target_text=text,
        prompt_cache=prompt,
        max_len=max_patches + 1,
        retry_badcase_ratio_threshold=_MAX_PATCHES_PER_TOKEN + 1,
        **generation_kwargs,
    )
    with closing(stream):
        for index in count():
            for transformer, cache in zip(transformers, kv_caches, strict=True):
                transformer.kv_cache = cache
            for layer, forward in zip(layers, patched_forwards, strict=True):
                if forward:
                    vars(layer)["forward"] = forward
            device_module.set_rng_state(rng_state, *device_args)
            patch = next(stream, None)
            rng_state = device_module.get_rng_state(*device_args)
            patched_forwards = [vars(layer).pop("forward", None) for layer in layers]
            if patch is None:
                return
            if index == max_patches:
                raise GatewayError(f"the speech is incomplete: a sentence exceeds {limit_name}")
            audio, _, latents = patch
            yield audio[0], latents[-1][0]


def _count_prompt_positions(model: Any, text: str, prompt: PromptCache | None) -> int:
    """Count the text tokens, the audio patches and three special tokens."""
    prompt = prompt or {}
    patch_count = sum(len(prompt.get(key, ())) for key in ("ref_audio_feat", "audio_feat"))
    return len(model.text_tokenizer(prompt.get("prompt_text", "") + text)) + patch_count + 3
