"""Reads a module's `lexicon`."""

import tomllib
from pathlib import Path

from pydantic import TypeAdapter, ValidationError

from gateway.config.base import FILE, LexiconEntries, ModuleConfig, TtsModuleConfig
from gateway.config.fetch import fetch_path
from gateway.errors import SetupError
from gateway.text.frontend import Pronunciations


def read_pronunciations(config: ModuleConfig) -> Pronunciations:
    """Raise `SetupError` for an invalid file."""
    lexicon = config.lexicon if isinstance(config, TtsModuleConfig) else {}
    if isinstance(lexicon, dict):
        return Pronunciations(lexicon)
    try:
        document = tomllib.loads(Path(fetch_path(lexicon, FILE)).read_text("utf-8-sig"))
        return Pronunciations(TypeAdapter(LexiconEntries).validate_python(document))
    except ValidationError as error:
        entry = error.errors()[0]["loc"][0]
        raise SetupError(
            f"lexicon: {lexicon}: {entry!r} must have a non-empty string; quote a key that has a dot"
        ) from error
    except ValueError as error:
        raise SetupError(
            f'lexicon: {lexicon} must be UTF-8 TOML with lines like SQL = "sequel": {error}'
        ) from error
