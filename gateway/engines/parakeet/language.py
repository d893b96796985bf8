"""Identifies the language of a transcript, because the model neither takes nor reports one."""

from collections.abc import Sequence

from gateway.engines.language_prior import Probabilities
from gateway.engines.parakeet.vocabulary import detect_script, get_script
from gateway.text.language_detection import load_language_identifier


class TextLanguageDetector:
    def __init__(self, languages: Sequence[str]) -> None:
        self._identifier = load_language_identifier(languages)

    def detect_languages(self, text: str) -> Probabilities:
        """A language that is written in another script than `text` gets probability 0."""
        script = detect_script(text)
        return {
            code: value * (script in (None, get_script(code))) for code, value in self._identifier.rank(text)
        }
