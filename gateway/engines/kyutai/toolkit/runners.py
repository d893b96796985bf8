"""The STT and TTS runners of the native engines, loaded from a `Checkpoint`."""

from dataclasses import replace

from gateway.engines.kyutai.audio_decoder import BatchAudioDecoder
from gateway.engines.kyutai.loading import build_model
from gateway.engines.kyutai.sampling import SamplingState
from gateway.engines.kyutai.stt_runner import SttModelRunner
from gateway.engines.kyutai.toolkit.checkpoint import Checkpoint
from gateway.engines.kyutai.toolkit.conditioners import DEFAULT_SOURCE_LENGTH, MoshiConditioners
from gateway.engines.kyutai.toolkit.speakers import Speaker
from gateway.engines.kyutai.tts_runner import Conditioning, TextPolicy, TtsBatchRunner, TtsSequence
from gateway.engines.scripts.host import FRAME_RATE
from gateway.errors import SetupError
from gateway.nn.cross_attention import CrossAttentionSource
from gateway.nn.mimi import MimiEncoder
from gateway.nn.precision import TensorOptions, select_dtype
from gateway.streams import SamplingParams

_TEXT_TOP_K, _DEFAULT_AUDIO_TOP_K = 25, 250


class CheckpointSttRunner(SttModelRunner):
    def __init__(self, checkpoint: Checkpoint, batch_size: int) -> None:
        model_config, device = checkpoint.model_config, checkpoint.script_config.select_device()
        if model_config.depformer:
            raise SetupError("the model is not for speech to text: its dep_q is not 0")
        condition = MoshiConditioners(checkpoint).compute_null_condition()
        codebook_count = model_config.audio_codebooks
        encoder = MimiEncoder(
            checkpoint.load_mimi_weights(codebook_count),
            slot_count=batch_size,
            codebook_count=codebook_count,
            device=device,
        )
        tensor_options = TensorOptions(device, select_dtype(checkpoint.script_config.dtype, device))
        model = build_model(
            model_config, checkpoint.load_lm_weights(model_config), tensor_options, batch_size
        )
        super().__init__(model, encoder, batch_size, condition)


class CheckpointTtsRunner(TtsBatchRunner):
    def __init__(
        self,
        checkpoint: Checkpoint,
        conditioners: MoshiConditioners,
        batch_size: int,
        *,
        codebook_count: int,
        padding_bonus: float = 0.0,
    ) -> None:
        model_config, delays = checkpoint.model_config, checkpoint.config_json["delays"]
        assert model_config.depformer
        if delays != [0, 0, *[delays[-1]] * (model_config.audio_codebooks - 1)]:
            raise SetupError("the model's delays must be 0 for text and the first codebook, and equal after")
        self._conditioners = conditioners
        device, dtype_name = checkpoint.script_config.select_device(), checkpoint.script_config.dtype
        decoder = BatchAudioDecoder(
            checkpoint.load_mimi_weights(codebook_count), batch_size, codebook_count, device, dtype_name
        )
        model_config = replace(
            model_config, depformer=replace(model_config.depformer, num_slices=codebook_count)
        )
        model = build_model(
            model_config,
            checkpoint.load_lm_weights(model_config),
            TensorOptions(device, select_dtype(dtype_name, device)),
            batch_size,
            slots_per_stream=1 if conditioners.distilled_cfg_values else 2,
            max_source_length=DEFAULT_SOURCE_LENGTH,
        )
        super().__init__(
            model,
            decoder,
            batch_size,
            acoustic_delay=delays[-1],
            text_delay=int(checkpoint.config_json["tts_config"]["audio_delay"] * FRAME_RATE),
            guides_text=False,
            padding_bonus=padding_bonus,
        )

    def get_null_source(self) -> CrossAttentionSource | None:
        return self._conditioners.get_source(self._model, None)

    def start_utterance[Policy: TextPolicy](
        self, slot: int, text: Policy, speaker: Speaker | None, params: SamplingParams
    ) -> TtsSequence[Policy]:
        """Without `params.temperature`, sampling is greedy. Without `params.cfg_alpha`, it is unguided."""
        conditioners, cfg_alpha = self._conditioners, params.cfg_alpha
        conditioning = Conditioning(
            conditioners.compute_condition(cfg_alpha), conditioners.get_source(self._model, speaker)
        )
        guidance = None
        if cfg_alpha is not None and cfg_alpha != 1 and not conditioners.distilled_cfg_values:
            guidance = cfg_alpha, Conditioning(conditioners.compute_null_condition(), self.get_null_source())
        audio_sampling = SamplingState(params, temperature=0, top_k=_DEFAULT_AUDIO_TOP_K, seed=None)
        text_params = SamplingParams(
            seed=int(audio_sampling.generator.integers(2**63)),
            temperature=0 if audio_sampling.is_greedy else params.temperature,
        )
        return self.start_sequence(
            slot,
            text,
            conditioning,
            text_sampling=SamplingState(text_params, temperature=0, top_k=_TEXT_TOP_K, seed=None),
            audio_sampling=audio_sampling,
            guidance=guidance,
        )
