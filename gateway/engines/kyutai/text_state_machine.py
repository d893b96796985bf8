"""The text stream of the Tts module: word tokens are forced, and the model chooses the padding between."""

from collections import deque
from collections.abc import Callable, Iterator

from gateway.config.modules.kyutai_model import TtsGenerationSection
from gateway.engines.kyutai.tokenizer import split_words
from gateway.streams import FRAME_SAMPLES, FRAME_SECONDS, SAMPLE_RATE, MainSpeakerText, Text, WordTimestamp
from gateway.text.breaks import Break

_MAX_WORD_LENGTH = 250


class TextStateMachine:
    def __init__(self, generation: TtsGenerationSection, encode: Callable[[str], list[int]]) -> None:
        self._generation, self._encode = generation, encode
        self.token = generation.text_start_token  # the input of the next step
        self.finished_word: WordTimestamp | None = None  # the word that the latest step ended
        self._unread_words: Iterator[str | Break] = iter(())
        self._first_word: str | Break | None = None  # waits here during the initial padding
        self._has_started = False
        self._needs_bos_token = True
        self._word = ""
        self._word_tokens: deque[int] | None = None  # the rest of `_word`. None: the next word is needed
        self._word_start_step = 0
        self._step_count = 0
        self._consecutive_pad_count = 0
        self._final_padding_steps = 0

    def add_text(self, message: Text) -> None:
        """Call only after `prepare_token` returned False, because unread words are replaced."""
        self._needs_bos_token |= isinstance(message, MainSpeakerText)
        self._unread_words = split_words(message.text, _MAX_WORD_LENGTH)

    def pad_to_end(self) -> None:
        """End the text. Padding follows until the audio has caught up with it."""
        if self._has_started:
            generation = self._generation
            self._final_padding_steps = generation.text_audio_delay_in_tokens + generation.extra_steps

    def prepare_token(self) -> bool:
        """Start the next word if needed. Return whether `advance` can run without more text."""
        if self._final_padding_steps or self._word_tokens is not None:
            return True
        word, self._first_word = self._first_word or next(self._unread_words, None), None
        if word is None:
            return False
        if self._has_started:
            self._word, self._word_tokens = str(word), deque(self._tokenize_word(word))
        else:  # an empty word comes first, so that the model chooses when the speech starts
            self._word_tokens, self._first_word, self._has_started = deque(), word, True
        return True

    def advance(self, sampled_token: int) -> None:
        generation, pad_token = self._generation, self._generation.text_pad_token
        self.finished_word = None
        if self._final_padding_steps:
            self.token = pad_token
            self._final_padding_steps -= 1
        elif self._word_tokens:
            self.token = self._word_tokens.popleft()
        elif sampled_token == pad_token and self._consecutive_pad_count <= generation.max_consecutive_pads:
            self.token = pad_token
        else:
            if self._word:
                start, end = _convert_to_seconds(self._word_start_step), _convert_to_seconds(self._step_count)
                self.finished_word = WordTimestamp(self._word, start, end)
            self.token = generation.text_eop_token
            self._word_tokens, self._word_start_step = None, self._step_count
        self._consecutive_pad_count = self._consecutive_pad_count + 1 if self.token == pad_token else 0
        self._step_count += 1

    def _tokenize_word(self, word: str | Break) -> list[int]:
        generation = self._generation
        if isinstance(word, Break):
            return [generation.text_pad_token] * max(1, int(word.seconds / FRAME_SECONDS))
        # An unknown character has the same id as `text_eop_token`, and would end the word.
        tokens = [token for token in self._encode(word) if token != generation.text_eop_token]
        needs_bos_token, self._needs_bos_token = self._needs_bos_token, False
        return [generation.text_bos_token, *tokens] if needs_bos_token else tokens


def _convert_to_seconds(step_count: int) -> float:
    return step_count * FRAME_SAMPLES / SAMPLE_RATE
