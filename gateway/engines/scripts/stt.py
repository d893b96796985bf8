"""The host of a PyBatchedAsr script, which maps one frame per slot to one text token per slot."""

from dataclasses import replace

import numpy as np
from sentencepiece import SentencePieceProcessor

from gateway.config.modules.scripts import PyBatchedAsrConfig
from gateway.engines.base import EngineContext, EngineStream, PolledFrameEngine, StepError
from gateway.engines.kyutai.frame_buffer import FrameBuffer
from gateway.engines.kyutai.tokenizer import NON_WORD_TOKENS, load_tokenizer
from gateway.engines.scripts.host import FRAME_RATE, compute_poll_timeout, get_hooks, load_script
from gateway.errors import GatewayError
from gateway.streams import FRAME_SAMPLES, EndOfInput, FrameProcessed, Marker, WordSequencer

# The values of `updates` and `flags_out`. Scripts import them: see docs/scripts.md.
NO_DATA, NEW_FRAME, RESET = 0, -1, -2  # a positive update is a marker, with that many frames ahead of it
ACTIVE, MARKER_RECEIVED, IS_EOS = 1, 2, 4

_EXTRA_HEAD_COUNT = 4


class ScriptSttStreamState(FrameBuffer):
    def __init__(
        self,
        stream: EngineStream,
        slot: int,
        delay_steps: int,
        tokenizer: SentencePieceProcessor,
        silence_prefix_seconds: float,
    ) -> None:
        # moshi-server echoes a script's marker one step later than a native model's.
        super().__init__(stream, delay_steps + 1, silence_prefix_seconds)
        self.slot, self._tokenizer = slot, tokenizer
        self._sequencer = WordSequencer()
        self.on_reset()

    def on_reset(self) -> None:
        self.control_update = RESET  # RESET or a marker, which the script gets before the next frame
        self._last_reported_marker: Marker | EndOfInput | None = None
        self._token_count = 0  # the script's clock
        self._word_tokens: list[int] = []
        self._word_start_time = 0.0

    def has_pending_word(self) -> bool:
        return bool(self._word_tokens)

    def flush_pending_word(self) -> None:
        if self._word_tokens:
            self._sequencer.begin_word(self._tokenizer.decode(self._word_tokens), self._word_start_time)
            self.stream.send_nowait(self._sequencer.end_word(self._script_time))
            self._word_tokens = []

    def prepare_update(self) -> bool:
        """Return whether there is a frame or a `control_update` for the script."""
        if self.control_update:
            return True
        # A marker is reported only while whole frames are queued ahead of it.
        inbox = self.stream.inbox
        if (
            inbox
            and isinstance(inbox[0], Marker)
            and self.buffered_samples >= FRAME_SAMPLES
            and inbox[0] is not self._last_reported_marker
        ):
            self.control_update, self._last_reported_marker = self.buffered_samples // FRAME_SAMPLES, inbox[0]
        has_frame = self.prepare_frame()
        if has_frame and self.end_of_input and self.end_of_input is not self._last_reported_marker:
            # moshi-server ends every file with a marker.
            self.control_update, self._last_reported_marker = 1, self.end_of_input
        return has_frame or bool(self.control_update)

    def add_token(self, token: int) -> None:
        self._token_count += 1
        if token in NON_WORD_TOKENS:
            self.flush_pending_word()
        elif token >= self._tokenizer.vocab_size():
            self.stream.end(
                GatewayError(f"the script returned token {token}, which is not in the vocabulary")
            )
        else:
            if not self._word_tokens:
                self._word_start_time = self._script_time
            self._word_tokens.append(token)

    def on_script_eos(self) -> None:
        """A script may stop at a marker. The client can send more audio, so the slot is then reset."""
        self.flush_pending_word()
        if isinstance(self._last_reported_marker, Marker):
            self.control_update, self._last_reported_marker = RESET, None

    @property
    def _script_time(self) -> float:
        return max(self._token_count - self.prefix_frame_count, 0) / FRAME_RATE


class ScriptStt(PolledFrameEngine[ScriptSttStreamState]):
    def __init__(self, config: PyBatchedAsrConfig, context: EngineContext) -> None:
        self._tokenizer = load_tokenizer(config.text_tokenizer_file)
        self._delay_steps, batch_size = config.asr_delay_in_tokens, config.batch_size
        self._script = load_script(config, context, "batched_asr.py", "step", batch_size)
        self._hooks = get_hooks(self._script)
        self.fixed_cost = self._hooks.fixed_cost
        # moshi-server leaves the delay in a script's word times, and its clients compensate for that.
        self.capabilities = replace(
            self._hooks.capabilities, word_delay_seconds=self._delay_steps / FRAME_RATE
        )
        self._flat_pcm = np.zeros(batch_size * FRAME_SAMPLES, np.float32)
        self._pcm = self._flat_pcm.reshape(batch_size, FRAME_SAMPLES)
        self._flags = np.zeros(batch_size, np.uint8)
        self._tokens = np.zeros(batch_size, np.uint32)
        self._extra_heads = np.zeros((batch_size, _EXTRA_HEAD_COUNT), np.float32)
        self._active_states: dict[int, ScriptSttStreamState] = {}  # by slot, from the slot's RESET on
        self._step_count = 0
        self._poll_timeout_seconds = 0.0

    def profile_step(self, batch_size: int) -> None:
        self._hooks.profile_step(batch_size)

    def open_stream(self, stream: EngineStream, slot: int) -> ScriptSttStreamState:
        self._hooks.open(slot, stream.options)
        prefix_seconds = self.capabilities.details.get("silence_prefix_s", 0.0)
        return ScriptSttStreamState(stream, slot, self._delay_steps, self._tokenizer, prefix_seconds)

    def close_stream(self, state: ScriptSttStreamState) -> None:
        self._active_states.pop(state.slot, None)
        self._pcm[state.slot] = 0
        self._hooks.close(state.slot)

    def get_poll_timeout(self) -> float | None:
        return self._poll_timeout_seconds if self._active_states else None

    def prepare_step(self, state: ScriptSttStreamState) -> bool:
        return state.prepare_update()

    def step(self, states: list[ScriptSttStreamState]) -> None:
        """The host's cost is proportional to the slots that advance, not to `batch_size`."""
        updates, states_with_frame = [NO_DATA] * len(self._flags), []
        for state in states:
            updates[state.slot] = state.control_update or NEW_FRAME
            if state.control_update == RESET:
                self._pcm[state.slot], self._active_states[state.slot] = 0, state
            elif not state.control_update:
                self._pcm[state.slot] = state.pop_frame()
                states_with_frame.append(state)
            state.control_update = NO_DATA
        try:
            self._script.step(self._flat_pcm, self._flags, self._tokens, self._extra_heads, updates)
        except Exception as error:
            raise StepError([state.stream for state in states or self._active_states.values()]) from error
        tokens = self._dispatch_tokens()
        pause_probabilities = self._extra_heads[[state.slot for state in states_with_frame]].tolist()
        for state, probabilities in zip(states_with_frame, pause_probabilities, strict=True):
            if state.stream.options.live and not state.is_frame_padded:
                state.stream.send_nowait(
                    FrameProcessed(self._step_count, probabilities, state.buffered_samples)
                )
            state.send_due_markers()
        self.advanced_slot_count = max(len(states_with_frame), len(tokens))
        self._step_count += bool(self.advanced_slot_count)
        has_progressed = bool(states or set(tokens).difference(NON_WORD_TOKENS))
        self._poll_timeout_seconds = compute_poll_timeout(self._poll_timeout_seconds, has_progressed)

    def _dispatch_tokens(self) -> list[int]:
        """Pass the script's output to the streams, and return the tokens that they received."""
        slots, dispatched_tokens = np.flatnonzero(self._flags), []
        for slot, flags, token in zip(
            slots.tolist(), self._flags[slots].tolist(), self._tokens[slots].tolist(), strict=True
        ):
            if state := self._active_states.get(slot):
                if flags & (ACTIVE | MARKER_RECEIVED):
                    state.add_token(token)
                    dispatched_tokens.append(token)
                elif flags & IS_EOS:
                    state.on_script_eos()
        return dispatched_tokens
