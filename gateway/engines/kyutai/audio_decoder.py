"""Decodes the frames that a language model generates, and sends them to their streams."""

from collections.abc import Sequence
from dataclasses import dataclass

import torch

from gateway.engines.base import EngineStream
from gateway.engines.kyutai.delay_pattern import stack_tokens
from gateway.nn.checkpoints import Weights
from gateway.nn.mimi import MimiDecoder
from gateway.nn.precision import select_dtype
from gateway.streams import Audio, Pcm


class BatchAudioDecoder:
    def __init__(
        self,
        weights: Weights,
        slot_count: int,
        codebook_count: int,
        device: torch.device,
        model_dtype: str | None,
    ) -> None:
        """Runs in the language model's `model_dtype`, except f16, whose range is too small for Mimi."""
        dtype = select_dtype("f32" if model_dtype == "f16" else model_dtype, device)
        self._mimi = MimiDecoder(
            weights, slot_count=slot_count, codebook_count=codebook_count, device=device, dtype=dtype
        )

    def reset(self, slot: int) -> None:
        self._mimi.reset(slot)

    def decode(self, slots: Sequence[int], frames: Sequence[list[int] | None]) -> list[Pcm | None]:
        """Return the samples of each slot's frame of codes, or None where it has no frame."""
        codes_by_slot = {slot: codes for slot, codes in zip(slots, frames, strict=True) if codes}
        if not codes_by_slot:
            return [None] * len(slots)
        pcm = self._mimi.step(list(codes_by_slot), stack_tokens(codes_by_slot.values()))
        decoded_frames = iter(pcm.cpu().numpy())
        return [next(decoded_frames) if codes else None for codes in frames]


@dataclass(slots=True)
class AudioSender:
    """Sends frames to `stream`, and ends it after `StreamOptions.max_frames`."""

    stream: EngineStream
    frame_count: int = 0

    def send_frame(self, pcm: Pcm) -> None:
        self.stream.send_nowait(Audio(pcm))
        self.frame_count += 1
        if self.frame_count == self.stream.options.max_frames:
            self.stream.end()
