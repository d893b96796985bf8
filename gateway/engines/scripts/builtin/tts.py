"""The gateway's built-in Py script: Kyutai TTS, with voices by name or by embedding.

Cloning from a recording needs `voice_mimi_weight`, an encoder that Kyutai has not released.
"""

from dataclasses import dataclass, replace
from difflib import get_close_matches
from itertools import islice
from pathlib import Path
from typing import Annotated, Any

import numpy as np
import soxr
import torch
from moshi.models.tts import Entry, StateMachine, TokenIds
from numpy.typing import NDArray
from pydantic import Field, NonNegativeFloat, NonNegativeInt

from gateway.engines.kyutai.toolkit import (
    PAD_TOKEN,
    Checkpoint,
    CheckpointTtsRunner,
    ModelScriptConfig,
    MoshiConditioners,
    Speaker,
    TtsSequence,
    VoiceEncoder,
    load_voice_directory,
)
from gateway.engines.scripts.host import Script
from gateway.engines.scripts.tts import (
    AR_STEP,
    END_OF_TEXT,
    HAS_PCM,
    IS_EOS,
    MISSING_WORDS,
    START_OF_TEXT,
    WORD_FINISHED,
    Update,
    Voice,
)
from gateway.errors import BadInput, SetupError
from gateway.streams import SAMPLE_RATE, Capabilities, SamplingParams, StreamOptions, VoiceClip

_DEFAULT_CODEBOOK_COUNT = 24
_MAX_AMPLITUDE = 0.99


class TtsScriptConfig(ModelScriptConfig):
    hf_repo: str = "kyutai/tts-1.6b-en_fr"
    voice_folder: str = str(Path.home() / "models/tts-voices")
    default_voice: str = "barack_demo.wav"
    voice_mimi_weight: str | None = None
    n_q: Annotated[int, Field(ge=2)] | None = None
    temp: NonNegativeFloat = 0.6
    cfg_coef: float = 2.0
    max_padding: NonNegativeInt = 8
    initial_padding: NonNegativeInt = 2
    final_padding: NonNegativeInt = 4
    padding_between: NonNegativeInt = 1
    padding_bonus: float = 0.0
    interleaved_text_only: NonNegativeInt = 2


class MoshiTextStateMachine:
    """The text stream of one utterance, driven by the state machine of `moshi`."""

    def __init__(self, machine: StateMachine, start_token: int, padding_between: int) -> None:
        self._machine, self._state = machine, machine.new_state([])
        self._padding_between = padding_between
        self._step_count = 0
        self._is_input_ended = False
        self.token = start_token  # the input of the next step
        self.has_started_word = False  # in the latest step

    def add_tokens(self, tokens: list[int]) -> None:
        """Queue a word, a pause or the end of the text."""
        if tokens == [END_OF_TEXT]:
            self._is_input_ended = True
        elif tokens[0] == PAD_TOKEN:
            self._state.entries.append(Entry([], "", padding=len(tokens)))
        else:
            padding = self._padding_between + len(tokens) - 1 if self._padding_between else 0
            self._state.entries.append(Entry(tokens, "", padding=padding))

    def has_enough_text(self) -> bool:
        """The model looks `second_stream_ahead` words ahead, so those must be queued first."""
        entries = self._state.entries
        if self._is_input_ended or (entries and not entries[0].tokens):  # a pause needs no lookahead
            return True
        words = (entry for entry in entries if entry.tokens)
        return next(islice(words, self._machine.second_stream_ahead, None), None) is not None

    def advance(self, sampled_token: int) -> None:
        self.token, self.has_started_word = self._machine.process(
            self._step_count, self._state, sampled_token
        )
        self._step_count += 1

    def is_finished(self, trailing_steps: int) -> bool:
        """Return whether `trailing_steps` have run since the end of the text."""
        end_step = self._state.end_step
        return self._is_input_ended and end_step is not None and self._step_count >= end_step + trailing_steps


type MoshiSequence = TtsSequence[MoshiTextStateMachine]


@dataclass(slots=True)
class SlotState:
    speaker: Speaker | None
    sampling: SamplingParams
    sequence: MoshiSequence | None = None


class TtsScript(Script):
    fixed_cost = False

    def __init__(self, batch_size: int, config: TtsScriptConfig) -> None:
        self._config = config
        checkpoint = Checkpoint.load(config)
        config_json, max_codebook_count = checkpoint.config_json, checkpoint.config_json["dep_q"]
        if not max_codebook_count or "tts_config" not in config_json:
            raise SetupError("the model is not for text to speech: its config has no tts_config")
        codebook_count = config.n_q or min(_DEFAULT_CODEBOOK_COUNT, max_codebook_count)
        if codebook_count > max_codebook_count:
            raise SetupError(f"py.n_q: the model has only {max_codebook_count} codebooks")
        self._conditioners = MoshiConditioners(checkpoint)
        if (cfg_values := self._conditioners.distilled_cfg_values) and config.cfg_coef not in cfg_values:
            raise SetupError(f"py.cfg_coef: this model takes {', '.join(cfg_values.values())}")
        self._load_voices(checkpoint)
        self._start_token = config_json["text_card"]
        self._machine = StateMachine(
            TokenIds(config_json["text_card"] + 1),
            config_json["tts_config"].get("second_stream_ahead", 0),
            config.max_padding,
            config.initial_padding,
        )
        self._runner = CheckpointTtsRunner(
            checkpoint,
            self._conditioners,
            batch_size,
            codebook_count=codebook_count,
            padding_bonus=config.padding_bonus,
        )
        self._trailing_steps = self._runner.delay_steps + config.final_padding
        self._slot_states: dict[int, SlotState] = {}
        self._text_only_step_count = 0  # since the last step of the full batch
        self._warm_up()

    def profile_step(self, batch_size: int) -> None:
        self._runner.profile_step(batch_size, self._runner.get_null_source())

    def add_voice(self, clip: VoiceClip) -> None:
        assert self._voice_encoder
        latent = self._voice_encoder.encode(soxr.resample(clip.pcm, clip.sample_rate, SAMPLE_RATE))
        self._speakers[clip.name] = Speaker(torch.from_numpy(latent))

    def remove_voice(self, name: str) -> None:
        self._speakers.pop(name, None)
        self._conditioners.clear_cache()

    def open(self, slot: int, options: StreamOptions) -> None:
        name, params = options.voice or self.capabilities.default_voice, options.sampling
        if name not in self._speakers:
            raise BadInput(f"unknown voice {name!r}", "voice")
        temperature = self._config.temp if params.temperature is None else params.temperature
        cfg_values, cfg_alpha = self._conditioners.distilled_cfg_values, params.cfg_alpha
        if cfg_alpha is None or (cfg_values and cfg_alpha not in cfg_values):
            cfg_alpha = self._config.cfg_coef
        self._slot_states[slot] = SlotState(
            self._speakers[name], replace(params, temperature=temperature, cfg_alpha=cfg_alpha)
        )

    def close(self, slot: int) -> None:
        del self._slot_states[slot]
        self._runner.release_slot(slot)

    def step(
        self,
        updates: list[Update],
        pcm_out: NDArray[np.float32],
        flags_out: NDArray[np.uint8],
        code_out: NDArray[np.int32],
    ) -> None:
        for slot, tokens, voice in updates:
            self._apply_update(slot, tokens, voice)
        flags_out[:] = 0
        runnable = []
        for slot, state in sorted(self._slot_states.items()):
            if state.sequence and state.sequence.text.has_enough_text():
                runnable.append(state.sequence)
            elif state.sequence:
                flags_out[slot] = MISSING_WORDS
        if batch := self._schedule_batch(runnable):
            self._runner.step(batch)
        for sequence in batch:
            flags = AR_STEP | WORD_FINISHED * sequence.text.has_started_word
            if sequence.pcm is not None:
                flags |= HAS_PCM
                sequence.pcm.clip(-_MAX_AMPLITUDE, _MAX_AMPLITUDE, out=pcm_out[sequence.slot])
            if sequence.text.is_finished(self._trailing_steps):
                flags |= IS_EOS
                self._slot_states[sequence.slot].sequence = None
            flags_out[sequence.slot] = flags

    def _load_voices(self, checkpoint: Checkpoint) -> None:
        config, self._voice_encoder = self._config, None
        self._speakers: dict[str, Speaker | None] = {"default": None}
        default_voice = "default"
        if self._conditioners.has_speakers:
            self._speakers = {**load_voice_directory(config.voice_folder, checkpoint)}
            if (default_voice := config.default_voice) not in self._speakers:
                matches = ", ".join(get_close_matches(default_voice, self._speakers, 3, cutoff=0))
                raise SetupError(
                    f"py.default_voice: unknown voice {default_voice!r}; close matches: {matches}"
                )
            if config.voice_mimi_weight:
                self._voice_encoder = VoiceEncoder(config, "voice_mimi_weight")
        self.capabilities = Capabilities(
            languages=checkpoint.languages,
            voices=dict.fromkeys(self._speakers),
            default_voice=default_voice,
            cloning=bool(self._voice_encoder),
            runtime=config.describe_runtime(),
        )

    def _warm_up(self) -> None:
        self.open(0, StreamOptions())
        sequence = self._start_utterance(0, None)
        while sequence.pcm is None:
            self._runner.step([sequence])
        self.close(0)

    def _start_utterance(self, slot: int, voice: Voice) -> MoshiSequence:
        state = self._slot_states[slot]
        speaker = state.speaker
        if isinstance(voice, np.ndarray):
            if not self._conditioners.has_speakers:
                raise BadInput("this model has one voice, and takes no embedding", "voice")
            speaker = Speaker(torch.tensor(voice), is_cacheable=False)
        text = MoshiTextStateMachine(self._machine, self._start_token, self._config.padding_between)
        return self._runner.start_utterance(slot, text, speaker, state.sampling)

    def _apply_update(self, slot: int, tokens: list[int], voice: Voice) -> None:
        state = self._slot_states[slot]
        if tokens[0] == START_OF_TEXT:
            state.sequence, tokens = self._start_utterance(slot, voice), tokens[1:]
        assert state.sequence
        state.sequence.text.add_tokens(tokens)

    def _schedule_batch(self, runnable: list[MoshiSequence]) -> list[MoshiSequence]:
        """Text-only steps are cheap, so new streams get extra ones to shorten their time to first audio."""
        text_only = [sequence for sequence in runnable if not sequence.is_generating_audio]
        if text_only and self._text_only_step_count < self._config.interleaved_text_only:
            self._text_only_step_count += 1
            return text_only
        self._text_only_step_count = 0
        return runnable


def init(batch_size: int, config: dict[str, Any]) -> TtsScript:
    return TtsScript(batch_size, TtsScriptConfig.parse_section(config))
