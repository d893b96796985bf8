"""The engine of the Lm module: Moshi, a full-duplex speech model."""

import codecs
from dataclasses import dataclass

import numpy as np
import torch
from sentencepiece import SentencePieceProcessor

from gateway.config.modules.kyutai import LmModuleConfig
from gateway.engines.base import EngineContext, EngineStream, FrameEngine
from gateway.engines.device import select_torch_device
from gateway.engines.kyutai.audio_decoder import AudioSender, BatchAudioDecoder
from gateway.engines.kyutai.delay_pattern import InputDelayBuffer, OutputDelayBuffer, stack_tokens
from gateway.engines.kyutai.frame_buffer import FrameBuffer
from gateway.engines.kyutai.guidance import GuidedBatch
from gateway.engines.kyutai.loading import (
    describe_runtime,
    load_codec_weights,
    load_matching_tokenizer,
    load_model,
)
from gateway.engines.kyutai.model_config import build_generator_config
from gateway.engines.kyutai.sampling import SamplingState, sample_tokens
from gateway.engines.kyutai.token_dumps import DumpWriter, RequestDump
from gateway.nn.mimi import MimiEncoder
from gateway.streams import FRAME_SAMPLES, Capabilities, SamplingParams, Text

_DEFAULT_SEED, _DEFAULT_TEMPERATURE = 299_792_458, 0.8
_DEFAULT_TEXT_TOP_K, _DEFAULT_AUDIO_TOP_K = 25, 250


class DuplexSequence:
    """The inputs and sampling state of a stream's next step."""

    def __init__(self, config: LmModuleConfig, params: SamplingParams) -> None:
        generation, pad_token = config.gen, config.model.audio_vocab_size - 1
        delay = generation.acoustic_delay
        self.text_token = generation.text_start_token
        self.output_buffer = OutputDelayBuffer(generation.generated_audio_codebooks, pad_token, delay)
        self.input_buffer = InputDelayBuffer(generation.input_audio_codebooks, pad_token, delay)
        self.text_sampling, self.audio_sampling = (
            SamplingState(params, temperature=_DEFAULT_TEMPERATURE, top_k=top_k, seed=_DEFAULT_SEED)
            for top_k in (_DEFAULT_TEXT_TOP_K, _DEFAULT_AUDIO_TOP_K)
        )
        # Two generators with one seed would produce the same numbers.
        self.audio_sampling.generator = self.text_sampling.generator

    def get_input_tokens(self) -> list[int]:
        return [
            self.text_token,
            *self.output_buffer.get_input_tokens(),
            *self.input_buffer.get_input_tokens(),
        ]


@dataclass(slots=True)
class DuplexStreamState:
    stream: EngineStream
    slot: int
    frame_buffer: FrameBuffer
    sequence: DuplexSequence
    utf8_decoder: codecs.IncrementalDecoder  # a character may span several tokens
    audio_sender: AudioSender
    dump: RequestDump | None


class KyutaiDuplex(FrameEngine[DuplexStreamState]):
    def __init__(self, config: LmModuleConfig, context: EngineContext) -> None:
        self._config, device, generation = config, select_torch_device(context), config.gen
        self._dump_writer = DumpWriter(context, "lm", "log_requests") if config.log_requests else None
        output_count, input_count = generation.generated_audio_codebooks, generation.input_audio_codebooks
        self._output_codebook_count, self._codebook_count = output_count, output_count + input_count
        special_tokens = {generation.text_start_token, generation.text_pad_token, generation.text_eop_token}
        tokenizer = load_matching_tokenizer(config)
        self._token_bytes = [
            b"" if token in special_tokens else _get_token_bytes(tokenizer, token)
            for token in range(len(tokenizer))
        ]
        weights = load_codec_weights(config, max(output_count, input_count))
        self._decoder = BatchAudioDecoder(
            weights, config.slot_count, output_count, device, config.dtype_override
        )
        self._encoder = None
        if input_count:
            self._encoder = MimiEncoder(
                weights, slot_count=config.slot_count, codebook_count=input_count, device=device
            )
        self._model = load_model(
            config, build_generator_config(config.model, output_count, input_count), device
        )
        self.capabilities = Capabilities(runtime=describe_runtime(config, device))
        self._condition = None
        if config.model.conditioners:
            self._condition = self._model.conditioners.embed_category(*config.CONDITION)

    def profile_step(self, batch_size: int) -> None:
        slots = list(range(batch_size))
        self._model.set_full_context(slots)
        sequences = [DuplexSequence(self._config, SamplingParams()) for _ in slots]
        self._generate_tokens(slots, sequences, torch.zeros(batch_size, FRAME_SAMPLES))
        self._decoder.decode(slots, [[0] * self._output_codebook_count] * batch_size)

    def open_stream(self, stream: EngineStream, slot: int) -> DuplexStreamState:
        self._model.reset(slot, condition=self._condition)
        self._decoder.reset(slot)
        if self._encoder:
            self._encoder.reset(slot)
        writer = self._dump_writer
        return DuplexStreamState(
            stream,
            slot,
            FrameBuffer(stream, self._config.gen.acoustic_delay),
            DuplexSequence(self._config, stream.options.sampling),
            codecs.getincrementaldecoder("utf-8")(errors="replace"),
            AudioSender(stream),
            RequestDump(writer, self._codebook_count, stream.options) if writer else None,
        )

    def prepare_step(self, state: DuplexStreamState) -> bool:
        return state.frame_buffer.prepare_frame()

    def step(self, states: list[DuplexStreamState]) -> None:
        states = sorted(states, key=lambda state: state.slot)  # so that the models need not reorder rows
        slots = [state.slot for state in states]
        input_pcm = torch.from_numpy(np.stack([state.frame_buffer.pop_frame() for state in states]))
        tokens = self._generate_tokens(slots, [state.sequence for state in states], input_pcm)
        output_frames = []
        for state, (text_token, *audio_tokens) in zip(states, tokens, strict=True):
            sequence = state.sequence
            sequence.text_token = text_token
            output_frame = sequence.output_buffer.push_tokens(audio_tokens[: self._output_codebook_count])
            input_frame = sequence.input_buffer.push_tokens(audio_tokens[self._output_codebook_count :])
            output_frames.append(output_frame)
            if text := state.utf8_decoder.decode(self._token_bytes[text_token]):
                state.stream.send_nowait(Text(text))
            if state.dump:
                state.dump.record_step(text_token, output_frame + input_frame if output_frame else ())
        for state, pcm in zip(states, self._decoder.decode(slots, output_frames), strict=True):
            if pcm is not None:
                state.audio_sender.send_frame(pcm)

    def close_stream(self, state: DuplexStreamState) -> None:
        if state.dump:
            state.dump.save()

    def _generate_tokens(
        self, slots: list[int], sequences: list[DuplexSequence], input_pcm: torch.Tensor
    ) -> list[list[int]]:
        """Return for each row: its text token, its generated audio tokens, and the codes of `input_pcm`."""
        inputs = stack_tokens([sequence.get_input_tokens() for sequence in sequences])
        output = self._model.step(slots, inputs[:, 0], inputs[:, 1:])
        text_tokens = sample_tokens(output.text_logits, [sequence.text_sampling for sequence in sequences])
        assert self._model.depformer
        audio_tokens = GuidedBatch([None] * len(sequences)).sample_audio(
            self._model.depformer,
            output.hidden,
            text_tokens,
            [sequence.audio_sampling for sequence in sequences],
        )
        columns = [text_tokens[:, None], audio_tokens]
        if self._encoder:
            columns.append(self._encoder.step(slots, input_pcm))
        return torch.cat(columns, 1).tolist()


def _get_token_bytes(tokenizer: SentencePieceProcessor, token: int) -> bytes:
    piece: str = tokenizer.id_to_piece(token)
    if tokenizer.is_byte(token):
        return bytes.fromhex(piece[3:5])  # <0xE2>
    return b"" if tokenizer.is_control(token) else piece.replace("▁", " ").encode()
