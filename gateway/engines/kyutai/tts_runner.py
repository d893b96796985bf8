"""One batched step of a Kyutai TTS model, for the Tts module and the built-in tts.py."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple, Protocol

import torch
from torch import Tensor

from gateway.engines.kyutai.audio_decoder import BatchAudioDecoder
from gateway.engines.kyutai.delay_pattern import OutputDelayBuffer, stack_tokens
from gateway.engines.kyutai.guidance import GuidedBatch
from gateway.engines.kyutai.sampling import SamplingState, sample_tokens
from gateway.engines.kyutai.tokenizer import PAD_TOKEN
from gateway.nn.cross_attention import CrossAttentionSource
from gateway.nn.embedding import NO_TOKEN
from gateway.nn.lm import LanguageModel
from gateway.streams import Pcm, SamplingParams

_PROFILE_TOP_K = 250


class TextPolicy(Protocol):
    """A state machine that chooses the text token of each step."""

    token: int  # the input of the next step

    def advance(self, sampled_token: int) -> None:
        """Set `token`, given the token that was sampled from the model."""


class Conditioning(NamedTuple):
    condition: Tensor | None  # added to each input
    source: CrossAttentionSource | None  # read by cross-attention


@dataclass(slots=True)
class TtsSequence[Policy: TextPolicy]:
    """One utterance in progress."""

    slot: int
    text: Policy
    delay_buffer: OutputDelayBuffer
    text_sampling: SamplingState
    audio_sampling: SamplingState
    cfg_alpha: float | None  # None: no guidance, so no unconditional row
    codes: list[int] | None = None  # the frame that the latest step completed
    pcm: Pcm | None = None  # `codes`, decoded

    @property
    def is_generating_audio(self) -> bool:
        """False during the initial text-only steps, which skip the depformer and Mimi."""
        return self.delay_buffer.is_generating


class TtsBatchRunner:
    """A guided sequence also uses model slot `batch_size + slot`, for its unconditional row.

    With `guides_text`, as in moshi-server's Tts module, that row reads the text, and guidance also applies
    to the text logits. Without it, as in `moshi`, the row reads only the start token.
    """

    def __init__(
        self,
        model: LanguageModel,
        decoder: BatchAudioDecoder,
        batch_size: int,
        *,
        acoustic_delay: int,
        text_delay: int,
        guides_text: bool,
        padding_bonus: float = 0.0,
    ) -> None:
        """`text_delay` counts the steps from a text token to its audio. `padding_bonus` is a logit bias."""
        assert model.depformer
        self._model, self._depformer, self._decoder = model, model.depformer, decoder
        self._batch_size, self._guides_text, self._padding_bonus = batch_size, guides_text, padding_bonus
        self._acoustic_delay, self._text_delay = acoustic_delay, text_delay
        self._unused_codebook_count = model.config.audio_codebooks - model.depformer.slice_count

    @property
    def delay_steps(self) -> int:
        """Steps from a text token to the completed frame of its audio."""
        return self._text_delay + self._acoustic_delay

    def profile_step(self, batch_size: int, source: CrossAttentionSource | None) -> None:
        """Run the model at full context, the depformer and Mimi on the first `batch_size` slots."""
        slots = list(range(batch_size))
        for slot in slots:
            self._model.reset(slot, source=source)
        self._model.set_full_context(slots)
        tokens = torch.zeros(batch_size, self._model.config.audio_codebooks, dtype=torch.long)
        hidden = self._model.step(slots, tokens[:, 0], tokens).hidden
        sampling = SamplingState(SamplingParams(), temperature=1, top_k=_PROFILE_TOP_K, seed=0)
        GuidedBatch([None] * batch_size).sample_audio(
            self._depformer, hidden, tokens[:, 0], [sampling] * batch_size
        )
        self._decoder.decode(slots, [[0] * self._depformer.slice_count] * batch_size)

    def start_sequence[Policy: TextPolicy](
        self,
        slot: int,
        text: Policy,
        conditioning: Conditioning,
        *,
        text_sampling: SamplingState,
        audio_sampling: SamplingState,
        guidance: tuple[float, Conditioning] | None,
    ) -> TtsSequence[Policy]:
        """`guidance` is the CFG alpha, and the conditioning of the unconditional row."""
        self._model.reset(slot, condition=conditioning.condition, source=conditioning.source)
        cfg_alpha = None
        if guidance:
            cfg_alpha, (null_condition, null_source) = guidance
            self._model.reset(self._batch_size + slot, condition=null_condition, source=null_source)
        self._decoder.reset(slot)
        pad_token = self._model.config.audio_vocab_size - 1
        delay_buffer = OutputDelayBuffer(
            self._depformer.slice_count, pad_token, self._acoustic_delay, self._text_delay
        )
        return TtsSequence(slot, text, delay_buffer, text_sampling, audio_sampling, cfg_alpha)

    def release_slot(self, slot: int) -> None:
        """Drop the slot's reference to its cross-attention source, so that the memory can be freed."""
        self._model.reset(slot)

    def step[Policy: TextPolicy](self, sequences: Sequence[TtsSequence[Policy]]) -> None:
        """Advance the `text` of each sequence, and set its `codes` and `pcm`."""
        guided = [sequence for sequence in sequences if sequence.cfg_alpha is not None]
        rows = [*sequences, *guided]
        slots = [sequence.slot for sequence in sequences]
        inputs = stack_tokens([self._build_input_tokens(sequence) for sequence in rows])
        if not self._guides_text:
            for row_index, sequence in enumerate(guided, len(sequences)):
                if sequence.delay_buffer.step_count:
                    inputs[row_index, 0] = NO_TOKEN
        unconditional_slots = [self._batch_size + sequence.slot for sequence in guided]
        output = self._model.step(slots + unconditional_slots, inputs[:, 0], inputs[:, 1:])

        for sequence, token in zip(sequences, self._sample_text(sequences, output.text_logits), strict=True):
            sequence.text.advance(token)

        generating = [sequence for sequence in sequences if sequence.is_generating_audio]
        row_indices = [index for index, sequence in enumerate(rows) if sequence.is_generating_audio]
        hidden = output.hidden if len(row_indices) in (0, len(rows)) else output.hidden[row_indices]
        audio_tokens = iter(self._sample_audio(generating, hidden) if generating else ())
        frames = [
            sequence.delay_buffer.push_tokens(next(audio_tokens) if sequence.is_generating_audio else None)
            for sequence in sequences
        ]
        for sequence, codes, pcm in zip(sequences, frames, self._decoder.decode(slots, frames), strict=True):
            sequence.codes, sequence.pcm = codes, pcm

    def _build_input_tokens[Policy: TextPolicy](self, sequence: TtsSequence[Policy]) -> list[int]:
        tokens = [sequence.text.token, *sequence.delay_buffer.get_input_tokens()]
        if self._unused_codebook_count:
            tokens += [sequence.delay_buffer.filler_token] * self._unused_codebook_count
        return tokens

    def _sample_text[Policy: TextPolicy](
        self, sequences: Sequence[TtsSequence[Policy]], logits: Tensor
    ) -> list[int]:
        if self._padding_bonus:
            logits = logits.clone()
            logits[:, PAD_TOKEN] += self._padding_bonus
        states = [sequence.text_sampling for sequence in sequences]
        if not self._guides_text:
            return sample_tokens(logits[: len(sequences)], states).tolist()
        return (
            GuidedBatch([sequence.cfg_alpha for sequence in sequences]).sample_text(logits, states).tolist()
        )

    def _sample_audio[Policy: TextPolicy](
        self, sequences: list[TtsSequence[Policy]], hidden: Tensor
    ) -> list[list[int]]:
        """`hidden` has the rows of `sequences`, followed by their unconditional rows."""
        batch = GuidedBatch([sequence.cfg_alpha for sequence in sequences])
        text_tokens = torch.tensor([sequence.text.token for sequence in sequences])
        states = [sequence.audio_sampling for sequence in sequences]
        return batch.sample_audio(self._depformer, hidden, text_tokens, states).tolist()
