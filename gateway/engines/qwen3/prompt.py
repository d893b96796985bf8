"""Builds Qwen3-ASR's chat prompt, and parses its output: `language English<asr_text>the words`."""

import re
from pathlib import Path

import tokenizers

from gateway.errors import SetupError
from gateway.text.language import get_language_name, parse_language

LANGUAGES = (
    *("ar", "cs", "da", "de", "el", "en", "es", "fa", "fi", "fil", "fr", "hi", "hu", "id", "it"),
    *("ja", "ko", "mk", "ms", "nl", "pl", "pt", "ro", "ru", "sv", "th", "tr", "vi", "yue", "zh"),
)
_MAX_CONTEXT_TOKENS = 1024
_MAX_CONTEXT_CHARACTERS = 8 * _MAX_CONTEXT_TOKENS  # bounds the cost of tokenizing
_REPETITION_LOOP = re.compile(r"(.{1,80}?)\1{4,}.{0,80}$", re.DOTALL)


class ChatTemplate:
    def __init__(self, tokenizer_path: Path) -> None:
        self._tokenizer = tokenizers.Tokenizer.from_file(str(tokenizer_path))
        self._control_tokens = set(self._tokenizer.get_added_tokens_decoder())
        self._audio_token = self._get_token_id("<|audio_pad|>")
        self._text_start_token = self._get_token_id("<asr_text>")
        self.stop_tokens = {self._get_token_id("<|endoftext|>"), self._get_token_id("<|im_end|>")}

    def _get_token_id(self, token: str) -> int:
        if (token_id := self._tokenizer.token_to_id(token)) is None:
            raise SetupError(f"model: tokenizer.json lacks {token}, so it is not Qwen3-ASR's")
        return int(token_id)

    def _encode(self, text: str) -> list[int]:
        return list(self._tokenizer.encode(text, add_special_tokens=False).ids)

    def build_prompt(self, audio_length: int, context: str, language: str | None) -> tuple[list[int], int]:
        """Return the prompt's tokens, and the offset of the `audio_length` audio placeholders in them."""
        # The user's text may spell control tokens.
        context_tokens = self._remove_control_tokens(self._encode(context[-_MAX_CONTEXT_CHARACTERS:]))
        prefix = [
            *self._encode("<|im_start|>system\n"),
            *context_tokens[-_MAX_CONTEXT_TOKENS:],
            *self._encode("<|im_end|>\n<|im_start|>user\n<|audio_start|>"),
        ]
        forced_text = f"language {get_language_name(language).title()}<asr_text>" if language else ""
        suffix = self._encode(f"<|audio_end|><|im_end|>\n<|im_start|>assistant\n{forced_text}")
        return [*prefix, *[self._audio_token] * audio_length, *suffix], len(prefix)

    def parse_output(self, tokens: list[int], *, is_truncated: bool) -> tuple[str, str | None]:
        """Return the text, and the language if the output names one.

        A repetition loop at the end of a truncated output is reduced to one occurrence.
        """
        language = None
        if self._text_start_token in tokens:
            index = tokens.index(self._text_start_token)
            # Mixed speech gives a list, and silence gives "None".
            language = parse_language(self._decode(tokens[:index]).removeprefix("language").partition(",")[0])
            tokens = tokens[index + 1 :]
        text = self._decode(tokens)
        return _REPETITION_LOOP.sub(r"\1", text) if is_truncated else text, language

    def has_repetition_loop(self, tokens: list[int]) -> bool:
        """Only a loop at the end of `tokens` counts."""
        return bool(_REPETITION_LOOP.search(self._decode(tokens)))

    def _remove_control_tokens(self, tokens: list[int]) -> list[int]:
        return [token for token in tokens if token not in self._control_tokens]

    def _decode(self, tokens: list[int]) -> str:
        text: str = self._tokenizer.decode(self._remove_control_tokens(tokens))
        return text.replace("\ufffd", "").strip()  # `max_tokens` may truncate a multi-token character
