"""The VoxCPM2 engine: voice cloning, with audio streamed in patches of 160 ms."""

import logging
import re
import secrets
import time
import unicodedata
from collections.abc import Generator
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

import soxr
import torch

from gateway.config.modules.voxcpm import ZERO_SHOT_VOICE, VoxCpmConfig
from gateway.engines.base import EngineContext, SentenceSynthesizer, SentenceTtsEngine
from gateway.engines.device import describe_torch_runtime, select_torch_device
from gateway.engines.voxcpm.compat import Recording
from gateway.engines.voxcpm.generation import PromptCache, generate_patches
from gateway.engines.voxcpm.weights import load_model
from gateway.engines.word_timestamps import attach_word_timestamps
from gateway.errors import BadInput
from gateway.streams import Capabilities, Pcm, SamplingParams, StreamOptions, VoiceClip

log = logging.getLogger(__name__)

_LEADING_PARENTHESES = re.compile(r"\A[(（]+([^)）]*)[)）]*[,.;:]? ?")
_MAX_TRANSCRIPT_CHARACTERS = 1000  # twice the text of 30 s of speech
_ZERO_SHOT_PROMPT_PATCHES = 40  # a zero-shot stream's prompt stops growing at this length


class VoxCpm(SentenceTtsEngine):
    def __init__(self, config: VoxCpmConfig, context: EngineContext) -> None:
        # OpenMP keeps one thread pool per calling thread, and stops spin-waiting between operators when the
        # pools oversubscribe the CPU. Load in a temporary thread, so that its pool is released.
        with ThreadPoolExecutor(1) as executor:
            executor.submit(self._initialize_model, config, context).result()

    def _initialize_model(self, config: VoxCpmConfig, context: EngineContext) -> None:
        self._config = config
        self._model, lora_details = load_model(config, select_torch_device(context, needs_triton=False))
        if lora_details:
            summary = ", ".join(f"{key} {value}" for key, value in lora_details.items())
            log.info("%s: LoRA %s", context.name, summary)
        self._prompts: dict[str, PromptCache | None] = {ZERO_SHOT_VOICE: None}
        weight = next(self._model.base_lm.parameters())
        self.capabilities = Capabilities(
            voices=dict.fromkeys(self._prompts),
            default_voice=config.default_voice or next(iter(config.voices), ZERO_SHOT_VOICE),
            cloning=True,
            sound_tags=True,
            needs_leading_silence=True,
            details={"lora": lora_details},
            runtime=describe_torch_runtime(weight.device, weight.dtype),
        )
        self.expected_cost = self._measure_cost()

    def _measure_cost(self) -> float:
        """Warm up, and return the calling thread's CPU seconds per second of audio."""
        options = {
            "cfg_value": self._config.cfg_value,
            "inference_timesteps": self._config.inference_timesteps,
        }
        with closing(generate_patches(self._model, "Hello.", None, 0, 2, **options)) as patches:
            next(patches)  # it also reads the text
            start_time = time.thread_time()
            audio, _ = next(patches)
            return float((time.thread_time() - start_time) * self._model.sample_rate / len(audio))

    def add_voice(self, clip: VoiceClip) -> None:
        if clip.name.casefold() == ZERO_SHOT_VOICE:
            raise BadInput(
                f"{ZERO_SHOT_VOICE!r} is the voice without a recording; choose another name", "voice_id"
            )
        text = " ".join((clip.text or "").split())
        if len(text) > _MAX_TRANSCRIPT_CHARACTERS:
            raise BadInput(f"the transcript is over {_MAX_TRANSCRIPT_CHARACTERS} characters", "ref_text")
        audio = Recording(pcm=soxr.resample(clip.pcm, clip.sample_rate, self._model.audio_vae.sample_rate))
        continuation = {"prompt_wav_path": audio, "prompt_text": _add_trailing_space(text)} if text else {}
        self._prompts[clip.name] = self._model.build_prompt_cache(reference_wav_path=audio, **continuation)

    def remove_voice(self, name: str) -> None:
        if name != ZERO_SHOT_VOICE:
            self._prompts.pop(name, None)

    def get_sample_rate(self, options: StreamOptions) -> int:
        return int(self._model.sample_rate)

    def create_session(self, options: StreamOptions) -> SentenceSynthesizer:
        if options.voice not in self._prompts:
            raise BadInput(f"the voice {options.voice!r} was deleted", "voice")
        prompt = self._prompts[options.voice]

        def synthesize(text: str) -> Generator[Pcm]:
            nonlocal prompt
            text = remove_leading_parentheses(text)
            generated_latents = []
            for audio, latents in self._generate_patches(text, prompt, options.sampling):
                generated_latents.append(latents)
                yield audio.numpy()
            # Without a prompt, the model samples a new speaker for each sentence.
            if options.voice == ZERO_SHOT_VOICE and (
                not prompt or len(prompt["audio_feat"]) < _ZERO_SHOT_PROMPT_PATCHES
            ):
                prompt = self._model.merge_prompt_cache(
                    prompt, _add_trailing_space(text), torch.cat(generated_latents).float().cpu()
                )

        return lambda words: attach_word_timestamps(words, synthesize, self.get_sample_rate(options))

    def _generate_patches(
        self, text: str, prompt: PromptCache | None, sampling: SamplingParams
    ) -> Generator[tuple[torch.Tensor, torch.Tensor]]:
        config = self._config
        return generate_patches(
            self._model,
            text,
            prompt,
            secrets.randbits(63) if sampling.seed is None else sampling.seed % 2**64,
            config.max_patches,
            cfg_value=config.cfg_value if sampling.cfg_alpha is None else sampling.cfg_alpha,
            inference_timesteps=config.inference_timesteps,
        )


def _add_trailing_space(text: str) -> str:
    """voxcpm concatenates the prompt's text and the sentence without a separator. CJK text needs none."""
    return text if unicodedata.east_asian_width(text[-1]) in "WF" else f"{text} "


def remove_leading_parentheses(text: str) -> str:
    """The model reads a leading parenthesis as a description of the voice, and does not speak it."""
    return _LEADING_PARENTHESES.sub(r"\1, ", text).removesuffix(", ")
