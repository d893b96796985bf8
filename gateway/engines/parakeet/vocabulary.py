"""The tokens' texts, and the scripts in which they are written."""

import unicodedata
from pathlib import Path

from tokenizers import Tokenizer

from gateway.text.language import get_language_code

# Of parakeet-tdt-0.6b-v3. A checkpoint does not list its languages.
LANGUAGES = (
    *("bg", "cs", "da", "de", "el", "en", "es", "et", "fi", "fr", "hr", "hu", "it"),
    *("lt", "lv", "mt", "nl", "pl", "pt", "ro", "ru", "sk", "sl", "sv", "uk"),
)
_NON_LATIN_SCRIPTS = {"bg": "CYRILLIC", "ru": "CYRILLIC", "uk": "CYRILLIC", "el": "GREEK"}


def resolve_languages(configured: list[str] | None) -> tuple[str, ...]:
    return tuple(map(get_language_code, configured)) if configured else LANGUAGES


def get_script(language: str) -> str:
    return _NON_LATIN_SCRIPTS.get(language, "LATIN")


class Vocabulary:
    def __init__(self, path: Path, size: int) -> None:
        tokenizer = Tokenizer.from_file(str(path))
        pieces = [tokenizer.id_to_token(token) or "" for token in range(size)]
        # A word's first token has a leading space. Control tokens, such as <unk> and the blank, have no text.
        self.texts = ["" if piece.startswith("<") else piece.replace("▁", " ") for piece in pieces]
        self.scripts = [detect_script(text) for text in self.texts]


def detect_script(text: str) -> str | None:
    """Return None for a text without letters."""
    return next((unicodedata.name(character).split()[0] for character in text if character.isalpha()), None)
