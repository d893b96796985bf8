"""A checkpoint's tokenizer and special tokens."""

from pathlib import Path
from typing import Any

import tokenizers
from faster_whisper.tokenizer import _LANGUAGE_CODES, Tokenizer
from faster_whisper.transcribe import get_suppressed_tokens

from gateway.errors import SetupError

ALL_LANGUAGES: tuple[str, ...] = tuple(sorted(_LANGUAGE_CODES))  # of any checkpoint
_ENGLISH_ONLY_END_TOKEN = 50256
_MAX_PROMPT_CHARACTERS = 2000


class Vocabulary:
    def __init__(self, model_directory: Path) -> None:
        if not (path := model_directory / "tokenizer.json").is_file():
            raise SetupError(
                f"model: {model_directory} lacks tokenizer.json; copy it from the original model"
            )
        self._tokenizer = tokenizers.Tokenizer.from_file(str(path))
        self.is_multilingual = self._tokenizer.token_to_id("<|endoftext|>") != _ENGLISH_ONLY_END_TOKEN
        special = self.create_tokenizer("en", translate=False)
        self.end_token: int = special.eot
        self.start_token: int = special.sot
        self.no_timestamps_token: int = special.no_timestamps
        self.no_speech_token: int = special.no_speech
        self.blank_token: int = special.encode(" ")[0]
        self.suppressed_tokens: list[int] = list(get_suppressed_tokens(special, [-1]))
        # The language tokens lie between the start token and the task tokens.
        self.language_tokens = range(special.sot + 1, special.translate)
        codes = (self._tokenizer.id_to_token(token)[2:-2] for token in self.language_tokens)
        self.languages = tuple(codes) if self.is_multilingual else ("en",)

    def create_tokenizer(self, language: str, *, translate: bool) -> Any:
        task = "translate" if translate else "transcribe"
        return Tokenizer(self._tokenizer, self.is_multilingual, task, language)

    def encode_prompt(self, text: str) -> list[int]:
        """Return the tokens of the end of `text`, without the special tokens that it may spell."""
        encoding = self._tokenizer.encode(
            f" {text.strip()[-_MAX_PROMPT_CHARACTERS:]}", add_special_tokens=False
        )
        return [token for token in encoding.ids if token < self.end_token]
