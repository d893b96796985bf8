"""The engine of the Tts module: Kyutai's streaming text to speech, with a voice by cross-attention."""

from dataclasses import dataclass
from functools import lru_cache

import numpy as np
from numpy.typing import NDArray
from torch import Tensor

from gateway.config.modules.kyutai import TtsConfig
from gateway.engines.base import EngineContext, EngineStream, FrameEngine
from gateway.engines.device import select_torch_device
from gateway.engines.kyutai.audio_decoder import AudioSender, BatchAudioDecoder
from gateway.engines.kyutai.loading import (
    describe_runtime,
    load_codec_weights,
    load_matching_tokenizer,
    load_model,
    resolve_languages,
)
from gateway.engines.kyutai.model_config import build_generator_config
from gateway.engines.kyutai.sampling import SamplingState
from gateway.engines.kyutai.text_state_machine import TextStateMachine
from gateway.engines.kyutai.token_dumps import DumpWriter, RequestDump
from gateway.engines.kyutai.tts_runner import Conditioning, TtsBatchRunner, TtsSequence
from gateway.engines.kyutai.voices import VoiceSources
from gateway.errors import BadInput, SetupError
from gateway.nn.cross_attention import CrossAttentionSource
from gateway.streams import Capabilities, EndOfInput, SamplingParams, SpeakerEmbedding, Text, VoiceClip

_DEFAULT_SEED, _DEFAULT_TEMPERATURE, _DEFAULT_TOP_K = 42, 0.8, 250
_PROJECTION_CACHE_SIZE = 4  # each projected voice is about as large as a stream's KV cache


@dataclass(slots=True)
class TtsStreamState:
    stream: EngineStream
    slot: int
    text: TextStateMachine
    audio_sender: AudioSender
    dump: RequestDump | None
    named_source: Tensor | None  # the source of `options.voice` when the stream was opened
    client_source: Tensor | None = None  # from a `SpeakerEmbedding`
    sequence: TtsSequence[TextStateMachine] | None = None  # started at the first word, which fixes the voice
    is_input_ended: bool = False


class KyutaiTts(FrameEngine[TtsStreamState]):
    def __init__(self, config: TtsConfig, context: EngineContext) -> None:
        assert config.model.depformer
        self._config, device = config, select_torch_device(context)
        self._dump_writer = DumpWriter(context, "tts", "log_requests") if config.log_requests else None
        self._codebook_count = codebook_count = config.model.depformer.num_slices
        self._tokenizer = load_matching_tokenizer(config)
        self._voices = VoiceSources(config, device)
        voice_names = self._voices.list_names()
        if config.default_voice is not None and config.default_voice not in voice_names:
            raise SetupError(f"default_voice: {config.default_voice!r} is in neither voices nor voice_dir")
        self.capabilities = Capabilities(
            languages=resolve_languages(config.languages, config.model.text_out_vocab_size),
            voices=dict.fromkeys(voice_names),
            default_voice=config.default_voice or next(iter(voice_names), None),
            cloning=True,
            runtime=describe_runtime(config, device),
        )
        decoder = BatchAudioDecoder(
            load_codec_weights(config, codebook_count),
            config.slot_count,
            codebook_count,
            device,
            config.dtype_override,
        )
        model_config = build_generator_config(config.model, codebook_count)
        model = load_model(
            config, model_config, device, slots_per_stream=2, max_source_length=self._voices.max_length
        )
        self._condition = (
            model.conditioners.embed_category(*config.CONDITION) if config.model.conditioners else None
        )
        self._project_source = model.project_source
        self._project_source_cached = lru_cache(_PROJECTION_CACHE_SIZE)(model.project_source)
        null_source = model.project_source(self._voices.null_source)
        self._null_conditioning = Conditioning(self._condition, null_source)
        self._runner = TtsBatchRunner(
            model,
            decoder,
            config.slot_count,
            acoustic_delay=config.generation.acoustic_delay,
            text_delay=config.generation.text_audio_delay_in_tokens,
            guides_text=True,
        )

    def profile_step(self, batch_size: int) -> None:
        self._runner.profile_step(batch_size, self._null_conditioning.source)

    def add_voice(self, clip: VoiceClip) -> None:
        self._voices.add_voice(clip)

    def remove_voice(self, name: str) -> None:
        self._voices.remove_voice(name)
        self._project_source_cached.cache_clear()

    def embed_voice_files(self, files: list[str]) -> NDArray[np.float32]:
        return self._voices.encode_files(files).numpy()

    def open_stream(self, stream: EngineStream, slot: int) -> TtsStreamState:
        writer = self._dump_writer
        return TtsStreamState(
            stream,
            slot,
            TextStateMachine(self._config.generation, self._tokenizer.encode),
            AudioSender(stream),
            RequestDump(writer, self._codebook_count, stream.options) if writer else None,
            self._voices.get_named_source(stream.options.voice),
        )

    def prepare_step(self, state: TtsStreamState) -> bool:
        stream, text = state.stream, state.text
        while not text.prepare_token():
            if state.is_input_ended:
                stream.end()
            if stream.is_ended or not stream.inbox:
                return False
            match message := stream.recv_nowait():
                case Text():
                    text.add_text(message)
                case SpeakerEmbedding(values) if not state.sequence:
                    state.client_source = self._voices.parse_embedding(values)
                case EndOfInput():
                    text.pad_to_end()
                    state.is_input_ended = True
        if not state.sequence:
            state.sequence = self._start_sequence(state)
        return True

    def step(self, states: list[TtsStreamState]) -> None:
        states = sorted(states, key=lambda state: state.slot)  # so that the models need not reorder rows
        sequences = [state.sequence for state in states if state.sequence]
        self._runner.step(sequences)
        for state, sequence in zip(states, sequences, strict=True):
            if word := state.text.finished_word:
                state.stream.send_nowait(word)
            if state.dump:
                state.dump.record_step(state.text.token, sequence.codes or [0] * self._codebook_count)
                if word:
                    state.dump.metadata.setdefault("texts", []).append(word.text)
            if sequence.pcm is not None:
                state.audio_sender.send_frame(sequence.pcm)

    def close_stream(self, state: TtsStreamState) -> None:
        self._runner.release_slot(state.slot)
        if state.dump:
            state.dump.save()

    def _start_sequence(self, state: TtsStreamState) -> TtsSequence[TextStateMachine]:
        params = state.stream.options.sampling
        sampling, cfg_alpha = _create_sampling_state(params), params.cfg_alpha
        return self._runner.start_sequence(
            state.slot,
            state.text,
            Conditioning(self._condition, self._project_voice(state)),
            text_sampling=sampling,
            audio_sampling=sampling,
            guidance=None if cfg_alpha is None or cfg_alpha == 1 else (cfg_alpha, self._null_conditioning),
        )

    def _project_voice(self, state: TtsStreamState) -> CrossAttentionSource:
        if state.client_source is not None:  # private to this stream, so it is not cached
            return self._project_source(state.client_source)
        if state.named_source is not None:
            return self._project_source_cached(state.named_source)
        if name := state.stream.options.voice:
            return self._project_source_cached(self._voices.encode_files([name, name]))
        raise BadInput("voice is required, because this module has no default voice", "voice")


def _create_sampling_state(params: SamplingParams) -> SamplingState:
    return SamplingState(params, temperature=_DEFAULT_TEMPERATURE, top_k=_DEFAULT_TOP_K, seed=_DEFAULT_SEED)
