"""The host of a Py script, which maps words to audio frames for all slots in one call."""

from collections import Counter, deque
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from gateway.config.modules.scripts import PyConfig
from gateway.engines.base import EngineContext, EngineStream, PolledFrameEngine, StepError
from gateway.engines.kyutai.tokenizer import PAD_TOKEN, load_tokenizer, split_words
from gateway.engines.scripts.host import FRAME_RATE, compute_poll_timeout, get_hooks, load_script
from gateway.errors import PayloadTooLargeError
from gateway.streams import FRAME_SAMPLES, Audio, EndOfInput, SpeakerEmbedding, Text, VoiceClip, WordTimestamp
from gateway.text.breaks import Break

# The types and values of `updates` and `flags_out`. Scripts import them: see docs/scripts.md.
type Voice = str | NDArray[np.float32] | None
type Update = tuple[int, list[int], Voice]

START_OF_TEXT, END_OF_TEXT = -1, -2
HAS_PCM, IS_EOS, WORD_FINISHED, AR_STEP, MISSING_WORDS = 1, 2, 4, 8, 16

_PROGRESS_FLAGS = HAS_PCM | IS_EOS | WORD_FINISHED | AR_STEP
_CODE_OUT_COLUMNS = 33
_TEXT_REPLACEMENTS = str.maketrans({"’": "'", ":": " ", "–": None, "(": None, ")": None})
_MAX_WORD_LENGTH = 1000

# A script's slot cannot be paused, so the backpressure for a slow client is to withhold its words.
_MAX_PENDING_WORDS = 64
_MAX_UNREAD_FRAMES = 7500  # ten minutes
_MAX_TESTED_VOICE_NAMES = 4096


class TokenizedWord(NamedTuple):
    text: str
    tokens: list[int]  # empty if the tokenizer drops every character
    is_pause: bool = False


@dataclass(slots=True)
class ScriptTtsStreamState:
    stream: EngineStream
    slot: int
    pending_voice: Voice  # sent with the next word. After the first word, a script may ignore it
    unread_words: Iterator[TokenizedWord] = field(default_factory=lambda: iter(()))
    next_input: TokenizedWord | EndOfInput | None = None
    pending_words: deque[str] = field(default_factory=deque)  # sent to the script, with no timestamp yet
    has_started: bool = False
    has_sent_bos_token: bool = False
    is_input_ended: bool = False
    is_stalled: bool = False  # the script made no progress on this slot in its latest call
    step_count: int = 0
    word_start_step: int = 0
    frame_count: int = 0
    unread_frame_count: int = 0  # sent since the stream stopped being writable

    @property
    def is_input_blocked(self) -> bool:
        return self.is_input_ended or (len(self.pending_words) > _MAX_PENDING_WORDS and not self.is_stalled)

    def send_word_timestamp(self) -> None:
        if self.pending_words:
            start, end = self.word_start_step / FRAME_RATE, self.step_count / FRAME_RATE
            self.stream.send_nowait(WordTimestamp(self.pending_words.popleft(), start, end))


class ScriptTts(PolledFrameEngine[ScriptTtsStreamState]):
    def __init__(self, config: PyConfig, context: EngineContext) -> None:
        self._tokenizer = load_tokenizer(config.text_tokenizer_file)
        self._bos_token = config.text_bos_token
        self._pad_token = self._tokenizer.pad_id() if self._tokenizer.pad_id() >= 0 else PAD_TOKEN
        self._script = load_script(config, context, "tts.py", "step", config.batch_size)
        self._hooks = get_hooks(self._script)
        self.capabilities, self.fixed_cost = self._hooks.capabilities, self._hooks.fixed_cost
        self._pcm = np.zeros((config.batch_size, FRAME_SAMPLES), np.float32)
        self._flags = np.zeros(config.batch_size, np.uint8)
        self._codes = np.zeros((config.batch_size, _CODE_OUT_COLUMNS), np.int32)
        self._active_states: dict[int, ScriptTtsStreamState] = {}  # by slot, from START_OF_TEXT to IS_EOS
        self._tested_voice_hashes: set[int] = set()  # of the names that the script accepted
        self._poll_timeout_seconds = 0.0

    def add_voice(self, clip: VoiceClip) -> None:
        self._hooks.add_voice(clip)

    def remove_voice(self, name: str) -> None:
        self._hooks.remove_voice(name)

    def profile_step(self, batch_size: int) -> None:
        self._hooks.profile_step(batch_size)

    def open_stream(self, stream: EngineStream, slot: int) -> ScriptTtsStreamState:
        self._hooks.open(slot, stream.options)
        return ScriptTtsStreamState(stream, slot, stream.options.voice)

    def close_stream(self, state: ScriptTtsStreamState) -> None:
        self._active_states.pop(state.slot, None)
        self._hooks.close(state.slot)

    def get_poll_timeout(self) -> float | None:
        streams = (state.stream for state in self._active_states.values())
        has_reader = any(stream.is_writable and not stream.is_ended for stream in streams)
        return self._poll_timeout_seconds if has_reader else None

    def prepare_step(self, state: ScriptTtsStreamState) -> bool:
        stream = state.stream
        while state.next_input is None:
            state.next_input = next(state.unread_words, None)
            if state.next_input or not stream.inbox:
                break
            match message := stream.recv_nowait():
                case Text(text):
                    state.unread_words = self._tokenize_text(text)
                case SpeakerEmbedding(values):
                    state.pending_voice = values
                case EndOfInput():
                    state.next_input = message
        return state.next_input is not None

    def step(self, states: list[ScriptTtsStreamState]) -> Counter[str]:
        states = [state for state in states if not state.is_input_blocked]
        # An untested voice is the only update of its call, so that an error can be attributed to its stream.
        untested_state = next((state for state in states if self._is_untested(state.pending_voice)), None)
        if untested_state:
            states = [untested_state]
        updates = [update for state in states if (update := self._pop_update(state))]
        if not self._active_states:
            self.advanced_slot_count = 0
            return Counter()
        try:
            self._script.step(updates, self._pcm, self._flags, self._codes)
        except Exception as error:
            if untested_state and updates:
                raise StepError([untested_state.stream], is_client_error=True) from error
            raise StepError([state.stream for state in self._active_states.values()]) from error
        if len(self._tested_voice_hashes) < _MAX_TESTED_VOICE_NAMES:
            self._tested_voice_hashes.update(hash(voice) for _, _, voice in updates if isinstance(voice, str))
        flags = self._flags[list(self._active_states)]
        self.advanced_slot_count = int(np.count_nonzero(flags & (AR_STEP | HAS_PCM)))
        has_progressed = bool(updates or (flags & _PROGRESS_FLAGS).any())
        self._poll_timeout_seconds = compute_poll_timeout(self._poll_timeout_seconds, has_progressed)
        for state, slot_flags in zip(list(self._active_states.values()), flags.tolist(), strict=True):
            self._handle_flags(state, slot_flags)
        starved_slot_count = int(np.count_nonzero(flags & MISSING_WORDS))
        return Counter(
            py_total_steps=1,
            py_active_steps=int((flags & AR_STEP).any()),
            py_missing_words_steps=starved_slot_count,
            py_could_have_run_steps=len(flags) - starved_slot_count,
        )

    def _tokenize_text(self, text: str) -> Iterator[TokenizedWord]:
        for word in split_words(text, _MAX_WORD_LENGTH, _TEXT_REPLACEMENTS):
            if isinstance(word, Break):
                step_count = max(1, int(word.seconds * FRAME_RATE))
                yield TokenizedWord(str(word), [self._pad_token] * step_count, is_pause=True)
            else:
                yield TokenizedWord(word, self._tokenizer.encode(word))

    def _is_untested(self, voice: Voice) -> bool:
        if isinstance(voice, str):
            return hash(voice) not in self._tested_voice_hashes and voice not in (
                self.capabilities.voices or ()
            )
        return voice is not None

    def _pop_update(self, state: ScriptTtsStreamState) -> Update | None:
        next_input, state.next_input = state.next_input, None
        if isinstance(next_input, TokenizedWord):
            return self._build_word_update(state, next_input) if next_input.tokens else None
        if not state.has_started:
            state.stream.end()
            return None
        state.is_input_ended = True
        return state.slot, [END_OF_TEXT], None

    def _build_word_update(self, state: ScriptTtsStreamState, word: TokenizedWord) -> Update:
        prefix_tokens = []
        if not state.has_started:
            state.has_started, self._active_states[state.slot] = True, state
            prefix_tokens.append(START_OF_TEXT)
        if not (word.is_pause or state.has_sent_bos_token):
            state.has_sent_bos_token = True
            prefix_tokens.append(self._bos_token)
        state.pending_words.append(word.text)
        voice, state.pending_voice = state.pending_voice, None
        return state.slot, prefix_tokens + word.tokens, voice

    def _handle_flags(self, state: ScriptTtsStreamState, flags: int) -> None:
        stream = state.stream
        state.is_stalled = not flags & _PROGRESS_FLAGS
        state.step_count += bool(flags & AR_STEP)
        if flags & WORD_FINISHED:  # despite its name, this flag marks the start of a word
            if state.word_start_step:
                state.send_word_timestamp()
            state.word_start_step = state.step_count
        if flags & HAS_PCM:
            stream.send_nowait(Audio(self._pcm[state.slot].copy()))
            state.frame_count += 1
            state.unread_frame_count = 0 if stream.is_writable else state.unread_frame_count + 1
        if flags & IS_EOS:
            state.send_word_timestamp()
            del self._active_states[state.slot]
            stream.end()
        if state.frame_count == stream.options.max_frames:
            stream.end()
        elif state.unread_frame_count > _MAX_UNREAD_FRAMES:
            stream.end(PayloadTooLargeError("over ten minutes of audio are unread; send less text at a time"))
