"""The engine of the Asr and BatchedAsr modules: Kyutai's streaming speech to text."""

from collections.abc import Callable

import numpy as np
import torch
from torch import Tensor

from gateway.config.modules.kyutai import AsrConfig, BatchedAsrConfig
from gateway.engines.base import EngineContext, EngineStream, FrameEngine
from gateway.engines.device import select_torch_device
from gateway.engines.kyutai.frame_buffer import FrameBuffer
from gateway.engines.kyutai.loading import (
    describe_runtime,
    load_codec_weights,
    load_matching_tokenizer,
    load_model,
    resolve_languages,
)
from gateway.engines.kyutai.model_config import build_model_config
from gateway.engines.kyutai.sampling import SamplingState
from gateway.engines.kyutai.stt_runner import SttModelRunner
from gateway.engines.kyutai.token_dumps import BatchDump, DumpWriter, RequestDump
from gateway.engines.kyutai.tokenizer import WORD_BOUNDARY_TOKEN
from gateway.engines.kyutai.word_assembler import WordAssembler
from gateway.nn.lm import LanguageModel
from gateway.nn.mimi import MimiEncoder
from gateway.streams import Capabilities, FrameProcessed, SamplingParams


class SttStreamState(FrameBuffer):
    def __init__(
        self,
        stream: EngineStream,
        slot: int,
        config: AsrConfig,
        runner: SttModelRunner,
        decode: Callable[[list[int]], str],
        dump: RequestDump | None,
    ) -> None:
        super().__init__(stream, config.delay_steps, config.silence_prefix_seconds)
        self.slot, self.dump, self._runner = slot, dump, runner
        self.sampling = _create_sampling_state(config, stream.options.sampling)
        self._word_assembler = WordAssembler(decode, stream.send_nowait)
        self.on_reset()

    def on_reset(self) -> None:
        self._runner.reset(self.slot)
        self._word_assembler.reset()

    def has_pending_word(self) -> bool:
        return bool(self._word_assembler.pending_tokens)

    def flush_pending_word(self) -> None:
        self._word_assembler.add_token(WORD_BOUNDARY_TOKEN, self.output_time)

    def send_step_events(self, token: int, pause_probabilities: list[float]) -> None:
        if pause_probabilities and self.stream.options.live and not self.is_frame_padded:
            self.stream.send_nowait(
                FrameProcessed(self.step_count, pause_probabilities, self.buffered_samples)
            )
        if self.step_count >= self.delay_steps:
            self._word_assembler.add_token(token, self.output_time)
        self.send_due_markers()


class KyutaiStt(FrameEngine[SttStreamState]):
    def __init__(self, config: AsrConfig, context: EngineContext) -> None:
        self._config = config
        self._dump_writer = DumpWriter(context, "asr", "log_requests") if config.log_requests else None
        self._batch_dump = None
        is_batched = isinstance(config, BatchedAsrConfig)
        if is_batched and config.log_frequency_s:
            writer = DumpWriter(context, "asr", "log_frequency_s")
            self._batch_dump = BatchDump(writer, config.slot_count, config.log_frequency_s)
        self._tokenizer = load_matching_tokenizer(config)
        device, codebook_count = select_torch_device(context), config.model.audio_codebooks
        codec_weights = load_codec_weights(config, codebook_count)
        encoder = MimiEncoder(
            codec_weights,
            slot_count=config.slot_count,
            codebook_count=codebook_count,
            device=device,
            pad_with_zeros=is_batched,
        )
        model = load_model(config, build_model_config(config.model), device)
        self._runner = SttModelRunner(
            model, encoder, config.slot_count, _compute_delay_condition(config, model)
        )
        self.capabilities = Capabilities(
            languages=resolve_languages(config.languages, config.model.text_out_vocab_size),
            details={"silence_prefix_s": config.silence_prefix_seconds},
            runtime=describe_runtime(config, device),
        )

    def profile_step(self, batch_size: int) -> None:
        self._runner.profile_step(batch_size, _create_sampling_state(self._config, SamplingParams()))

    def open_stream(self, stream: EngineStream, slot: int) -> SttStreamState:
        config, writer = self._config, self._dump_writer
        dump = RequestDump(writer, config.model.audio_codebooks, stream.options) if writer else None
        return SttStreamState(stream, slot, config, self._runner, self._tokenizer.decode, dump)

    def prepare_step(self, state: SttStreamState) -> bool:
        return state.prepare_frame()

    def step(self, states: list[SttStreamState]) -> None:
        states = sorted(states, key=lambda state: state.slot)  # so that the models need not reorder rows
        slots = [state.slot for state in states]
        self._dump_input_tokens(states, slots)
        pcm = torch.from_numpy(np.stack([state.pop_frame() for state in states]))
        tokens, pause_probabilities = self._runner.step(slots, pcm, [state.sampling for state in states])
        for state, token, probabilities in zip(states, tokens, pause_probabilities, strict=True):
            state.send_step_events(token, probabilities)

    def close_stream(self, state: SttStreamState) -> None:
        if state.dump:
            state.dump.save(text_shape=(1, -1))

    def _dump_input_tokens(self, states: list[SttStreamState], slots: list[int]) -> None:
        if self._batch_dump:
            self._batch_dump.record_step(slots, self._runner.input_tokens[slots].numpy())
        for state in states:
            if state.dump:
                text_token, *audio_tokens = self._runner.input_tokens[state.slot].tolist()
                state.dump.record_step(text_token, audio_tokens)


def _create_sampling_state(config: AsrConfig, params: SamplingParams) -> SamplingState:
    return SamplingState(params, temperature=config.temperature, top_k=None, seed=None)


def _compute_delay_condition(config: AsrConfig, model: LanguageModel) -> Tensor | None:
    if not config.model.conditioners:
        return None
    if config.conditioning_delay is None:
        return model.conditioners.get_padding("delay")
    return model.conditioners.embed_scalar("delay", -config.conditioning_delay)
