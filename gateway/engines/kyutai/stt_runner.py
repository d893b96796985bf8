"""One batched step of a Kyutai STT model: a frame of audio in, a text token out."""

from collections.abc import Sequence

import torch
from torch import Tensor

from gateway.engines.kyutai.sampling import SamplingState, sample_tokens
from gateway.nn.lm import LanguageModel
from gateway.nn.mimi import MimiEncoder
from gateway.streams import FRAME_SAMPLES


class SttModelRunner:
    def __init__(
        self, model: LanguageModel, encoder: MimiEncoder, slot_count: int, condition: Tensor | None
    ) -> None:
        self._model, self._encoder, self._condition = model, encoder, condition
        config = model.config
        self._start_tokens = torch.tensor(
            [config.text_in_vocab_size - 1, *[config.audio_vocab_size - 1] * config.audio_codebooks]
        )
        # The input of each slot's next step: its last text token, then the codes of its last frame.
        self.input_tokens = self._start_tokens.repeat(slot_count, 1)

    def reset(self, slot: int) -> None:
        self._model.reset(slot, condition=self._condition)
        self._encoder.reset(slot)
        self.input_tokens[slot] = self._start_tokens

    def profile_step(self, batch_size: int, sampling: SamplingState) -> None:
        """Run a step at full context on the first `batch_size` slots."""
        slots = list(range(batch_size))
        self._model.set_full_context(slots)
        self._encoder.set_full_context(slots)
        self.step(slots, torch.zeros(batch_size, FRAME_SAMPLES), [sampling] * batch_size)

    def step(
        self, slots: list[int], pcm: Tensor, sampling_states: Sequence[SamplingState]
    ) -> tuple[list[int], list[list[float]]]:
        """Map `pcm` [n, 1920] to each row's text token, and its pause probability from each extra head."""
        inputs = self.input_tokens[slots]
        output = self._model.step(slots, inputs[:, 0], inputs[:, 1:])
        text_tokens = sample_tokens(output.text_logits, sampling_states)
        tokens = torch.cat([text_tokens[:, None], self._encoder.step(slots, pcm)], 1).cpu()
        self.input_tokens[slots] = tokens
        heads = output.head_probabilities
        return tokens[:, 0].tolist(), [[] for _ in slots] if heads is None else heads[:, :, 0].tolist()
