"""Text normalization for TTS: converts written text to its spoken form. Imports no other gateway package."""

from gateway.text.normalise.formulas import verbalize_formulas
from gateway.text.normalise.lexicon import LANGUAGES, find_lexicon
from gateway.text.normalise.markup import strip_markup
from gateway.text.normalise.scanner import verbalize_text

__all__ = ["LANGUAGES", "normalise"]


def normalise(text: str, language: str) -> str:
    """Spell out numbers and addresses, and remove markdown syntax and emoji.

    `language` is any tag ("en", "en-US", "en_GB", "FR"). `text` is returned unchanged if the
    language is not in `LANGUAGES`, or if the result would be empty.
    """
    lexicon = find_lexicon(language)
    if lexicon is None:
        return text
    return verbalize_text(strip_markup(verbalize_formulas(text, lexicon)), lexicon).strip() or text
